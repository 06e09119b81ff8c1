"""Tests a trial, which runs edited probes (known-answer checks) on one engine before any replica adopts them.

It also tests that a replica that is set aside for a trial is out of traffic only for that time. The engine is a fake
vLLM server.
"""

from dataclasses import replace

import pytest

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.host.replica_files import ReplicaFiles
from gaudi_fleet.agent.jobs import trial
from gaudi_fleet.agent.model.replica import EngineStart, GateState, Phase
from gaudi_fleet.agent.model.swap import TrialOrder
from support.ops_fleet import fleet_of, replica
from support.spec_project import in_project  # noqa: F401
from support.standin import PLAIN, serving, suite_with

EXACT = suite_with(PLAIN.subject, {"exact": "block"})


@pytest.fixture
def files(tmp_path, monkeypatch):
    for name in ("RUN", "RUNS", "REPLICAS", "HOLDS"):
        monkeypatch.setattr(paths, name, tmp_path / name)
    record, files = replica(fleet_of(), 1), ReplicaFiles("llm-1")
    files.save(replace(record, current=replace(record.current, suite=EXACT)))
    files.save_start(EngineStart("start", record.current.release, 0))
    files.save_gate_state(GateState("start", Phase.SERVING))
    return files


def test_a_trial_reports_what_would_close_the_gate_and_leaves_it_open(files, tmp_path, monkeypatch):
    with serving(tmp_path / "engine") as engine:
        monkeypatch.setattr(paths, "engine_port", lambda slot: engine.port)
        assert trial.run.function(TrialOrder("llm-1", EXACT, stall_timeout=60)) == ()
        engine.set_faults("miscount")
        (failure,) = trial.run.function(TrialOrder("llm-1", EXACT))
        assert failure.startswith("exact: 23 x 17")
        engine.set_faults("stall")
        (failure,) = trial.run.function(TrialOrder("llm-1", replace(EXACT, choices=()), stall_timeout=0.05))
        assert failure.startswith("stall_timeout")
    assert files.phase()[0] is Phase.SERVING


def test_the_gate_is_closed_only_while_the_replica_is_set_aside(files):
    with files.set_aside():
        assert files.phase()[0] is Phase.PROBING
    assert files.phase()[0] is Phase.SERVING
