"""Fetches or records the reference logprobs for the drift probe, and copies them to the hosts.

The drift probe compares an engine's logprobs with that reference. When a release needs its own reference, its first
replicas each offer a recording, and the first offer is taken.
"""

from __future__ import annotations

import contextlib
from dataclasses import replace

from gaudi_fleet.agent.host import references
from gaudi_fleet.agent.model.job import JobState
from gaudi_fleet.agent.model.probes import Suite
from gaudi_fleet.agent.model.reference import OFFERING, Reference, ReleaseReference
from gaudi_fleet.agent.model.replica import Phase, Replica
from gaudi_fleet.agent.probes.builtin import drift
from gaudi_fleet.agent.queries import probe
from gaudi_fleet.errors import FleetError, Problem
from gaudi_fleet.plan.model import ReplicaStep
from gaudi_fleet.plan.observed import ObservedReplica, ReplicaKey
from gaudi_fleet.plan.references import NO_REFERENCE, FileReference, LiveReference, ReferencePlan, StoredReference
from gaudi_fleet.run.display import ProgressCallback
from gaudi_fleet.run.state import Run
from gaudi_fleet.spec import reference_file
from gaudi_fleet.spec.validation import InvalidValue


def distribute(run: Run, planned: ReferencePlan) -> None:
    """Fetch or record a service's reference, and send it to the hosts that lack it."""
    name, excuse = planned.target.service.name, planned.head.excuse
    try:
        reference = _obtain(run, planned)
    except FleetError as error:
        if not excuse and (isinstance(planned.source, FileReference) or _starting_hosts(run, name)):
            raise
        run.warn(f"{name} has no reference for the drift probe: {error.problems[0].what}")
        reference, excuse = None, excuse or NO_REFERENCE
        if isinstance(planned.source, StoredReference) and not planned.head.excuse:
            return  # Other hosts have it, and a later deploy finds it there.
    _send(run, planned, ReleaseReference(planned.head.serial, excuse, planned.head.pinned, reference))
    if excuse:
        run.awaiting_offers[name] = planned


def answering_offers(run: Run, step: ReplicaStep, watch: ProgressCallback) -> ProgressCallback:
    """Wrap a step's progress callback, so that the first recording a gate offers becomes the release's reference."""

    def watching(job: JobState) -> None:
        planned = run.awaiting_offers.get(step.service)
        if job.detail == OFFERING and planned and step.new and job.phase == Phase.PROBING.value:
            _accept_offer(run, planned, step.host, step.new)
        watch(job)

    return watching


def report(run: Run, step: ReplicaStep) -> None:
    """Print the drift from the previous release, if this step's replica measured it while recording a new reference."""
    if step.new and (key := ReplicaKey(step.host, step.new.name)) in run.reporters:
        with contextlib.suppress(FleetError):  # The receipt has it too.
            run.display.say(f"{key}  drift: {run.hosts[key.host].call(references.verdict_of, key.name)}")


def _accept_offer(run: Run, planned: ReferencePlan, host: str, replica: Replica) -> None:
    offered = run.hosts[host].call(references.offer_of, replica.name)
    # Another replica's offer may have been accepted during that call.
    if offered and run.awaiting_offers.pop(replica.service, None):
        if planned.source:
            run.reporters.add(ReplicaKey(host, replica.name))
        _send(
            run,
            planned,
            ReleaseReference(planned.head.serial + 1, "", planned.head.pinned, _of(offered, host, replica)),
        )


def _obtain(run: Run, planned: ReferencePlan) -> Reference | None:
    match planned.source:
        case StoredReference() as stored:
            return _fetch(run, planned.target.service.name, stored)
        case LiveReference(existing):
            return _record(run, planned, existing)
        case FileReference() as pinned:
            return _read_and_try(run, planned, pinned)
    return None


def _fetch(run: Run, service: str, stored: StoredReference) -> Reference | None:
    error = FleetError(Problem("", "it has gone"))
    for host in stored.hosts:
        try:
            if expectation := run.hosts[host].call(references.read, stored.service, stored.release):
                return expectation.reference
        except FleetError as failure:
            error = failure
    raise _no_reference(service, stored.hosts[-1], error)


def _record(run: Run, planned: ReferencePlan, existing: ObservedReplica) -> Reference:
    replica, target = existing.replica, planned.target
    # The long passage must cross a chunk of the new release, and fit the context of the old one.
    subject = replace(replica.current.suite.subject, chunk=target.assignment.suite.subject.chunk)
    run.display.say(f"{existing.key}  recording a reference for the drift probe")
    try:
        with run.hosts.second_link(existing.host) as link:
            found = link.within(replica.start_timeout).call(probe.record, replica.slot, subject)
    except FleetError as error:
        raise _no_reference(target.service.name, str(existing.key), error) from None
    if not drift.is_steady(found):  # Refusing it would stop every rollout of a model that is merely noisy.
        run.warn(
            f"{existing.key} disagrees with itself ({drift.summary(found)}), so its reference will catch little; "
            f"its prefill and decode logprobs differ; deploy any fix with `--data accept-drift={target.service.name}`"
        )
    return _of(found, existing.host, replica)


def _read_and_try(run: Run, planned: ReferencePlan, pinned: FileReference) -> Reference:
    """Read the operator's reference file, and test a replica that already serves this release against it.

    A replica that disagrees with the file would fail its probes at its next restart, and stay out of traffic.
    """
    service = planned.target.service
    try:
        reference = reference_file.read(pinned.path, service.probes.subject.model)
    except InvalidValue as wrong:
        raise FleetError(Problem(service.where, *wrong.args)) from None
    if existing := pinned.trial:
        run.display.say(f"{existing.key}  comparing it with {reference.source}")
        suite = Suite(service.probes.subject, tuple(each for each in service.probes.choices if each.name == "drift"))
        with run.hosts.second_link(existing.host) as link:
            call = link.within(existing.replica.start_timeout).call
            (result,) = call(probe.run, existing.replica.slot, suite, False, reference)
        if result.blocks:
            next_step = "nothing was changed; name another file in `probes.drift.reference`, or none"
            raise FleetError(Problem(str(existing.key), f"FAILED {result}", next_step))
    return reference


def _send(run: Run, planned: ReferencePlan, expectation: ReleaseReference) -> None:
    """Write the reference to its hosts. A host that misses it must not start the release, which would go unchecked."""
    name, release = planned.target.service.name, planned.target.release.id
    hosts = [host for host in planned.hosts if host not in run.failed]
    _, errors = run.hosts.each(
        hosts, lambda host: run.hosts[host].call(references.put, name, release, expectation, planned.keep)
    )
    for host, error in errors.items():
        if host in _starting_hosts(run, name):
            run.fail(error.problems, host)
        else:
            run.warn(f"{host} has not got the drift reference of {name}: {error.problems[0].what}")


def _starting_hosts(run: Run, service: str) -> set[str]:
    """The hosts on which this run starts a replica of the service that is new to them."""
    steps = run.proposal.plan.steps
    return {step.host for step in steps if step.service == service and step.new and not step.new.current.since}


def _of(reference: Reference, host: str, replica: Replica) -> Reference:
    return replace(reference, source=f"{replica.current.label} on {host} {replica.name}")


def _no_reference(service: str, where: str, error: FleetError) -> FleetError:
    what = f"gave no reference for the drift probe: {error.problems[0].what}"
    return FleetError(Problem(where, what, f"deploy again, or go on without one: `--data accept-drift={service}`"))
