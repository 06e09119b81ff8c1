"""Runs every host check for `gaudi-fleet doctor`, and lists the faults found and anything else that stops a deploy."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from gaudi_fleet.errors import Problem
from gaudi_fleet.plan import stale_balancers
from gaudi_fleet.plan.checks import CHECKS
from gaudi_fleet.plan.checks.check import Group, HostFacts
from gaudi_fleet.plan.observed import Observed


@dataclass(frozen=True)
class CheckResult:
    """A problem or a warning, with the name of the check that found it."""

    check: str
    where: str
    what: str
    next_step: str
    warning: bool = False


def fleet_results(
    observed: Observed,
    hosts: Iterable[HostFacts],
    unreachable: Mapping[str, str],
    deploy_problems: Iterable[Problem],
    holds_excuse: bool = True,
) -> list[CheckResult]:
    """List the unreachable hosts, the faults of the others, and those of a deploy's problems that no check reports."""
    results = [
        CheckResult("ssh", host, why, "check the host, and its SSH and sudo settings", host in observed.held_hosts)
        for host, why in unreachable.items()
    ]
    results += [result for facts in hosts for result in host_results(facts, holds_excuse)]
    results += [
        CheckResult("stale-config", each.where, each.what, each.next_step)
        for each in stale_balancers.problems(observed)
    ]
    reported = {(result.where, result.what) for result in results}
    others = (problem for problem in deploy_problems if (problem.where, problem.what) not in reported)
    return [*results, *(CheckResult("deploy", each.where, each.what, each.next_step) for each in others)]


def host_results(facts: HostFacts, holds_excuse: bool = True) -> Iterator[CheckResult]:
    """Run every check of the host's groups.

    A held host is out of service on purpose, so with `holds_excuse` its checks only warn.
    """
    topology, held = facts.observed.topology, holds_excuse and facts.host in facts.observed.held_hosts
    members = {Group.GAUDI: topology.gaudi, Group.BALANCER: topology.balancers}
    for check in (check for check in CHECKS if facts.host in members[check.on]):
        for fault in dict.fromkeys(check.run(facts)):
            warning = fault.warning or held
            yield CheckResult(check.name, facts.host, fault.what, fault.next_step, warning)
