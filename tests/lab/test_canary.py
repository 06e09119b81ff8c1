"""Tests canary rollouts under traffic on simulated hosts: the canary is rolled back, passes, or awaits promotion."""

import re
import shutil

import pytest

from lab.rig import INVENTORY, wait_for
from lab.traffic import SHORT, Traffic

OLD, NEW, FAILING = "v0.26.0", "v0.30.0", "fails-under-traffic"
BUSY = (SHORT,) * 6


def failures(traffic):
    return [request for request in traffic.requests if request.outcome != "good"]


def part_of(traffic, label, since):
    """The part of the next 200 answers that this image gives."""
    wait_for(lambda: len(traffic.requests) >= since + 200, "200 answers")
    return sum(request.by.endswith(label) for request in traffic.requests[since : since + 200]) / 200


@pytest.mark.parametrize("share", [{}, pytest.param({"share": "5%"}, marks=pytest.mark.full)], ids=["equal", "5%"])
def test_a_release_that_fails_only_under_traffic_is_taken_back(rig, share):
    untouched = rig.containers("gemma-2")
    rig.set("gemma", image=FAILING, canary={"bake": "5m", **share})
    with Traffic(rig, lengths=BUSY) as traffic:
        output = rig.deploy(status=1)
        failed = len(failures(traffic))
        assert part_of(traffic, OLD, len(traffic.requests)) == 1
    assert "gemma-1: FAILED the canary is clearly worse than the old replicas" in output
    assert (rig.labels("gemma"), rig.containers("gemma-2")) == ([OLD, OLD], untouched)
    assert 0 < len(failures(traffic)) == failed < 40
    assert all(request.outcome == "failed" and "500" in request.error for request in failures(traffic))
    assert (traffic.lowest, rig.json("status")["canaries"]) == (1, [])


def test_a_paused_rollout_is_kept_and_is_promoted_from_another_checkout(rig, tmp_path):
    elsewhere = shutil.copytree(rig.lab.folder, tmp_path / "elsewhere")  # Its fleet file names the old image.
    rig.set("gemma", image=NEW, canary={"promote": "manual", "share": "10%"})
    with Traffic(rig, lengths=BUSY) as traffic:
        assert f"gaudi-fleet promote {INVENTORY} gemma" in rig.deploy()
        assert "gemma is paused at its canary, gemma-1" in rig.cli("status")
        assert "Nothing to do." in rig.deploy()
        rig.cli("heal")
        assert rig.labels("gemma") == [NEW, OLD]
        assert 0.02 < part_of(traffic, NEW, len(traffic.requests)) < 0.2

        canary = rig.containers("gemma-1")
        promote = rig.start("env", "-C", elsewhere, "gaudi-fleet", "promote", INVENTORY, "gemma")
        assert promote.ends().endswith("Done.\n")
        assert (rig.labels("gemma"), rig.containers("gemma-1")) == ([NEW, NEW], canary)
    traffic.assert_lossless()
    assert (traffic.lowest, rig.json("status")["canaries"]) == (1, [])
    assert "Nothing to do." in rig.deploy()


@pytest.mark.full
def test_an_equal_canary_passes_20_times_of_20(rig):
    """Each round is a new release, whose canary takes the last one's place. Only the last is rolled out."""
    judged_for_speed = 0
    for number in range(1, 21):
        share = {"share": "30%"} if number % 2 else {}
        canary = {"bake": "20s", "promote": "manual" if number < 20 else "auto", **share}
        rig.set("gemma", env={"ROUND": str(number)}, canary=canary)
        with Traffic(rig, lengths=BUSY) as traffic:
            output = rig.deploy()
        traffic.assert_lossless()
        assert re.search(r"gemma-1  has baked, and was not seen to be worse: .* ms for each token", output)
        assert "to judge its errors" not in output
        judged_for_speed += "to judge its time" not in output
    assert judged_for_speed >= 15  # On a busy machine, a bake this short may have too few readings.
    assert output.endswith("Done.\n")
    assert len({replica.record["current"]["release"] for replica in rig.replicas("gemma")}) == 1


@pytest.mark.full
def test_a_bake_outlives_its_controller_and_a_canary_that_turns_slow_is_taken_back(rig):
    rig.set("gemma", image=NEW, canary={"bake": "20s"})
    with Traffic(rig, lengths=BUSY) as traffic:
        deploy = rig.start_deploy()
        deploy.says("baking for 20s")
        deploy.process.kill()
        wait_for(lambda: "whose bake was cut short" in rig.cli("status"), "the lock to be free")
        rig.inject(rig.replicas("gemma")[0], "half-speed")
        assert "clearly worse than the old replicas: it is slower" in rig.deploy(status=1)
    traffic.assert_lossless()
    assert rig.labels("gemma") == [OLD, OLD]


@pytest.mark.full
def test_an_only_replica_serves_beside_its_canary_and_a_rollback_removes_that(rig):
    rig.set("gemma", replicas=1)
    rig.deploy()
    before = rig.containers("gemma")
    rig.set("gemma", image=NEW, canary={"bake": "2s", "promote": "manual"})
    assert "too little traffic to judge its errors" in rig.deploy()
    assert rig.labels("gemma") == [OLD, NEW]
    with Traffic(rig) as traffic:
        rig.cli("rollback", "gemma")
    traffic.assert_lossless()
    assert (rig.containers("gemma"), rig.json("status")["canaries"]) == (before, [])
    assert "--data insist=gemma" in rig.deploy(status=1)
