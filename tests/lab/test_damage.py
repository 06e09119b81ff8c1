"""Tests that simulated hosts fail safe with corrupt files, and with disks that are full or read-only.

This is the guarantee "Fails safe". Each test undoes the faults that it injects.
"""

import contextlib
import time

import pytest

from lab.rig import STATE, wait_for
from lab.test_operations import planted
from lab.traffic import SHORT, Traffic, call
from support import callers

full = pytest.mark.full

RUN, CONFIG, UNITS = "/run/gaudi-fleet", "/etc/gaudi-fleet", "/etc/systemd/system"
ENGINE, RECORD = "gaudi-engine-gemma-1", f"{STATE}/replicas/gemma-1/replica.json"
QUICK_WATCHDOG = {"watch_interval": "200ms", "recheck_interval": "500ms"}


def filled(host, folder):
    """Return a fault that leaves no room in a folder. The hosts share one disk, so the folder gets a small one."""
    fill = f"cat /dev/zero >{folder}/filler || true"
    if folder == "/run":
        shrink = "mount -o remount,size=$(($(df -k --output=used /run | tail -1) + 1024))k /run"
        return host, f"{shrink} && {{ {fill}; }}", "rm -f /run/filler; mount -o remount,size=50% /run"
    kept = "/var/tmp/kept" + folder.replace("/", "-")
    size = f"size=$(($(du -sk {kept} | cut -f1) * 2 + 4096))k"
    plant = (
        f"cp -a {folder} {kept} && mount -t tmpfs -o {size} disk {folder} && cp -a {kept}/. {folder} && {{ {fill}; }}"
    )
    copy_back = f"cp -a --update --remove-destination {kept}/. {folder}"
    undo = f"rm -rf {folder}/filler {kept}; cp -a {folder} {kept}; umount -l {folder}; {copy_back}; rm -r {kept}"
    return host, plant, undo


def read_only(host, folder):
    return host, f"mount --rbind {folder} {folder} && mount -o remount,bind,ro {folder}", f"umount -l {folder}"


def problems(rig, command="status"):
    """Return what `status` or `doctor` finds wrong, as one text."""
    found = rig.json(command, status=1)["problems"]
    return "\n".join(f"{each['where']}: {each['what']}; {each['next_step']}" for each in found)


def answered_by(traffic, since=0):
    return {request.by.split("/")[0] for request in traffic.requests[since:] if request.by}


def stops_answering(rig, traffic):
    """Check that gemma-1 leaves the balancer, and that new requests go to the other replica."""
    wait_for(lambda: rig.up("gemma") == ["gemma-2"], "gemma-1 to leave the balancer", timeout=30)
    traffic.goes_on()
    seen = len(traffic.requests)
    traffic.goes_on()
    assert "gaudi02" in answered_by(traffic, seen)


def test_a_drain_does_not_wait_for_a_silent_connection_or_a_poller(rig):
    address, began = (rig.lab.hosts["gaudi01"].address, rig.replicas("gemma")[0].port), int(time.time())
    with contextlib.ExitStack() as stack:
        for client in (callers.silent, callers.poller):
            call(rig.lab, lambda client=client: stack.enter_context(client(address)))
        rig.run("gaudi01", f"systemctl restart {ENGINE}")
    assert "cutting" not in rig.run("gaudi01", f"journalctl --since=@{began} -u {ENGINE}").stdout
    rig.await_up("gemma")


def test_a_record_that_is_cut_short_is_named_and_mended_with_no_restart(rig):
    containers = rig.containers()
    with Traffic(rig) as traffic:
        rig.run("gaudi01", f"truncate -s 100 {RECORD}")
        assert problems(rig) == f"gaudi01: {RECORD} is damaged; `pyinfra inventory/lab.py deploy.py` mends it"
        assert f"mend {RECORD}" in rig.deploy()
    traffic.assert_lossless()
    assert (traffic.lowest, rig.containers(), len(rig.replicas())) == (2, containers, 4)


@full
def test_an_engine_that_turns_wrong_while_run_is_full_leaves_the_balancer(rig):
    with rig.editing() as fleet:
        fleet["timers"] |= QUICK_WATCHDOG
    rig.deploy()
    pid = rig.run("gaudi01", f"docker inspect -f '{{{{.State.Pid}}}}' {ENGINE}").stdout.strip()
    faults = f"/proc/{pid}/root/tmp/standin-faults"  # `docker exec` needs room in /run.
    try:
        with planted(rig, filled("gaudi01", "/run")):
            rig.run("gaudi01", f"echo miscount,miss-needle >{faults}")
            wait_for(lambda: rig.up("gemma") == ["gemma-2"], "the wrong replica to leave", timeout=20)
            assert f"gaudi01: the disk of /run, {RUN} is full" in problems(rig, "doctor")
            assert len(rig.up("laguna")) == 2
    finally:
        rig.run("gaudi01", f": >{faults}", check=False)  # Its gate may have had it restarted by now.
    rig.await_up("gemma")


@full
def test_a_host_whose_disk_is_full_can_be_held(rig):
    with planted(rig, filled("gaudi01", STATE)), Traffic(rig) as traffic:
        assert "gaudi01 is held" in rig.cli("hold", "gaudi01", "--reason", "its disk is full")
        assert (rig.up("gemma"), rig.up("laguna")) == (["gemma-2"], ["laguna-2"])
    traffic.assert_lossless()
    rig.cli("unhold", "gaudi01")


@full
@pytest.mark.parametrize(
    "faults",
    [
        [filled("gaudi01", "/run")],
        [read_only("gaudi01", RUN)],
        [read_only("gaudi01", STATE), read_only("gaudi01", "/etc")],
        [filled("gaudi01", STATE), filled("gaudi01", CONFIG), filled("gaudi01", "/tmp"), filled("gaudi01", "/run")],
    ],
    ids=["run full", "run read-only", "root read-only", "all full"],
)
def test_a_host_that_cannot_write_serves_on_is_named_takes_no_upgrade_and_can_be_held_and_stopped(rig, faults):
    containers = rig.containers()
    with Traffic(rig, lengths=(SHORT, 200, 200)) as traffic, planted(rig, *faults):
        assert "gaudi01: the disk of" in problems(rig)
        rig.set("gemma", image="v0.30.0", hosts=["gaudi01", "gaudi02"])
        assert "gaudi01: the disk of" in rig.deploy("--limit", "gaudi01", status=1)
        rig.restore_files()
        assert (rig.containers(), traffic.lowest) == (containers, 2)

        rig.cli("hold", "laguna-1", "--reason", "its disk")
        assert rig.up("laguna") == ["laguna-2"]
        rig.run("gaudi01", f"systemctl stop {ENGINE}")
        stops_answering(rig, traffic)
    traffic.assert_lossless()
    rig.deploy()
    assert rig.up("laguna") == ["laguna-2"]
    rig.cli("unhold", "laguna-1")
    rig.cli("status")


@full
def test_a_hold_that_no_disk_of_its_host_could_take_outlasts_a_reboot(rig):
    with Traffic(rig) as traffic:
        for _, plant, _ in (read_only("gaudi01", STATE), read_only("gaudi01", "/etc")):  # The reboot undoes them.
            rig.run("gaudi01", plant)
        try:
            assert "the balancers leave it out" in rig.cli("hold", "gaudi01", "--reason", "its disk")
            held_from = len(traffic.requests)
        finally:
            rig.lab.reboot("gaudi01")
        verdicts = f"{RUN}/replicas/gemma-1/finding.json"
        wait_for(lambda: [each["phase"] for each in rig.read_all("gaudi01", verdicts)] == ["serving"], "its probes")
        traffic.goes_on()
    assert answered_by(traffic, held_from) == {"gaudi02"}
    traffic.assert_lossless()
    rig.cli("unhold", "gaudi01")


@full
@pytest.mark.parametrize("harm", ["truncate -s 40", "rm"])
def test_with_a_file_of_every_kind_damaged_all_goes_on_serving_and_one_deploy_mends_them(rig, harm):
    rig.cli("hold", "laguna-1", "--reason", "it must stay held")
    release = f"{STATE}/releases/{rig.replicas('gemma')[0].record['current']['release']}"
    patterns = {
        "gaudi01": f"{RECORD} {STATE}/holds.json $(readlink {STATE}/agent.pyz) {RUN}/replicas/gemma-1/*.json "
        f"{release}/launch.sh {release}/cookbook/fixes/apply_all.py {UNITS}/gaudi-gate-gemma-1.service",
        "gaudi02": f"{release}/release.json {STATE}/models/google*/*/.gaudi-fleet-complete {STATE}/fleet "
        f"{STATE}/replicas/laguna-2/replica.json {UNITS}/gaudi-engine-laguna-2.service",
        "lb1": f"{CONFIG}/haproxy.cfg {STATE}/ledger.json $(readlink {STATE}/agent.pyz)",
        "lb2": f"{UNITS}/gaudi-balancer.service",
    }
    containers = rig.containers()
    with Traffic(rig) as traffic:
        files = {host: rig.run(host, f"ls {line}").stdout.split() for host, line in patterns.items()}
        for host, names in files.items():
            rig.run(host, f"{harm} {' '.join(names)}")
        rig.run("gaudi01", "systemctl restart gaudi-gate-laguna-1")
        rig.run("lb1", "systemctl reload gaudi-balancer", check=False)
        # The marker of the weights is known from the release, so it is named only once that is mended.
        wanted = [f"{host}: {name} " for host, names in files.items() for name in names if "/models/" not in name]
        for command in ("status", "doctor"):
            said = problems(rig, command)
            assert [each for each in wanted if each not in said] == [], said
        rig.deploy()
        rig.cli("status")
        assert "Nothing to do" in rig.deploy()
    traffic.assert_lossless()
    assert (traffic.lowest, rig.containers(), rig.up("laguna")) == (2, containers, ["laguna-2"])
    rig.cli("unhold", "laguna-1")


@full
def test_a_restart_by_hand_drains_although_the_agent_and_the_records_are_damaged(rig):
    before = rig.containers()[ENGINE]
    with Traffic(rig, lengths=(SHORT, 300, 300, 300)) as traffic:
        rig.run("gaudi01", f"truncate -s 40 {RECORD} {STATE}/agent.pyz {RUN}/replicas/gemma-1/*.json")
        rig.run("gaudi01", f"systemctl restart {ENGINE}")
        rig.await_up("gemma")
    traffic.assert_lossless()
    assert rig.containers()[ENGINE] != before
    rig.deploy()


@full
def test_a_replica_that_has_lost_every_record_is_drained_and_replaced_and_leaves_no_orphan(rig):
    containers = rig.containers()
    with Traffic(rig, lengths=(SHORT, 300, 300, 300)) as traffic:
        rig.run("gaudi01", f"rm -r {STATE}/replicas/gemma-1 {CONFIG}/copies/replicas/gemma-1.json")
        stops_answering(rig, traffic)
        assert f"gaudi01: {RECORD} is missing" in problems(rig)
        rig.deploy()
    traffic.assert_lossless()
    after = rig.containers()
    assert after.pop(ENGINE) != containers.pop(ENGINE)
    assert after == containers
    rig.cli("status")


@full
def test_a_balancer_that_cannot_write_serves_on_is_named_and_does_not_stop_a_hold(rig):
    faults = filled("lb1", STATE), read_only("lb1", "/etc"), filled("lb1", "/run")
    with Traffic(rig) as traffic, planted(rig, *faults):
        said = problems(rig)
        assert all(f"lb1: the disk of {folder}" in said for folder in (STATE, CONFIG, "/run")), said
        rig.run("lb1", "systemctl reload gaudi-balancer", check=False)
        rig.cli("hold", "gemma-1", "--reason", "a fan is loud", status=1)  # lb1 cannot write its ledger.
        stops_answering(rig, traffic)
    traffic.assert_lossless()
    rig.cli("unhold", "gemma-1")
    rig.cli("status")


@full
def test_a_host_whose_disk_for_docker_is_full_is_named_and_stops_no_replica(rig):
    containers = rig.containers()
    cover = "mount -t tmpfs -o size=64k disk /var/lib/docker", "umount -l /var/lib/docker"
    with planted(rig, ("gaudi01", *cover)):
        assert "gaudi01: the disk of /var/lib/docker is full" in problems(rig)
        rig.set("gemma", image="v0.30.0", hosts=["gaudi01", "gaudi02"])
        assert "the disk of /var/lib/docker" in rig.deploy("--limit", "gaudi01", status=1)
    assert rig.containers() == containers
