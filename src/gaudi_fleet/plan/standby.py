"""Chooses a service's standby hosts, which get its image, weights and launch files in advance but run no replica."""

from __future__ import annotations

from dataclasses import replace

from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.agent.model.swap import StepKind
from gaudi_fleet.agent.text import count
from gaudi_fleet.plan import preflight
from gaudi_fleet.plan.checks.image import must_be_read
from gaudi_fleet.plan.model import Plan, ServicePlan, Target
from gaudi_fleet.plan.observed import Observed
from gaudi_fleet.plan.placement import HostCapacity
from gaudi_fleet.plan.weights import must_fetch
from gaudi_fleet.spec.model import Fleet


def with_standby(fleet: Fleet, observed: Observed, plan: Plan) -> Plan:
    """Add to each service the standby hosts on which it must be staged. A host that fails the checks is skipped."""
    if not any(service.standby for service in fleet.services.values()):
        return plan
    unfit = {*observed.unreachable, *observed.held_hosts, *preflight.check_hosts(fleet, observed), *plan.failed_hosts}
    while True:
        capacities = {host: _after(plan, observed, host) for host in observed.topology.gaudi if host not in unfit}
        chosen = replace(plan, services=tuple(_choose(each, observed, capacities) for each in plan.services))
        if not (faulty := preflight.check_staging(fleet, observed, chosen).keys() - unfit):
            return chosen
        unfit |= faulty


def is_staged(survey: Survey, target: Target) -> bool:
    """Whether a host could start a replica of the target at once."""
    return target.release.id in survey.releases and not (
        must_be_read(target, survey.images) or must_fetch(survey, target)
    )


def _choose(service: ServicePlan, observed: Observed, capacities: dict[str, HostCapacity]) -> ServicePlan:
    """Prefer hosts with spare cards, and then those that have the least to download, which keeps the choice stable."""
    target = service.target
    if target is None or target.rollback or not target.service.standby:
        return service
    leaving = {step.key for step in service.steps if step.kind is StepKind.REMOVE}
    occupied = {each.host for each in observed.by_service.get(service.name, ()) if each.key not in leaving}
    occupied |= {step.host for step in service.steps if step.new}
    full = {host for host, capacity in capacities.items() if not capacity.find(target.release.cards)}

    def rank(host: str) -> tuple[bool, ...]:
        survey = observed.surveys[host]
        return host in full, not is_staged(survey, target), must_fetch(survey, target)

    chosen = sorted((host for host in target.hosts if host in capacities and host not in occupied), key=rank)
    chosen, notes = chosen[: target.service.standby], []
    if len(chosen) < target.service.standby:
        notes.append(f"standby: {count(len(chosen), 'host')} of {target.service.standby}, since no other can be used")
    if crowded := [host for host in chosen if host in full]:
        notes.append(f"standby: there are no spare cards for a replica on {', '.join(crowded)}")
    lacking = (host for host in chosen if not is_staged(observed.surveys[host], target))
    return replace(service, standby=tuple(filter(observed.topology.in_limit, lacking)), notes=(*service.notes, *notes))


def _after(plan: Plan, observed: Observed, host: str) -> HostCapacity:
    """Return a host's free cards once the plan's steps are done."""
    capacity, steps = HostCapacity(host, observed.surveys[host]), plan.steps_on(host)
    for step in steps:
        capacity.release(step.old.current.modules if step.old else (), step.name)
    for module in (module for step in steps if step.new for module in step.new.current.modules):
        capacity.free.pop(module, None)
    return capacity
