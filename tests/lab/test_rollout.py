"""Tests rolling updates under traffic on simulated hosts: streams finish, capacity holds, and bad ones roll back.

These are the guarantees "No cut streams", "Capacity floor" and "Self-restoring".
"""

import re
import shutil

import pytest

import gaudi_fleet
from lab.rig import INVENTORY, STATE, wait_for
from lab.traffic import LONG, SHORT, Traffic

OLD, NEW = "v0.26.0", "v0.30.0"


def with_spare_cards(rig):
    """Remove laguna, which leaves four cards free beside each replica of gemma."""
    with rig.editing() as fleet:
        del fleet["services"]["laguna"]
    rig.deploy("--data", "remove=laguna")


def test_an_upgrade_of_a_full_fleet_and_its_rollback_lose_no_request(rig):
    laguna = rig.containers("laguna")
    with Traffic(rig, lengths=(SHORT, SHORT, LONG)) as traffic:
        rig.set("gemma", image=NEW)
        rig.deploy()
        assert rig.labels("gemma") == [NEW, NEW]
    traffic.assert_lossless()
    assert (traffic.lowest, traffic.labels()) == (1, {OLD, NEW})

    rig.run("depot", "systemctl stop docker-registry standin-hub")
    with Traffic(rig) as traffic:
        rig.cli("rollback", "gemma")
        assert rig.labels("gemma") == [OLD, OLD]
    traffic.assert_lossless()
    assert traffic.lowest == 1

    output = rig.deploy(status=1)
    assert "the fleet file still names the bad release" in output
    assert "--data insist=gemma" in output
    assert rig.labels("gemma") == [OLD, OLD]
    assert "v0.26.0 -> v0.30.0" in rig.deploy("--dry", "--data", "insist=gemma")
    assert rig.containers("laguna") == laguna
    history = rig.json("history")["history"]
    assert [(entry["command"], entry["result"]) for entry in history[-2:]] == [
        ("deploy", "done"),
        ("rollback gemma", "done"),
    ]


@pytest.mark.full
def test_with_spare_cards_capacity_never_dips(rig):
    with Traffic(rig) as traffic:
        with_spare_cards(rig)
        assert [unit for unit in rig.units() if "laguna" in unit] == []
        assert (rig.containers("laguna"), rig.servers("laguna")) == ({}, {})
        rig.set("gemma", image=NEW)
        assert "never fewer than 2 serving" in rig.deploy()
        assert rig.labels("gemma") == [NEW, NEW]
    traffic.assert_lossless()
    assert traffic.lowest == 2
    assert sorted(rig.servers("gemma")) == [replica.name for replica in rig.replicas("gemma")]


@pytest.mark.full
@pytest.mark.parametrize("spare", [False, True], ids=["full", "spare"])
def test_there_and_back_by_editing_the_file_under_long_streams(rig, spare):
    if spare:  # laguna moves aside, and is then left alone
        rig.set("laguna", hosts=["gaudi03"])
        rig.deploy()
    laguna = rig.containers("laguna")
    with Traffic(rig, lengths=(SHORT, SHORT, LONG, LONG)) as traffic:
        for image in (NEW, OLD):
            rig.set("gemma", image=image)
            rig.deploy()
            assert rig.labels("gemma") == [image, image]
    traffic.assert_lossless()
    assert traffic.lowest == (2 if spare else 1)
    assert rig.containers("laguna") == laguna


@pytest.mark.parametrize(
    ("image", "evidence"),
    [
        ("wrong-answers", "FAILED needle:"),
        pytest.param("crashes-at-start", "FAILED exited 3 times in a row", marks=pytest.mark.full),
    ],
)
def test_a_bad_release_answers_nobody_and_is_taken_back(rig, image, evidence):
    untouched = rig.containers("gemma-2")
    with Traffic(rig) as traffic:
        rig.set("gemma", image=image)
        output = rig.deploy(status=1)
        assert rig.up("gemma") == ["gemma-1", "gemma-2"]
    traffic.assert_lossless()
    assert evidence in output
    assert "never admitted; v0.26.0 restored and probed again" in output
    assert "1 replica untouched: gemma-2" in output
    assert (traffic.labels(), traffic.lowest, rig.labels("gemma")) == ({OLD}, 1, [OLD, OLD])
    assert rig.containers("gemma-2") == untouched

    failed = rig.json("logs", "gemma-1", "--previous")
    assert "vLLM 0.30.0" in failed["log"]
    assert failed["receipt"] is None if image == "crashes-at-start" else not failed["receipt"]["passed"]
    assert rig.json("history")["history"][-1]["result"] == "failed"


@pytest.mark.full
def test_a_bad_release_on_spare_cards_stops_nothing(rig):
    with_spare_cards(rig)
    containers, units = rig.containers(), rig.units()
    with Traffic(rig) as traffic:
        rig.set("gemma", image="wrong-answers")
        assert "never admitted, and removed; gemma-1 goes on serving" in rig.deploy(status=1)
    traffic.assert_lossless()
    assert (traffic.labels(), traffic.lowest, rig.containers(), rig.units()) == ({OLD}, 2, containers, units)


@pytest.mark.full
def test_a_probe_that_only_warns_blocks_once_the_old_release_has_passed_it(rig):
    rig.set("gemma", env={"STANDIN_FAULTS": "miscount"})
    assert "FAILED exact:" in rig.deploy(status=1)


@pytest.mark.full
def test_a_release_at_half_speed_is_taken_back(rig):
    rig.set("gemma", env={"STANDIN_FAULTS": "half-speed"})
    output = rig.deploy(status=1)
    assert "FAILED speed:" in output
    assert "restored and probed again" in output


@pytest.mark.full
def test_when_the_old_release_does_not_come_back_nothing_else_is_touched(rig):
    release = rig.replicas("gemma")[0].record["current"]["release"]
    launch, others = f"{STATE}/releases/{release}/launch.sh", rig.containers("gemma-2")
    rig.run("gaudi01", f"cp {launch} /tmp/launch && sed -i '2i export STANDIN_FAULTS=miss-needle' {launch}")
    try:
        rig.set("gemma", image="wrong-answers")
        assert "THE OLD RELEASE (v0.26.0) DID NOT COME BACK" in rig.deploy(status=1)
        assert rig.containers("gemma-2") == others
    finally:
        rig.run("gaudi01", f"cp /tmp/launch {launch} && systemctl restart gaudi-engine-gemma-1")


@pytest.mark.full
def test_newer_gaudi_software_is_refused_until_it_is_allowed(rig):
    containers = rig.containers()
    rig.set("gemma", image="newer-gaudi-sw")
    assert "built on Gaudi software 1.24.2, but this host's driver is 1.24.1" in rig.deploy(status=1)
    assert rig.containers() == containers
    with rig.editing() as fleet:
        fleet["images"]["newer-gaudi-sw"]["allow_gaudi_sw"] = ["1.24.2"]
    with Traffic(rig) as traffic:
        rig.deploy()
        assert rig.labels("gemma") == ["newer-gaudi-sw"] * 2
        rig.cli("rollback", "gemma")
        assert rig.labels("gemma") == [OLD, OLD]
    traffic.assert_lossless()


@pytest.mark.full
def test_a_stream_that_outlasts_the_drain_timeout_is_reported(rig):
    rig.set("gemma", image=NEW, drain_timeout="2s")
    with Traffic(rig, lengths=(SHORT, 2000, 2000)) as traffic:
        assert "cut at the drain_timeout" in rig.deploy()
    assert traffic.count("cut")


@pytest.mark.full
def test_a_sole_replica_is_replaced_from_another_host_and_never_just_stopped(rig):
    rig.set("gemma", replicas=1, hosts=["gaudi01"])
    rig.deploy()
    with Traffic(rig) as traffic:
        rig.set("gemma", image=NEW)
        assert "this would stop its last serving replica" in rig.deploy(status=1)
        rig.set("gemma", hosts="gaudi")
        rig.deploy()
        assert [(each.host, each.label) for each in rig.replicas("gemma")] == [("gaudi02", NEW)]
        rig.cli("rollback", "gemma")
        assert rig.labels("gemma") == [OLD]
    traffic.assert_lossless()
    assert traffic.lowest == 1


def test_scaling_and_a_new_agent_restart_nothing(rig, tmp_path):
    rig.leave_out("gaudi03", "lb2")
    rig.run("lb2", "systemctl disable --now gaudi-balancer; rm -r /etc/gaudi-fleet /etc/systemd/system/gaudi-*")
    rig.set("gemma", replicas=3)
    assert "20 cards are needed (gemma 3 x 4, laguna 2 x 4), and at most 16 are free" in rig.deploy(status=2)
    before = rig.containers()

    with Traffic(rig) as traffic:
        rig.leave_out()
        rig.deploy("--limit", "gaudi03")  # a new host and a new balancer, which is outside the limit
        assert rig.up("gemma") == rig.up("gemma", "lb2") == ["gemma-1", "gemma-2", "gemma-3"]
        assert before.items() < rig.containers().items()

        rig.set("gemma", replicas=1)
        rig.deploy()
        assert sorted(rig.servers("gemma")) == ["gemma-1"]
        assert {unit.split(".")[0][-7:] for unit in rig.units() if "gemma" in unit} == {"gemma-1"}
        del before["gaudi-engine-gemma-2"]
        assert rig.containers() == before

        newer = shutil.copytree(gaudi_fleet.__path__[0], tmp_path / "gaudi_fleet")
        (newer / "agent/main.py").write_text((newer / "agent/main.py").read_text() + "# a new version\n")
        gate = "systemctl show --value -p InvocationID gaudi-gate-gemma-1"
        old_gate = rig.run("gaudi01", gate).stdout
        output = rig.start("env", f"PYTHONPATH={tmp_path}", "pyinfra", "-y", INVENTORY, "deploy.py").ends()
        assert "install the agent" in output
        wait_for(lambda: rig.run("gaudi01", gate).stdout.strip() not in ("", old_gate.strip()), "the new gate")
        traffic.goes_on()
        assert rig.containers() == before
    traffic.assert_lossless()


@pytest.mark.full
def test_a_service_goes_only_when_asked_and_its_cards_go_to_another_in_the_same_run(rig):
    rig.leave_out("gaudi03")
    with rig.editing() as fleet:
        del fleet["services"]["laguna"]
    rig.set("gemma", replicas=4)
    before = rig.snapshot()
    assert "--data remove=laguna" in rig.deploy(status=2)
    assert rig.snapshot() == before
    gemma = rig.containers("gemma")
    with Traffic(rig) as traffic:
        rig.deploy("--data", "remove=laguna")
    traffic.assert_lossless()
    assert len(rig.up("gemma")) == len(rig.containers()) == 4
    assert gemma.items() < rig.containers().items()


@pytest.mark.full
def test_a_host_that_has_left_the_inventory_is_reported_and_made_up_for(rig):
    rig.leave_out("gaudi02")
    with Traffic(rig) as traffic:
        assert "gaudi02 has left the inventory with gemma-2, laguna-2 on it" in rig.deploy()
    traffic.assert_lossless()
    assert (traffic.lowest, rig.up("gemma")) == (2, ["gemma-1", "gemma-3"])
    rig.deploy("--data", "forget=gaudi02")
    assert "has left the inventory" not in rig.deploy()


@pytest.mark.full
def test_a_removal_waits_for_long_streams(rig):
    with Traffic(rig, lengths=(SHORT, LONG, LONG, LONG)) as traffic:
        rig.set("gemma", replicas=1)
        assert re.search(r"gemma-2  draining: [1-9]", rig.deploy())
    traffic.assert_lossless()
    assert len(rig.replicas("gemma")) == 1


@pytest.mark.full
def test_a_dead_replica_goes_first_and_is_not_drained(rig):
    rig.run("gaudi02", "systemctl stop gaudi-engine-gemma-2")
    with Traffic(rig) as traffic:
        rig.set("gemma", image=NEW)
        output = rig.deploy()
    traffic.assert_lossless()
    assert "gemma-2  draining" not in output
    assert output.index("gemma-2  serving") < output.index("gemma-1  draining")
    assert (traffic.lowest, rig.labels("gemma")) == (1, [NEW, NEW])


@pytest.mark.full
def test_a_start_that_fails_once_is_tried_again(rig):
    rig.set("gemma", image=NEW, env={"STANDIN_START_SECONDS": "5"})
    deploy = rig.start_deploy()
    deploy.says("gemma-1  starting")
    wait_for(lambda: rig.run("gaudi01", "docker kill gaudi-engine-gemma-1", check=False).returncode == 0, "its start")
    assert "exited: it was killed" in deploy.ends()
    assert rig.labels("gemma") == [NEW, NEW]
