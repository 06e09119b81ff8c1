"""Tests how a vLLM engine's health-check sidecar (the gate) compares its logprobs with a trusted recording.

That recording is the reference. The gate is real, and the tests cover starts both during a deploy and with no deploy
connected to the host.
"""

import threading
from dataclasses import replace

import pytest

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.gate.reference import ReferenceSupplier
from gaudi_fleet.agent.host import references
from gaudi_fleet.agent.host.replica_files import ReplicaFiles
from gaudi_fleet.agent.model.probes import Mode, Result, Verdict
from gaudi_fleet.agent.model.reference import OFFERING, ReleaseReference, ReleaseReferenceHead
from gaudi_fleet.agent.model.replica import Assignment, Phase, Replica
from gaudi_fleet.agent.probes.builtin import drift
from gaudi_fleet.agent.probes.failures import MinorFailure, ProbeFailure
from gaudi_fleet.agent.probes.http import Transport
from gaudi_fleet.agent.rpc import lock
from support.standin import GEMMA, suite_with, until

from .test_scope import TIMERS, hosting  # noqa: F401

SMALL = replace(GEMMA, subject=replace(GEMMA.subject, context=512))
SUITE = suite_with(SMALL.subject, {"drift": "block"})
NEW = Replica("llm-1", "llm", 0, Assignment("r1", "image", "main", (0,), SUITE), None, 60, 60, TIMERS)


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    for name in ("STATE", "REFERENCES", "RUN", "LOCK"):
        monkeypatch.setattr(paths, name, tmp_path / name)


@pytest.fixture
def host(hosting):  # noqa: F811
    host = hosting(SMALL)
    host.reference = replace(drift.record(Transport(host.engine.url), SMALL.subject), source="a sibling")
    return host


def put(expectation):
    references.put.function("llm", "r1", expectation, ())


def verdict(host):
    with host.start(SUITE) as files:
        return files.phase()


def test_a_restart_with_no_controller_is_compared_and_says_how_to_accept_a_change(host):
    put(ReleaseReference(1, reference=host.reference))
    assert verdict(host)[0] is Phase.SERVING
    host.engine.set_faults("drift")
    phase, detail = verdict(host)
    assert (phase, "`--data accept-drift=llm`" in detail) == (Phase.FAILED, True)


def test_a_first_start_waits_for_the_controllers_choice_and_is_held_to_it(host, monkeypatch):
    def controller():
        until(lambda: ReplicaFiles("llm-1").phase() == (Phase.PROBING, OFFERING), 120)
        put(ReleaseReference(2, reference=host.reference))

    put(ReleaseReference(1, "it is the first"))
    host.engine.set_faults("drift")
    assert verdict(host)[0] is Phase.SERVING  # With no controller, it has nothing to wait for.
    monkeypatch.setattr(lock, "holder", lambda: "a controller")
    threading.Thread(target=controller, daemon=True).start()
    phase, detail = verdict(host)
    assert (phase, "the tokens of a sibling" in detail) == (Phase.FAILED, True)
    assert references.offer_of("llm-1").passages != host.reference.passages


def test_an_engine_that_another_probe_refuses_offers_nothing(host):
    put(ReleaseReference(1, "it is the first"))
    comparison = ReferenceSupplier(NEW, print)
    comparison.note(Result("exact", Mode.BLOCK, Verdict.FAIL, "391", "381", 0))
    comparison.baseline().offer(host.reference)
    assert references.offer_of("llm-1") is None


def test_a_lost_reference_keeps_out_a_new_release_but_not_one_that_was_admitted():
    def damage(replica):
        return type(ReferenceSupplier(replica, print).baseline().damage)

    swapped, admitted = replace(NEW, previous=NEW.current), replace(NEW, current=replace(NEW.current, since=1))
    assert (damage(swapped), damage(admitted)) == (ProbeFailure, type(None))
    put(ReleaseReference(1, "it is the first"))
    assert references.survey() == {"llm/r1": ReleaseReferenceHead(1, "it is the first")}
    references.files()[0].write_text("{")
    assert (damage(swapped), damage(admitted), references.survey()) == (ProbeFailure, MinorFailure, {})


def test_only_the_references_that_replicas_need_are_kept():
    for release, keep in (("r1", ()), ("r2", ("r1",)), ("r3", ("r2",))):
        references.put.function("llm", release, ReleaseReference(1, "new"), keep)
    assert references.survey().keys() == {"llm/r2", "llm/r3"}
