"""Tests that edited probes (known-answer checks) and timers are tried on one engine before any replica gets them.

That trial keeps an edit from taking a service down.
"""

import pytest

from lab.rig import wait_for
from lab.traffic import Traffic

IMPOSSIBLE = {"question": "What is 2 + 2?", "answer": "a pelican", "mode": "block"}


def modes(rig, probe):
    suites = (replica.record["current"]["suite"] for replica in rig.replicas("gemma"))
    return [choice["mode"] for suite in suites for choice in suite["choices"] if choice["name"] == probe]


@pytest.mark.full
def test_stricter_probes_that_engines_fail_reach_no_replica_and_those_that_pass_reach_all(rig):
    with rig.editing() as fleet:
        fleet["timers"] |= {"watch_interval": "300ms", "recheck_interval": "1s"}
    rig.set("gemma", probes={"exact": "warn"})
    rig.deploy()
    replicas, containers = rig.replicas("gemma"), rig.containers()
    with Traffic(rig) as traffic:
        try:
            for replica in replicas:
                rig.inject(replica, "miscount")
            rig.set("gemma", probes={"exact": "block"})
            assert "gaudi01 gemma-1: FAILED exact" in rig.deploy(status=1)
            assert modes(rig, "exact") == ["warn", "warn"]
        finally:
            for replica in replicas:
                rig.inject(replica)

        rig.set("gemma", probes={"exact": "block", "sampling": "block"})
        assert "tried first on gaudi01 gemma-1, which drains for it" in rig.deploy()
        assert modes(rig, "exact") == modes(rig, "sampling") == ["block", "block"]
        assert rig.up("gemma") == ["gemma-1", "gemma-2"]
    traffic.assert_lossless()
    assert (traffic.lowest, rig.containers()) == (1, containers)
    assert "Nothing to do." in rig.deploy()


def test_a_blocking_probe_that_none_can_pass_reaches_no_replica(rig):
    rig.set("gemma", probes={"riddle": IMPOSSIBLE})
    assert "FAILED riddle" in rig.deploy(status=1)
    assert modes(rig, "riddle") == []


@pytest.mark.full
def test_a_services_only_replica_serves_through_every_trial(rig):
    rig.set("gemma", replicas=1)
    rig.deploy()
    containers = rig.containers()
    with Traffic(rig) as traffic:
        rig.set("gemma", probes={"riddle": IMPOSSIBLE, "needle": {"tokens": 4096}})
        assert "FAILED riddle" in rig.deploy(status=1)
        rig.set("gemma", probes={"needle": {"tokens": 4096}, "sampling": "block"})
        assert "while it serves" in rig.deploy()
        with rig.editing() as fleet:
            fleet["timers"]["stall_timeout"] = "1ms"
        assert "FAILED stall_timeout" in rig.deploy(status=1)
        traffic.goes_on()
    traffic.assert_lossless()
    assert (traffic.lowest, rig.containers()) == (1, containers)


@pytest.mark.full
def test_a_trial_whose_controller_or_job_dies_leaves_the_replica_serving_as_it_was(rig):
    slow = {"command": ["sh", "-c", "sleep 5; false"], "mode": "block"}
    rig.set("gemma", probes={"slow": slow, "needle": {"tokens": 4096}})
    containers = rig.containers()
    with Traffic(rig) as traffic:
        for kill_the_job in (False, True):
            deploy = rig.start_deploy()
            wait_for(lambda: rig.swaps().get("gemma-1") == "trying new settings", "the trial")
            assert rig.up("gemma") == ["gemma-2"]
            deploy.process.kill()
            if kill_the_job:
                rig.run("gaudi01", "systemctl kill -s KILL gaudi-job-swap-gemma-1")
            rig.await_up("gemma")
            assert modes(rig, "slow") == []
        assert "FAILED slow" in rig.deploy(status=1)
    traffic.assert_lossless()
    assert rig.containers() == containers


@pytest.mark.full
def test_a_replica_that_is_down_gets_its_old_probes_back_if_it_fails_the_new_ones(rig):
    for replica in rig.replicas("gemma"):
        rig.run(replica.host, f"systemctl stop {replica.container}")
    rig.set("gemma", probes={"riddle": IMPOSSIBLE})
    assert "FAILED riddle" in rig.deploy(status=1)
    assert modes(rig, "riddle") == []
    rig.await_up("gemma")
