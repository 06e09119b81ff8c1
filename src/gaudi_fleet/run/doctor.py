"""Every problem on every host at once."""

from __future__ import annotations

from dataclasses import replace

from gaudi_fleet.agent.host import network
from gaudi_fleet.agent.queries import doctor as queries_doctor
from gaudi_fleet.errors import FleetError, Problem
from gaudi_fleet.plan import doctor, targets
from gaudi_fleet.plan.doctor import CheckResult, reach
from gaudi_fleet.plan.doctor.case import HostFacts
from gaudi_fleet.run.state import Run


def examine(run: Run) -> list[CheckResult]:
    of_a_deploy = _look(run)
    observed, doors = run.observed, tuple(reach.doors(run.observed))
    wanted = targets.deploy_targets(
        run.fleet, run.topology, targets.with_usable_sizes(run.fleet, run.revisions)
    ).values()

    def case_of(host: str) -> HostFacts:
        case = HostFacts(host, run.fleet, observed, tuple(target for target in wanted if host in target.hosts))
        if host in run.topology.gaudi:
            case = replace(case, examination=run.hosts[host].call(queries_doctor.examine))
        if host in run.topology.balancers:
            answers = run.hosts[host].call(network.connect_errors, doors, run.fleet.timers.check_timeout)
            case = replace(case, knocks=dict(zip(doors, answers, strict=True)))
        return case

    cases, errors = run.hosts.each(observed.surveys, case_of)
    silent = {**observed.unreachable, **{host: error.problems[0].what for host, error in errors.items()}}
    found = [
        CheckResult("ssh", host, why, "check the host, and its SSH and sudo settings", host in observed.held_hosts)
        for host, why in silent.items()
    ]
    found += [complaint for case in cases.values() for complaint in doctor.complaints(case)]
    return [*found, *(CheckResult("deploy", p.where, p.what, p.next_step) for p in of_a_deploy if not _said(p, found))]


def _look(run: Run) -> tuple[Problem, ...]:
    """What would stop a deploy is one more finding, unless the hosts could not even be read."""
    try:
        run.look(wait=False)
    except FleetError as error:
        if not hasattr(run, "observed"):
            raise
        return error.problems
    return run.proposal.plan.problems


def _said(problem: Problem, found: list[CheckResult]) -> bool:
    return any((each.where, each.what) == (problem.where, problem.what) for each in found)
