"""Runs the host checks for a deploy, and sorts their faults into problems, which stop a host, and notes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from gaudi_fleet.errors import Problem
from gaudi_fleet.plan.checks import CHECKS, disk, shared_store
from gaudi_fleet.plan.checks.check import Fault, Group, HostFacts, When
from gaudi_fleet.plan.model import Plan
from gaudi_fleet.plan.observed import Observed
from gaudi_fleet.spec.model import Fleet

IN_A_DEPLOY = (When.BEFORE_PLAN, When.BEFORE_NEW_ENGINE, When.BEFORE_STAGING)


def check_hosts(fleet: Fleet, observed: Observed) -> dict[str, list[Problem]]:
    """Return the Gaudi hosts that the plan must leave out, each with its problems."""
    hosts = (host for host in observed.topology.gaudi if host in observed.surveys and host not in observed.held_hosts)
    return {host: problems for host in hosts if (problems := _why_unusable(HostFacts(host, fleet, observed)))}


def check_staging(fleet: Fleet, observed: Observed, plan: Plan) -> dict[str, list[Problem]]:
    """Return the hosts that cannot take what the plan has for them, each with its problems."""
    found = {}
    for host in plan.targets:
        facts = _with_plan(fleet, observed, host, plan)
        stages = (When.BEFORE_NEW_ENGINE, When.BEFORE_STAGING) if facts.new_engines else (When.BEFORE_STAGING,)
        if problems := _problems(host, _faults(facts, Group.GAUDI, *stages)):
            found[host] = problems
    return found


def check_provisioned(fleet: Fleet, observed: Observed, host: str, plan: Plan) -> list[Problem]:
    """Check a Gaudi host again after provisioning, since the plan only assumed what it would look like by now."""
    facts = _with_plan(fleet, observed, host, plan)
    problems = _why_unusable(facts)
    planned = {module for step in facts.steps if step.new for module in step.new.current.modules}
    if not problems and (absent := planned - {card.module for card in facts.survey.cards.cards}):
        what = f"the plan counted on a card in module {min(absent)}, and there is none"
        return [Problem(host, what, "deploy again")]
    return problems


def check_storage(facts: HostFacts) -> list[Problem]:
    """Check again that the weights and graphs fit, once the images are pulled and the weights' size is known."""
    return _problems(facts.host, (*shared_store.check(facts), *disk.check(facts)))


def check_balancer(fleet: Fleet, observed: Observed, host: str) -> list[Problem]:
    """Return the problems that keep a balancer from being reconfigured."""
    return _problems(host, _faults(HostFacts(host, fleet, observed), Group.BALANCER, *IN_A_DEPLOY))


def notes(fleet: Fleet, observed: Observed, plan: Plan) -> Iterator[str]:
    """Yield the faults that stop nothing in this plan. Hosts that have the same fault share a line."""
    hosts_by_fault: dict[Fault, list[str]] = {}
    for host, fault in _tolerated_faults(fleet, observed, plan):
        hosts_by_fault.setdefault(fault, []).append(host)
    for fault, hosts in hosts_by_fault.items():
        yield str(fault.at(", ".join(hosts)))


def _tolerated_faults(fleet: Fleet, observed: Observed, plan: Plan) -> Iterator[tuple[str, Fault]]:
    """Yield each warning, and each fault that would have stopped a new engine if its host were getting one."""
    for host in plan.usable_hosts(observed):
        facts = _with_plan(fleet, observed, host, plan)
        stages = (When.BEFORE_PLAN, When.BEFORE_STAGING) if facts.staged else (When.BEFORE_PLAN,)
        yield from ((host, fault) for fault in _faults(facts, Group.GAUDI, When.BEFORE_NEW_ENGINE))
        yield from ((host, fault) for fault in _faults(facts, Group.GAUDI, *stages) if fault.warning)
    for host in (host for host in observed.topology.balancers if host in observed.surveys):
        faults = _faults(HostFacts(host, fleet, observed), Group.BALANCER, *IN_A_DEPLOY)
        yield from ((host, fault) for fault in faults if fault.warning)


def _why_unusable(facts: HostFacts) -> list[Problem]:
    """Return why a Gaudi host can take nothing.

    An empty host is useful only for new engines. If it cannot start one, it is left out, so that they go elsewhere.
    """
    must_start = facts.new_engines or not facts.survey.replicas
    stages = (When.BEFORE_PLAN, When.BEFORE_NEW_ENGINE) if must_start else (When.BEFORE_PLAN,)
    return _problems(facts.host, _faults(facts, Group.GAUDI, *stages))


def _with_plan(fleet: Fleet, observed: Observed, host: str, plan: Plan) -> HostFacts:
    return HostFacts(host, fleet, observed, staged=plan.targets.get(host, ()), steps=plan.steps_on(host))


def _faults(facts: HostFacts, group: Group, *stages: When) -> list[Fault]:
    checks = (check for stage in stages for check in CHECKS if check.on is group and check.when is stage)
    return [fault for check in checks for fault in check.run(facts)]


def _problems(host: str, faults: Iterable[Fault]) -> list[Problem]:
    return [fault.at(host) for fault in faults if not fault.warning]
