"""Chooses the reference logprobs that the drift probe checks each release against, and the hosts that need a copy.

The drift probe compares an engine's logprobs with those that a trusted engine recorded. A release (an image, weights
and settings) normally inherits the previous release's reference, so that small differences cannot add up over many
releases. One with an "excuse", a reason to differ such as new weights, records its own. The hosts that keep the
deployment record keep a copy too, in case a replica's host is lost.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gaudi_fleet.agent.model.reference import ReleaseReferenceHead, key_of
from gaudi_fleet.agent.model.replica import Release
from gaudi_fleet.plan.model import Plan, ServicePlan, Target
from gaudi_fleet.plan.observed import Observed, ObservedReplica

ACCEPTED = "the operator has accepted it"
NO_REFERENCE = "there is no earlier reference"


@dataclass(frozen=True)
class StoredReference:
    """A reference that these hosts have for a release."""

    service: str  # before a rename, its old name
    release: str
    hosts: tuple[str, ...]
    head: ReleaseReferenceHead


@dataclass(frozen=True)
class LiveReference:
    """A reference that is to be recorded from a replica while it serves."""

    existing: ObservedReplica


@dataclass(frozen=True)
class FileReference:
    """The reference in the operator's file. If the release already serves, one replica must first agree with it."""

    path: Path
    trial: ObservedReplica | None


@dataclass(frozen=True)
class ReferencePlan:
    """Where the reference for a service's target release comes from, and which hosts must be sent it."""

    target: Target
    source: StoredReference | LiveReference | FileReference | None
    head: ReleaseReferenceHead
    note: str = ""  # for the plan
    hosts: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()  # the service's other releases whose references are still needed


def plan_references(
    observed: Observed, plan: Plan, accepted: Collection[str], rebooting: Collection[str], deploying: bool
) -> dict[str, ReferencePlan]:
    """Return the plan of each service for which some host needs a reference.

    `accepted` names the services of `--data accept-drift`, and `rebooting` the hosts that get a new driver. A reference
    file that the fleet file names is used only in a run that is `deploying` the fleet file.
    """
    usable, found = set(plan.usable_hosts(observed)), {}
    for service in plan.services:
        target, replicas = service.target, observed.by_service.get(service.name, [])
        if target is None or not target.assignment.suite.running("drift"):
            continue
        starting = {step.host for step in service.steps if step.new}
        running = {each.host for each in replicas if each.replica.current.release == target.release.id}
        starts = bool(starting or running.intersection(rebooting))
        chosen = _choose(observed, target, replicas, starts, starts and service.name in accepted, deploying)
        if chosen is None or not (starting or running):
            continue
        key, wanted = key_of(service.name, target.release.id), (starting | running) & usable
        hosts = tuple(
            host
            for host, survey in observed.surveys.items()
            if (host in wanted or host in observed.topology.state_hosts) and survey.references.get(key) != chosen.head
        )
        if hosts:
            keep = {each.release for old in replicas for each in (old.replica.current, old.replica.previous) if each}
            found[service.name] = replace(chosen, hosts=hosts, keep=tuple(sorted(keep)))
    return found


def with_notes(plan: Plan, observed: Observed, references: Mapping[str, ReferencePlan]) -> Plan:
    """Say under each service what its new release is compared with."""

    def notes(service: ServicePlan) -> Iterator[str]:
        if (planned := references.get(service.name)) and planned.note:
            yield planned.note
        had_it = any(each.replica.current.suite.running("drift") for each in observed.by_service.get(service.name, ()))
        if had_it and service.changes and service.target and not service.target.assignment.suite.running("drift"):
            yield "the drift probe is off for this release, so its numbers are compared with nothing"

    return replace(plan, services=tuple(replace(each, notes=(*each.notes, *notes(each))) for each in plan.services))


def excuse_for(old: Release, target: Target) -> str:
    """Return why a release is expected to give different logprobs from an older one, or "" if it is not."""
    new = target.release
    if (old.model, old.commit or old.folder) != (new.model, new.commit or new.folder):
        return "the weights have changed"
    # A newer image needs fewer fixes because it has the repairs built in, which must not change its numbers.
    built_in = target.service.launch.versioned_fixes if old.image != new.image else ()
    return "the set of fixes has changed" if {*old.fixes}.symmetric_difference(new.fixes).difference(built_in) else ""


def supports_prompt_logprobs(observed: Observed, existing: ObservedReplica) -> bool:
    """Whether a replica can be asked for prompt_logprobs without crashing.

    It can if it has the `prompt-logprobs` fix, or has passed the drift probe, which asks for a whole chunk of them. The
    few tokens of the `logprobs` probe prove too little, since an unfixed engine projects a chunk all at once. An engine
    with `--kv-sharing-fast-prefill` is never asked.
    """
    release = observed.releases.get(existing.replica.current.release)
    if release is None or "--kv-sharing-fast-prefill" in release.args:
        return False
    return "prompt-logprobs" in release.fixes or "drift" in existing.status.passed


def _choose(
    observed: Observed,
    target: Target,
    replicas: Sequence[ObservedReplica],
    starts: bool,
    accepted: bool,
    deploying: bool,
) -> ReferencePlan | None:
    """Choose the source of a release's reference: the operator's file, the release's own, or its predecessor's."""
    id, file = target.release.id, target.service.reference if deploying else None
    own, current = _stored(observed, target, id), [each for each in replicas if each.replica.current.release == id]
    witness = _witness(observed, current)
    head = ReleaseReferenceHead(own.head.serial + 1, "", own.head.pinned) if own else ReleaseReferenceHead(1)
    head = replace(head, excuse=ACCEPTED if accepted else "")
    if not _still_holds(target, replicas):
        own = None

    if file and not (own and own.head.pinned == file.digest):
        source = FileReference(file.path, None if accepted else witness)
        return ReferencePlan(target, source, replace(head, pinned=file.digest), _note(file.path.name, head.excuse))
    if own and not own.head.excuse:
        note = _note("its own reference", ACCEPTED) if accepted else ""
        return ReferencePlan(target, own, head if accepted else own.head, note)
    if witness and not accepted:
        note = f"a reference for the drift probe is recorded from {witness.replica.name}, while it serves"
        return ReferencePlan(target, LiveReference(witness), head, note)
    return _inherited(observed, target, replicas, head) if starts else None


def _inherited(
    observed: Observed, target: Target, replicas: Sequence[ObservedReplica], head: ReleaseReferenceHead
) -> ReferencePlan:
    """Take a new release's reference from the newest release that it replaces. A rollback inherits none.

    A canary that was never promoted comes last, since its logprobs are not those of the service.
    """
    outdated = [each for each in replicas if each.replica.current.release != target.release.id and not target.rollback]
    for existing in sorted(outdated, key=lambda each: (bool(each.replica.current.canary), -each.replica.current.since)):
        current = existing.replica.current
        old, stored = observed.releases.get(current.release), _stored(observed, target, current.release)
        if not current.since or (old and old.model != target.release.model):
            continue
        usable = stored and not stored.head.excuse and current.suite.running("drift")
        witness = _witness(observed, [each for each in outdated if each.replica.current.release == current.release])
        if source := stored if usable else LiveReference(witness) if witness else None:
            excuse = head.excuse or (excuse_for(old, target) if old else "")
            name = f"those of {current.label}" + ("" if usable else ", recorded while it serves")
            return ReferencePlan(target, source, replace(head, excuse=excuse), _note(name, excuse))
    note = "the drift probe has nothing to compare this release with" if outdated else ""
    return ReferencePlan(target, None, replace(head, excuse=NO_REFERENCE), note)


def _still_holds(target: Target, replicas: Sequence[ObservedReplica]) -> bool:
    """Whether the target's stored reference is one against which it has passed its probes.

    Otherwise it is left over, from a rollout that was refused or from before the probe was turned off.
    """
    assignments = [each for existing in replicas for each in (existing.replica.current, existing.replica.previous)]
    admitted = [each for each in assignments if each and each.release == target.release.id and each.since]
    return target.rollback or any(each.suite.running("drift") for each in admitted)


def _stored(observed: Observed, target: Target, release: str) -> StoredReference | None:
    """Return the newest expectation that any host has for a release of the target's service, by any of its names."""
    name = target.service.name
    for service in dict.fromkeys((name, *(each.replica.service for each in observed.by_service.get(name, ())))):
        key = key_of(service, release)
        heads = {host: survey.references[key] for host, survey in observed.surveys.items() if key in survey.references}
        if newest := max(heads.values(), key=lambda head: (head.serial, not head.excuse, head.pinned), default=None):
            return StoredReference(service, release, tuple(host for host in heads if heads[host] == newest), newest)
    return None


def _witness(observed: Observed, replicas: Sequence[ObservedReplica]) -> ObservedReplica | None:
    """Return the first replica with an open gate from which a reference can be recorded without crashing it."""
    return next((each for each in replicas if each.gate_open and supports_prompt_logprobs(observed, each)), None)


def _note(reference: str, excuse: str) -> str:
    compared = f"the drift probe compares its numbers with {reference}"
    return f"{compared}, and only reports, since {excuse}" if excuse else compared
