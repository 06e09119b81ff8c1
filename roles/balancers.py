"""Telling the balancers which replicas there are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gaudi_fleet.agent import balancer as host_balancer
from gaudi_fleet.agent import units
from gaudi_fleet.agent.ledger import Placed
from gaudi_fleet.errors import FleetError, Problem
from gaudi_fleet.plan.backends import backends
from gaudi_fleet.plan.checks.ports import check_balancer
from gaudi_fleet.plan.model import Step
from gaudi_fleet.plan.observed import Seen
from gaudi_fleet.remote import zipapp
from gaudi_fleet.remote.link import Lost
from gaudi_fleet.render import haproxy
from gaudi_fleet.render.chores import balancer_is_stale
from gaudi_fleet.roles.role import once
from gaudi_fleet.roles.run import Run
from gaudi_fleet.roles.staging import put_agent


@once("Configure the balancers", lambda run: run.proposal.balancers)
def balancer(run: Run) -> None:
    behind = configure(run, [step for step in run.proposal.plan.steps if step.host not in run.failed])
    if behind and run.proposal.plan.steps:
        what = "serves with an old configuration, and could lose its replicas in a rollout"
        raise FleetError(Problem(host, what, "no replica was touched; mend it and deploy again") for host in behind)


def configure(run: Run, pending: Sequence[Step]) -> list[str]:
    """Returns the balancers that are serving and could not be brought up to date."""
    configuration = haproxy.configuration(run.fleet, backends(run.observed, pending), run.secrets.credentials)
    surveys = dict(run.observed.surveys)
    stale = [host for host in run.site.balancers if host in surveys and balancer_is_stale(surveys[host], configuration)]

    if stale and (unlisted := set(run.observed.by_service) - set(run.fleet.services) - run.words.remove):
        what = f"the balancers would lose {', '.join(sorted(unlisted))}, which this file no longer has"
        raise FleetError(Problem(str(run.fleet.path), what, "put that back, or deploy its removal first"))

    def apply(host: str) -> None:
        if problems := [Problem(host, *fault) for fault in check_balancer(surveys[host], run.fleet)]:
            raise FleetError(problems)
        put_agent(run, host)
        link = run.hosts[host]
        link.call(host_balancer.apply, zipapp.build().name, configuration.files, configuration.description)
        surveys[host] = replace(surveys[host], balancer=link.call(host_balancer.survey), files=link.call(units.digests))

    _, errors = run.hosts.each(stale, apply)
    run.observed = replace(run.observed, surveys=surveys)
    for host, error in errors.items():
        run.fail(error.problems, host)
    return [host for host, error in errors.items() if host in running(run) and not isinstance(error, Lost)]


def running(run: Run) -> list[str]:
    surveys = run.observed.surveys
    return [
        host for host in run.site.balancers if host in surveys and (found := surveys[host].balancer) and found.loaded
    ]


def knows(run: Run, seen: Seen) -> bool:
    name = haproxy.server_name(Placed(seen.host, seen.address, seen.replica))
    return all(name in found.servers for host in running(run) if (found := run.observed.surveys[host].balancer))
