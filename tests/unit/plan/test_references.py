"""Tests which trusted recording of logprobs (reference) a new engine is compared with, and which hosts are sent it."""

from dataclasses import replace
from pathlib import Path

import pytest

from gaudi_fleet.agent.model.probes import Choice, EngineFeatures, Mode, Suite
from gaudi_fleet.agent.model.reference import ReleaseReferenceHead
from gaudi_fleet.agent.model.replica import Phase
from gaudi_fleet.plan import planner
from gaudi_fleet.plan.model import Consent
from gaudi_fleet.plan.references import (
    ACCEPTED,
    NO_REFERENCE,
    FileReference,
    LiveReference,
    StoredReference,
    plan_references,
    supports_prompt_logprobs,
    with_notes,
)
from gaudi_fleet.spec.model import Canary, PinnedReference
from support.simulated import World, fleet_of, launch, service

ON, OFF = (Suite(EngineFeatures("org/model"), (Choice("drift", mode),)) for mode in (Mode.BLOCK, Mode.OFF))
FIXES = ("prompt-logprobs", "rope-cpu-cache")
FILE = PinnedReference(Path("gpu.json"), "digest")


def fleet(version="v0.26.0", replicas=2, fixes=FIXES, model="org/model", probes=ON, **keys):
    engine = launch(8, model=model, fixes=fixes, versioned_fixes=("rope-cpu-cache",))
    return fleet_of(service("llm", replicas, version=version, launch=engine, probes=probes, **keys))


class Fleet:
    """Three hosts and a balancer, whose references are written as a run would leave them."""

    def __init__(self):
        self.world, self.heads = World.of(3), {}

    def observe(self):
        observed = self.world.observe()
        surveys = {host: replace(each, references=self.heads.get(host, {})) for host, each in observed.surveys.items()}
        return replace(observed, surveys=surveys)

    def plan(self, wanted, accept=False, rebooting=(), deploying=True):
        plan = self.world.plan(wanted)
        planned = plan_references(self.observe(), plan, ["llm"] * accept, rebooting, deploying)
        self.notes = with_notes(plan, self.observe(), planned).services[0].notes
        return planned.get("llm")

    def send(self, planned):
        head = replace(planned.head, serial=planned.head.serial + 1, excuse="") if planned.head.excuse else planned.head
        for host in planned.hosts:
            self.heads.setdefault(host, {})[f"llm/{planned.target.release.id}"] = head

    def deploy(self, wanted, **options):
        if planned := self.plan(wanted, **options):
            self.send(planned)
        self.world.deploy(wanted)
        return planned


@pytest.fixture
def hosts():
    hosts = Fleet()
    hosts.first = hosts.deploy(fleet())
    return hosts


def test_a_first_deploy_records_and_a_second_has_nothing_to_send(hosts):
    assert (hosts.first.source, hosts.first.head.excuse) == (None, NO_REFERENCE)
    assert (set(hosts.first.hosts), hosts.notes) == ({"lb", "g1", "g2"}, ())
    assert hosts.plan(fleet()) is None


def test_an_upgrade_inherits_the_reference_although_its_image_needs_fewer_fixes(hosts):
    planned = hosts.plan(fleet("v0.30.0", fixes=FIXES[:1]))
    assert (planned.source.release, planned.head.excuse) == (hosts.first.target.release.id, "")
    assert hosts.first.target.release.id in planned.keep
    assert "the drift probe compares its numbers with those of v0.26.0" in hosts.notes


@pytest.mark.parametrize("change", [{"fixes": FIXES[:1]}, {"fixes": (*FIXES, "new"), "version": "v0.30.0"}])
def test_other_fixes_only_report(hosts, change):
    planned = hosts.plan(fleet(**change))
    assert (type(planned.source), planned.head.excuse) == (StoredReference, "the set of fixes has changed")


def test_other_weights_only_report_and_another_model_is_not_compared(hosts):
    hosts.world.releases = {id: replace(each, commit="d" * 40) for id, each in hosts.world.releases.items()}
    assert hosts.plan(fleet("v0.30.0")).head.excuse == "the weights have changed"
    assert hosts.plan(fleet(model="org/other")).source is None


def test_accept_drift_excuses_a_start_and_does_nothing_without_one(hosts):
    assert Consent.parse(["accept-drift=a,b"]).accept_drift == {"a", "b"}
    assert hosts.plan(fleet("v0.30.0"), accept=True).head.excuse == ACCEPTED
    assert hosts.plan(fleet(), accept=True) is None
    assert hosts.plan(fleet(), accept=True, rebooting=["g1"]).head == ReleaseReferenceHead(3, ACCEPTED)
    hosts.world.set_phase("llm-1", Phase.FAILED)
    assert hosts.plan(fleet()) is None
    assert set(hosts.plan(fleet(), accept=True).hosts) == {"lb", "g1", "g2"}


def test_what_a_refused_rollout_left_behind_excuses_nothing(hosts):
    hosts.send(hosts.plan(fleet("v0.30.0"), accept=True))
    again = hosts.plan(fleet("v0.30.0"))
    assert (again.source.release, again.head) == (hosts.first.target.release.id, ReleaseReferenceHead(3))


def test_a_new_host_gets_the_reference_from_the_state_host_when_every_replicas_host_is_lost(hosts):
    hosts.world.down = {"g1", "g2"}
    hosts.world.hold("g1")
    hosts.world.hold("g2")
    hosts.world.ledger = replace(hosts.world.ledger, placed=tuple(map(admitted, hosts.world.ledger.placed)))
    planned = hosts.plan(fleet(), deploying=False)
    assert (planned.source.hosts, planned.hosts, planned.head) == (("lb",), ("g3",), ReleaseReferenceHead(2))


def admitted(placed):
    return replace(placed, replica=replace(placed.replica, current=replace(placed.replica.current, since=1)))


def test_a_lost_or_outdated_copy_is_written_again(hosts):
    (key,) = hosts.heads["g1"]
    hosts.heads |= {"g1": {}, "lb": {key: ReleaseReferenceHead(1, NO_REFERENCE)}}
    planned = hosts.plan(fleet())
    assert (planned.source.hosts, set(planned.hosts)) == (("g2",), {"lb", "g1"})


def test_a_fleet_with_no_reference_records_one_from_a_serving_replica(hosts):
    hosts.heads.clear()
    hosts.world.set_phase("llm-1", Phase.FAILED)
    for wanted in (fleet(), fleet("v0.30.0")):
        planned = hosts.plan(wanted)
        assert (type(planned.source), planned.source.existing.replica.name, planned.head.excuse) == (
            LiveReference,
            "llm-2",
            "",
        )


def test_a_serving_replica_that_lacks_the_fix_is_never_asked():
    hosts = Fleet()
    hosts.deploy(fleet(fixes=(), probes=OFF))
    assert hosts.plan(fleet(fixes=())) is None
    assert hosts.plan(fleet("v0.30.0", fixes=())).source is None
    assert "the drift probe has nothing to compare this release with" in hosts.notes


@pytest.mark.parametrize(("passed", "asked"), [("logprobs", False), ("drift", True)])
def test_without_the_fix_only_a_replica_that_has_survived_a_whole_chunk_may_be_asked(passed, asked):
    hosts = Fleet()
    hosts.deploy(fleet(fixes=()))
    existing = hosts.observe().by_service["llm"][0]
    existing = replace(existing, status=replace(existing.status, passed=(passed,)))
    assert supports_prompt_logprobs(hosts.observe(), existing) is asked


def test_turning_the_probe_off_is_noted_and_turning_it_on_again_trusts_no_old_reference(hosts):
    hosts.send(hosts.plan(fleet("v0.30.0")))
    assert hosts.deploy(fleet("v0.30.0", probes=OFF)) is None
    assert any("is off for this release" in note for note in hosts.notes)
    assert type(hosts.plan(fleet("v0.30.0")).source) is LiveReference


def test_going_back_uses_the_old_releases_own_reference(hosts):
    hosts.deploy(fleet("v0.30.0"), accept=True)
    hosts.heads["g1"].clear()
    observed, wanted = hosts.observe(), fleet("v0.30.0")
    target = replace(hosts.first.target, rollback=True)
    rollback = plan_references(observed, planner.plan(wanted, observed, {"llm": target}, Consent()), (), (), False)
    for planned in (rollback["llm"], hosts.plan(fleet())):
        assert (planned.source.release, planned.head) == (target.release.id, ReleaseReferenceHead(2))
        assert "g1" in planned.hosts


def test_a_file_is_tried_on_a_serving_replica_is_sent_once_and_binds_through_new_fixes(hosts):
    planned = hosts.deploy(fleet(reference=FILE))
    assert (planned.source.trial.replica.name, planned.head) == ("llm-1", ReleaseReferenceHead(3, "", "digest"))
    assert hosts.plan(fleet(reference=FILE)) is None
    assert hosts.plan(fleet(reference=replace(FILE, digest="other")), deploying=False) is None
    planned = hosts.plan(fleet(reference=FILE, fixes=FIXES[:1]))
    assert (planned.source, planned.head.excuse) == (FileReference(FILE.path, None), "")
    assert hosts.deploy(fleet("v0.30.0", reference=FILE), accept=True).head.excuse == ACCEPTED
    assert hosts.plan(fleet("v0.30.0", reference=FILE)) is None


def test_a_canary_that_was_never_promoted_is_no_yardstick_for_the_next_release(hosts):
    manual = Canary(bake=0, pauses=True)
    hosts.deploy(fleet(fixes=("prompt-logprobs", "an-experiment"), canary=manual))
    planned = hosts.plan(fleet("v0.30.0", canary=manual))
    assert (planned.source.release, planned.head.excuse) == (hosts.first.target.release.id, "")
