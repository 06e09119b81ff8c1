"""Tests a serving fleet against faults that real hosts have, such as a missing card or fragmented memory.

The hosts are simulated. Each test undoes the faults that it injects.
"""

import pytest

from lab.rig import STATE, wait_for
from lab.test_operations import changed, covered, planted

pytestmark = pytest.mark.full

CARD = "/sys/bus/pci/devices/0000:4d:00.0"  # module 0
COMPACT = "/proc/sys/vm/compact_memory"
DUPLICATES = "example/duplicates"


def test_faults_that_keep_new_engines_off_a_host_leave_its_replicas_serving(rig):
    containers = rig.containers()
    with planted(
        rig,
        changed("gaudi01", f"{CARD}/iommu_group/type", "echo DMA-FQ >"),
        ("gaudi02", f"mv {CARD}/infiniband_verbs {CARD}/gone", f"mv {CARD}/gone {CARD}/infiniband_verbs"),
    ):
        assert "note: gaudi01: the IOMMU translates" in rig.deploy()
        rig.set("gemma", image="v0.30.0", hosts=["gaudi01", "gaudi02"])
        refused = rig.deploy(status=1)
    assert "\ngaudi01: the IOMMU translates" in refused
    assert "\ngaudi02: these cards have no InfiniBand verbs device: 0000:4d:00.0" in refused
    assert rig.containers() == containers


def test_doctor_finds_links_that_are_down_a_card_that_has_left_and_a_store_that_is_not_mounted(rig):
    with rig.editing() as fleet:
        fleet["weights"]["shared"] = True
    bound = "/sys/bus/pci/drivers/habanalabs/0000:4d:00.0"
    with planted(
        rig,
        changed("gaudi01", f"{CARD}/standin_ports_down", "echo 8 9 22 23 >"),
        changed("gaudi02", f"{CARD}/net/enp77s0d8/flags", "echo 0x1003 >"),
        ("gaudi03", f"mv {CARD} /sys/bus/pci/gone; rm {bound}", f"mv /sys/bus/pci/gone {CARD}; ln -s {CARD} {bound}"),
    ):
        found = rig.json("doctor", status=1)
    said = {(each["where"], each["check"]): each["what"] for each in found["problems"] + found["warnings"]}
    assert said["gaudi01", "links"].endswith("module 0 (0000:4d:00.0) has internal ports down: 9")
    assert "enp77s0d8" in said["gaudi02", "links"]
    assert "none in module 0" in said["gaudi03", "missing-card"]
    assert "is not mounted" in said["gaudi01", "shared-store"]


def test_snap_docker_is_refused_before_anything_is_written(rig):
    link = "/usr/local/bin/docker"
    with planted(rig, ("gaudi03", f"cp /bin/false /run/snap; ln -s /run/snap {link}", f"rm {link} /run/snap")):
        before = rig.snapshot()["gaudi03"]
        assert "gaudi03: its Docker is the snap" in rig.deploy(status=1)
        assert rig.snapshot()["gaudi03"] == before


def test_one_copy_of_the_weights_is_fetched_through_a_download_that_is_cut(rig):
    recipe = f"model: {{model_id: {DUPLICATES}}}\ngaudi: {{cards: {{total: 1}}}}\n"
    (rig.lab.folder / "inventory/duplicates.yaml").write_text(recipe)
    with rig.editing() as fleet:
        fleet["services"]["copies"] = {"recipe": "./duplicates.yaml", "image": "v0.26.0", "replicas": 1, "port": 8003}
    folder, cuts = f"{STATE}/models/example--duplicates", f"/srv/hub/{DUPLICATES}/cuts"
    rig.run("gaudi03", f"rm -rf {folder}")
    rig.run("depot", f"mkdir -p {cuts}; touch {cuts}/{{1..18}}")  # The library tries each of three shards six times.
    rig.deploy()
    assert rig.run("depot", f"ls {cuts}").stdout == ""
    fetched = rig.run("gaudi03", f"ls {folder}/*").stdout.split()
    assert [name for name in fetched if not name.endswith(".json")] == [
        f"model-0000{number}-of-00003.safetensors" for number in (1, 2, 3)
    ]

    rig.set("copies", extra_files=["original/*"], env={"ANOTHER": "release"}, allow_downtime=True)
    assert f"fetch {DUPLICATES}" in rig.deploy()
    assert rig.run("gaudi03", f"ls {folder}/*/original").stdout == "model.safetensors\n"
    assert "Nothing to do" in rig.deploy()


def test_engine_outlasts_fragmented_memory_and_runs_with_its_own_limits(rig):
    """The kernel's log and compact_memory are stand-ins in this host's mount namespace, not the machine's own."""
    gemma, journalctl = rig.replicas("gemma")[0], "/usr/local/bin/journalctl"
    unit, start = f"gaudi-engine-{gemma.name}", f"/run/gaudi-fleet/replicas/{gemma.name}/start.json"
    limits = rig.run(gemma.host, f"docker inspect -f '{{{{json .HostConfig.Ulimits}}}}' {gemma.container}").stdout
    assert '{"Name":"memlock","Hard":-1,"Soft":-1}' in limits
    assert rig.run(gemma.host, f"docker exec {gemma.container} bash -c 'ulimit -Hc'").stdout == "0\n"
    assert "starting without compacting memory" in rig.run(gemma.host, f"journalctl -u {unit}").stdout

    script = '#!/bin/sh\n[ "$1" != --dmesg ] || exec echo Failed to create context -12\nexec /usr/bin/journalctl "$@"'
    node = f"/dev/accel/$(basename $(dirname $(dirname $(grep -lx {gemma.record['current']['modules'][0]} "
    node += "/sys/class/accel/accel?/device/module_id))))"
    rig.run(gemma.host, f"systemctl stop {unit}")
    before = rig.read_all(gemma.host, start)[0]["restarts"]
    with planted(
        rig,
        covered(gemma.host, COMPACT, "0"),
        (gemma.host, f"echo '{script}' >{journalctl}; chmod +x {journalctl}", f"rm {journalctl}"),
        (gemma.host, f"systemd-run -u intruder flock {node} sleep 600", "systemctl stop intruder"),
    ):
        rig.run(gemma.host, f"systemctl start {unit}")
        wait_for(lambda: rig.read_all(gemma.host, start)[0]["restarts"] > before, "an exit for want of a card")
        (failed,) = rig.read_all(gemma.host, start)
        assert rig.run(gemma.host, f"cat {COMPACT}").stdout == "1\n"
    assert (failed["exits"], failed["excused"], "fragmented" in failed["cause"]) == (1, 1, True)
    rig.await_up("gemma")


def test_replica_that_keeps_dying_moves_to_spare_cards(rig):
    dying, sibling = rig.replicas("gemma")
    start = f"/run/gaudi-fleet/replicas/{dying.name}/start.json"
    for _ in range(5):
        (before,) = rig.read_all(dying.host, start)
        wait_for(lambda: not rig.run(dying.host, f"docker kill {dying.container}", check=False).returncode, "a start")
        wait_for(lambda was=before["restarts"]: rig.read_all(dying.host, start)[0]["restarts"] > was, "its death")
    assert f"{dying.name} is to move" in rig.deploy()
    assert {each.host for each in rig.replicas("gemma")} == {sibling.host, "gaudi03"}
    assert set(rig.json("status")["card_deaths"][dying.host].values()) == {5}
    assert "Nothing to do" in rig.deploy()
