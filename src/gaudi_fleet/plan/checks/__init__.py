"""Host checks. Each reads a survey and yields what is wrong, with the next step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.agent.model.swap import StepKind
from gaudi_fleet.errors import Problem
from gaudi_fleet.plan import weights
from gaudi_fleet.plan.checks import (
    card_count,
    card_state,
    disk,
    driver_change,
    image,
    iommu,
    ports,
    runtime,
    shared_store,
    uncabled_port,
    verbs,
)
from gaudi_fleet.plan.model import Plan, ReplicaStep, Target
from gaudi_fleet.plan.observed import Observed
from gaudi_fleet.spec.model import Fleet

GAUDI_CHECKS = (card_count.check, card_state.check, runtime.check, ports.check_replicas, driver_change.check)
# These faults keep new engines off a host. What already runs there can still be restarted, rolled back and removed.
START_CHECKS = (iommu.check, verbs.check)


def check_hosts(observed: Observed) -> dict[str, list[Problem]]:
    """The Gaudi hosts that can take nothing."""
    found = {
        host: [Problem(host, *fault) for fault in _host_faults(observed.surveys[host])]
        for host in observed.topology.gaudi
        if host in observed.surveys and host not in observed.held_hosts
    }
    return {host: problems for host, problems in found.items() if problems}


def check_provisioned(survey: Survey, host: str, plan: Plan) -> list[tuple[str, str]]:
    """For a host that the plan took for what it was about to become."""
    planned = {module for step in plan.steps if step.host == host and step.new for module in step.new.current.modules}
    faults = _host_faults(survey, starts=bool(_new_engines(plan, host)))
    if not faults and (absent := sorted(planned - {card.module for card in survey.cards.cards})):
        faults.append((f"the plan counted on a card in module {absent[0]}, and there is none", "deploy again"))
    return faults


def check_staging(fleet: Fleet, observed: Observed, plan: Plan) -> dict[str, list[Problem]]:
    """The hosts that cannot take what is planned for them. An image that a host has not read yet is judged later."""
    found: dict[str, list[Problem]] = {}
    for host, targets in plan.targets.items():
        survey = observed.surveys[host]
        faults = check_storage(fleet, survey, targets, plan.steps_on(host))
        if starting := _new_engines(plan, host):
            faults += [fault for check in START_CHECKS for fault in check(survey)]
            faults += uncabled_port.check(survey) if uncabled_port.affects(starting) else ()
        for target in targets:
            if contents := survey.images.get(target.release.image):
                faults += image.check(target, contents, survey.cards.driver)
        if faults:
            found[host] = [Problem(host, *fault) for fault in faults]
    return found


def check_storage(
    fleet: Fleet, survey: Survey, targets: Sequence[Target], steps: Sequence[ReplicaStep]
) -> list[tuple[str, str]]:
    """Return why a host has nowhere to put the weights and graphs of these steps."""
    downloads = any(weights.must_fetch(survey, target) for target in targets)
    faults = list(shared_store.check(survey, fleet.weights)) if downloads else []
    return faults or list(disk.check(survey, targets, fleet.weights.path, steps))


def notes(fleet: Fleet, observed: Observed, plan: Plan) -> Iterator[str]:
    """Yield what is wrong on the hosts that go on with this plan, and is no reason to stop them."""
    hosts: dict[tuple[str, str], list[str]] = {}
    for host in (host for host in observed.changeable if host not in plan.failed_hosts):
        survey = observed.surveys[host]
        faults = [fault for check in START_CHECKS for fault in check(survey)]
        if targets := plan.targets.get(host):
            faults += disk.check_graph_limits(survey, targets, fleet.weights.path, plan.steps_on(host))
        for fault in faults:
            hosts.setdefault(fault, []).append(host)
    for (what, next_step), names in hosts.items():
        yield f"{', '.join(names)}: {what}; {next_step}"


def _host_faults(survey: Survey, starts: bool = False) -> list[tuple[str, str]]:
    """Return why a host can take nothing. An empty host is of use only for new engines, which then go elsewhere."""
    checks = (*GAUDI_CHECKS, *(START_CHECKS if starts or not survey.replicas else ()))
    return [fault for check in checks for fault in check(survey)]


def _new_engines(plan: Plan, host: str) -> list[Target]:
    """Return the targets of which this host gets a new replica or a new release. A rollback is neither."""
    services = {step.service for step in plan.steps_on(host) if step.new and step.kind is not StepKind.RESUME}
    return [target for target in plan.targets.get(host, ()) if target.service.name in services and not target.rollback]
