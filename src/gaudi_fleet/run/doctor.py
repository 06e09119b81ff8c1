"""Carries out `gaudi-fleet doctor`: gathers each host's facts and diagnostics, and runs all host checks."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from gaudi_fleet.agent.queries import doctor as doctor_queries
from gaudi_fleet.agent.queries import reach as reach_queries
from gaudi_fleet.errors import FleetError, Problem
from gaudi_fleet.plan import doctor, targets
from gaudi_fleet.plan.checks import reach
from gaudi_fleet.plan.checks.check import HostFacts
from gaudi_fleet.plan.model import Target
from gaudi_fleet.plan.weights import must_fetch
from gaudi_fleet.run import planning, staging
from gaudi_fleet.run.state import Run


def examine(run: Run, holds_excuse: bool = True) -> list[doctor.CheckResult]:
    """Return every problem and warning of the fleet. Nothing is changed, and no lock is taken."""
    deploy_problems = _plan_a_deploy(run)
    observed, endpoints = run.observed, tuple(reach.endpoints(run.observed))
    revisions = targets.with_usable_sizes(run.fleet, run.revisions)
    wanted = targets.deploy_targets(run.fleet, run.topology, revisions).values()

    def read_facts(host: str) -> HostFacts:
        candidates = [_sized(run, host, target) for target in wanted if host in target.hosts]
        facts = HostFacts(host, run.fleet, observed, candidates=candidates)
        if host in run.topology.gaudi:
            facts = replace(facts, examination=run.hosts[host].call(doctor_queries.examine))
        if host in run.topology.balancers:
            results = run.hosts[host].call(reach_queries.connect_errors, endpoints, run.fleet.timers.check_timeout)
            facts = replace(facts, connect_errors=dict(zip(endpoints, results, strict=True)))
        return facts

    facts_by_host, errors = run.hosts.each(observed.surveys, read_facts)
    unreachable = {**observed.unreachable, **{host: error.problems[0].what for host, error in errors.items()}}
    return doctor.fleet_results(observed, facts_by_host.values(), unreachable, deploy_problems, holds_excuse)


def _sized(run: Run, host: str, target: Target) -> Target:
    """Add the size of weights that the host lacks.

    A rebuilt ledger has no size, nor has a revision that is a commit.
    """
    with contextlib.suppress(FleetError):  # A fleet that serves is healthy without its hub.
        if must_fetch(run.observed.surveys[host], target):
            return staging.with_size(run, host, target)
    return target


def _plan_a_deploy(run: Run) -> tuple[Problem, ...]:
    """Survey the hosts and return what would stop a deploy. Raise only if the hosts could not even be read."""
    planning.read_fleet(run, wait=False)
    try:
        planning.make_plan(run)
    except FleetError as error:
        return error.problems
    return run.proposal.plan.problems
