"""Tests provisioning end to end: from bare simulated hosts to serving, and then on to another Gaudi driver.

The tests share one set of hosts, and each leaves it serving.
"""

import json

import pytest

from gaudi_fleet.lab.hosts import DOCKER_SETTINGS
from gaudi_fleet.lab.lab import Lab
from lab.rig import Rig, wait_for
from lab.traffic import Traffic

DAEMON_JSON, HUGEPAGES = "/etc/docker/daemon.json", "/proc/sys/vm/nr_hugepages"
BOOT, DRIVER = "cat /proc/sys/kernel/random/boot_id", "cat /sys/module/habanalabs/version"
PACKAGES = "dpkg-query -W -f '${db:Status-Want} ${Package} ${Version}\\n' 'habanalabs-*'"


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("bare"))
    lab.up(gaudi_hosts=2, balancers=1, bare=True)
    try:
        rig = Rig(lab)
        with rig.editing() as fleet:
            del fleet["services"]["laguna"]
        programs = "command -v docker habana-container-runtime haproxy nft logrotate || true"
        rig.programs = "".join(rig.run(host, programs).stdout for host in ("gaudi01", "gaudi02", "lb1"))
        rig.run("lb1", "mkdir /etc/needrestart")
        rig.first_plan = rig.json("plan")
        rig.deploy()
        yield rig
    finally:
        lab.down()


@pytest.fixture
def fleet(deployed):
    text = deployed.fleet_file.read_text()
    yield deployed
    deployed.end_commands()
    deployed.fleet_file.write_text(text)


def provision(rig, **keys):
    with rig.editing() as file:
        file["provision"] |= keys


def pin(rig, release):
    """Pin a driver release in the fleet file, and let the replicas' image, which is built on 1.24.1, run on it."""
    with rig.editing() as file:
        image = file["images"]["v0.26.0"]
        file["images"]["v0.26.0"] = image if isinstance(image, dict) else {"ref": image, "allow_gaudi_sw": ["1.24.1"]}
    provision(rig, drivers={"gaudi": release})


def on_gaudi(rig, line):
    return [rig.run(host, line).stdout.strip() for host in rig.gaudi]


def test_bare_hosts_reach_serving_in_one_run_as_planned_and_a_second_changes_nothing(fleet):
    assert fleet.programs == ""
    planned = fleet.first_plan
    assert planned["hosts"]["gaudi01"][0] == "install docker.io, logrotate, habanalabs-container-runtime"
    assert planned["hosts"]["lb1"][0] == "install haproxy"
    steps = [(step["host"], step["starts"], step["modules"]) for step in planned["services"]["gemma"]["steps"]]
    assert steps == [(each.host, each.name, each.record["current"]["modules"]) for each in fleet.replicas()]
    assert fleet.up("gemma") == ["gemma-1", "gemma-2"]

    settings = json.loads(fleet.run("gaudi01", f"cat {DAEMON_JSON}").stdout)
    assert settings.pop("runtimes") == {"habana": {"path": "/usr/bin/habana-container-runtime", "runtimeArgs": []}}
    assert settings == DOCKER_SETTINGS
    assert fleet.run("gaudi01", PACKAGES).stdout == "hold habanalabs-container-runtime 1.24.1-482\n"
    assert fleet.run("lb1", "systemctl is-active haproxy", check=False).stdout == "inactive\n"

    exempt = 'do "/etc/needrestart/conf.d/gaudi-fleet.conf"; print %{$nrconf{override_rc}}'
    assert fleet.run("lb1", f"perl -e '{exempt}'").stdout == "(?^:^gaudi-)0"

    before = fleet.snapshot()
    assert "Nothing to do." in fleet.deploy()
    assert fleet.snapshot() == before


def test_a_large_runtime_log_is_rotated(fleet):
    log = "/var/log/habana-container-runtime.log"
    line = f"truncate -s 101M {log}; logrotate /etc/logrotate.conf; stat -c %s {log}; ls {log}.*"
    assert fleet.run("gaudi01", line).stdout.split() == ["0", f"{log}.1.gz"]


def test_the_runtime_is_merged_into_a_running_docker_with_no_restart(fleet):
    theirs = json.dumps({**DOCKER_SETTINGS, "runtimes": {"other": {"path": "/usr/sbin/runc"}}})
    runtimes, daemon = "docker info --format '{{json .Runtimes}}'", "systemctl show -p InvocationID docker"
    fleet.run("gaudi01", f"echo '{theirs}' >{DAEMON_JSON}; systemctl reload docker")
    wait_for(lambda: "habana" not in fleet.run("gaudi01", runtimes).stdout, "Docker to lose the runtime")
    before = fleet.containers(), on_gaudi(fleet, daemon)

    fleet.run("gaudi01", f"echo , >>{DAEMON_JSON}")
    assert f"gaudi01: {DAEMON_JSON} is not JSON" in fleet.cli("plan", status=1)
    fleet.run("gaudi01", f"echo '{theirs}' >{DAEMON_JSON}")
    fleet.deploy()
    assert {"habana", "other"} <= set(json.loads(fleet.run("gaudi01", runtimes).stdout))
    assert (fleet.containers(), on_gaudi(fleet, daemon)) == before


def test_the_hugepages_floor_raises_and_never_lowers(fleet):
    """gaudi01 gets a plain file in place of the kernel's, which no lab host can write."""
    assert on_gaudi(fleet, f"systemd-run --quiet --pipe find {HUGEPAGES} -writable") == ["", ""]
    floor = int(fleet.run("gaudi02", f"cat {HUGEPAGES}").stdout) + 8
    fleet.run("gaudi01", f"echo 3 >/run/standin-hugepages; mount --bind /run/standin-hugepages {HUGEPAGES}")
    provision(fleet, hugepages=floor)
    assert "hugepages cannot be set on gaudi02" in fleet.deploy()
    assert (
        fleet.run("gaudi01", f"cat {HUGEPAGES}; systemctl is-enabled gaudi-hugepages").stdout == f"{floor}\nenabled\n"
    )
    provision(fleet, hugepages=5)
    fleet.deploy()
    assert fleet.json("plan")["changes"] is False
    provision(fleet, hugepages=0)
    fleet.deploy()
    assert fleet.run("gaudi01", f"cat {HUGEPAGES}; umount {HUGEPAGES}").stdout == f"{floor}\n"
    assert "gaudi-hugepages.service" not in fleet.units()


@pytest.mark.full
def test_a_driver_changes_only_with_permission_one_host_at_a_time_and_loses_no_request(fleet):
    boots = on_gaudi(fleet, BOOT)
    pin(fleet, "1.24.2-481")
    assert "--data reboot=gaudi01,gaudi02" in fleet.deploy(status=1)
    assert on_gaudi(fleet, BOOT) == boots

    with Traffic(fleet) as traffic:
        output = fleet.deploy("--data", "reboot=gaudi")
        traffic.goes_on()
    traffic.assert_lossless()
    assert traffic.lowest == 1
    assert "drain gemma-1, install the driver 1.24.2-481 over 1.24.1 and REBOOT" in output
    assert set(on_gaudi(fleet, BOOT)).isdisjoint(boots)
    assert on_gaudi(fleet, DRIVER) == ["1.24.2-b336d5e"] * 2
    packages = [row.split() for row in fleet.run("gaudi01", PACKAGES).stdout.splitlines()]
    assert {version for _, _, version in packages} == {"1.24.2-481"}
    assert "habanalabs-firmware-odm" not in [name for _, name, _ in packages]
    assert fleet.up("gemma") == ["gemma-1", "gemma-2"]
    assert fleet.json("plan", "--data", "reboot=gaudi")["changes"] is False


@pytest.mark.full
def test_a_release_that_the_repository_lacks_stops_no_replica(fleet):
    engines = fleet.containers()
    pin(fleet, "1.24.9")
    assert "apt cannot install" in fleet.deploy("--data", "reboot=gaudi", status=1)
    assert fleet.containers() == engines


@pytest.mark.full
def test_a_driver_that_does_not_build_leaves_the_host_serving_and_the_next_untouched(fleet):
    boots, engines = on_gaudi(fleet, BOOT), fleet.containers()
    pin(fleet, "1.24.1" if on_gaudi(fleet, DRIVER)[0].startswith("1.24.2") else "1.24.2")
    fleet.run("gaudi01", "ln -s /bin/false /usr/local/sbin/dkms")
    output = fleet.deploy("--data", "reboot=gaudi", status=1)
    fleet.run("gaudi01", "rm /usr/local/sbin/dkms")
    assert "gaudi01: not rebooted, and serving as before" in output
    assert "gaudi02: the driver stays as it is: another host has failed" in output
    assert (on_gaudi(fleet, BOOT), fleet.up("gemma")) == (boots, ["gemma-1", "gemma-2"])
    assert fleet.containers()["gaudi-engine-gemma-2"] == engines["gaudi-engine-gemma-2"]


@pytest.mark.full
def test_a_host_finishes_its_change_of_driver_without_the_controller(fleet):
    pin(fleet, "1.24.1")
    boot = fleet.run("gaudi01", BOOT).stdout
    with Traffic(fleet) as traffic:
        deploy = fleet.start_deploy("--data", "reboot=gaudi")
        deploy.says("gaudi01  draining")
        deploy.process.kill()
        wait_for(lambda: fleet.up("gemma") == ["gemma-2"], "gemma-1 to leave")
        fleet.await_up("gemma")
        assert fleet.run("gaudi01", BOOT).stdout != boot
        assert "gaudi01  driver" not in fleet.deploy("--data", "reboot=gaudi")
    traffic.assert_lossless()
    assert on_gaudi(fleet, DRIVER) == ["1.24.1-b336d5e"] * 2


@pytest.mark.full
def test_driver_and_image_move_together_and_back_with_no_override_and_lose_no_request(fleet):
    pin(fleet, "1.24.1")
    fleet.deploy("--data", "reboot=gaudi")
    with fleet.editing() as file:
        file["images"]["v0.26.0"] = file["images"]["v0.26.0"]["ref"]
    for driver, image in (("1.24.2", "newer-gaudi-sw"), ("1.24.1", "v0.26.0")):
        provision(fleet, drivers={"gaudi": driver})
        fleet.set("gemma", image=image)
        with Traffic(fleet) as traffic:
            fleet.deploy("--data", "reboot=gaudi")
            traffic.goes_on()
        traffic.assert_lossless()
        assert (on_gaudi(fleet, DRIVER), fleet.labels("gemma")) == ([f"{driver}-b336d5e"] * 2, [image] * 2)
        assert (traffic.lowest, fleet.json("plan")["changes"]) == (1, False)


@pytest.mark.full
def test_a_host_with_no_driver_reaches_serving_behind_a_firewall_beside_the_operators_haproxy(tmp_path):
    lab = Lab(tmp_path)
    lab.up(gaudi_hosts=1, balancers=1, bare=True)
    try:
        rig, stock = Rig(lab), "systemctl show haproxy -p InvocationID -p ActiveState -p UnitFileState"
        rig.run("gaudi01", "rm -r /sys/module/habanalabs /sys/bus/pci/drivers/habanalabs /sys/class/accel")
        rig.run("lb1", "apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install --yes haproxy")
        before = rig.run("lb1", stock).stdout
        # As on Ubuntu: sudo asks for a password, and a boot empties /tmp, where pyinfra keeps its helper for that.
        rig.run("gaudi01", "echo ops:lab | chpasswd; echo 'ops ALL=(ALL) ALL' >/etc/sudoers.d/ops")
        rig.run("gaudi01", "echo 'D /tmp 1777 root root' >/etc/tmpfiles.d/tmp.conf")
        with (lab.folder / "inventory/group_data/all.py").open("a") as settings:
            settings.write('_sudo_password = "lab"\n')
        with rig.editing() as file:
            del file["services"]["laguna"]
            file["allow_from"] = []
        pin(rig, "1.24.1-482")
        rig.deploy("--data", "reboot=gaudi01")
        assert rig.up("gemma") == ["gemma-1", "gemma-2"]
        assert "10.77.0.11" in rig.run("gaudi01", "nft list table inet gaudi_fleet").stdout
        assert "ActiveState=active" in before
        assert rig.run("lb1", stock).stdout == before
        assert rig.json("plan")["changes"] is False
    finally:
        lab.down()
