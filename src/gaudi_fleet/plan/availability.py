"""Checks that each service has all its replicas serving through every load balancer, and lists what is missing.

The exit status of a deploy, of `status` and of `heal` depends on the result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from gaudi_fleet.agent.model.replica import Hold
from gaudi_fleet.agent.model.traffic import Route
from gaudi_fleet.agent.paths import BALANCER_UNIT
from gaudi_fleet.agent.text import count
from gaudi_fleet.errors import Problem
from gaudi_fleet.plan import canaries
from gaudi_fleet.plan.model import Plan, Target
from gaudi_fleet.plan.observed import Observed, ObservedReplica


def shortfalls(
    observed: Observed, wanted: Mapping[str, int], excuses: Callable[[Hold], bool] = lambda hold: True
) -> Iterator[Problem]:
    """Yield a problem for each service with too few replicas serving.

    Held ones that `excuses` accepts are not missed.
    """
    inventory = observed.topology.name
    for name, number in wanted.items():
        replicas = observed.by_service.get(name, ())
        held = sum(existing.hold is not None and excuses(existing.hold) for existing in replicas)
        # A held replica that has been replaced elsewhere does not excuse its replacement.
        due = min(number, max(number, len(replicas)) - held)
        if (missing := due - sum(existing.serving for existing in replicas)) > 0:
            placed = len(replicas) >= number
            next_step = f"see `gaudi-fleet doctor {inventory}`" if placed else f"run `pyinfra {inventory} deploy.py`"
            yield Problem(name, f"lacks {count(missing, 'replica')}", next_step)


def unreached(observed: Observed) -> Iterator[Problem]:
    """Yield a problem for each balancer that sends no traffic to replicas whose gates are open."""
    topology, inventory = observed.topology, observed.topology.name
    if not (replicas := [existing for existing in observed.replicas if existing.gate_open]):
        return
    # An unreachable or stopped balancer is reported elsewhere unless it is held, so this covers the case that all are.
    if topology.balancers and observed.held_hosts.issuperset(topology.balancers) and not observed.running_balancers:
        yield Problem(", ".join(topology.balancers), "no balancer answers, so clients reach nothing", "repair one")
    for balancer in topology.balancers:
        found = observed.surveys[balancer].balancer if balancer in observed.surveys else None
        if found and found.loaded is None and balancer not in observed.held_hosts:
            yield Problem(balancer, "HAProxy is not running", f"read `systemctl status {BALANCER_UNIT}` there")
        missed: dict[str, list[str]] = {}
        for existing in replicas:
            if (route := existing.routes.get(balancer, Route.UP)) is Route.EJECTED:
                yield ejection(observed, balancer, existing)
            elif route not in (Route.UP, Route.UNKNOWN):
                missed.setdefault(existing.host, []).append(existing.replica.name)
        for host, names in missed.items():
            what = f"sends nothing to {', '.join(names)} on {host}"
            yield Problem(balancer, what, f"see `gaudi-fleet doctor {inventory}`")


def ejection(observed: Observed, balancer: str, existing: ObservedReplica) -> Problem:
    """Say why a balancer has ejected a replica."""
    reason = observed.routing_balancers[balancer].ejected.get(existing.server, "it is about to be let back")
    logs = f"gaudi-fleet logs {observed.topology.name} {existing.replica.name}"
    return Problem(
        balancer,
        f"has ejected {existing.replica.name} on {existing.host}: {reason}",
        f"read `{logs}`; it is let back once it answers well",
    )


def of_run(observed: Observed, plan: Plan) -> list[Problem]:
    """Return what a deploy or a rollback has left wrong. In a pause or under `--limit`, no replica need be added."""
    wanted = {name: target.service.replicas for name, target in _targets(plan).items()}
    for name in paused(observed, plan) if observed.topology.limit is None else wanted:
        wanted[name] = min(wanted[name], len(observed.by_service.get(name, ())))
    return [*unreached(observed), *shortfalls(observed, wanted)]


def paused(observed: Observed, plan: Plan) -> dict[str, ObservedReplica]:
    """Return the canary of each of the plan's services whose rollout waits for `gaudi-fleet promote`."""
    return {
        service.name: each
        for service in plan.services
        for each in canaries.among(observed.by_service.get(service.name, ()))
        if service.canary and each.key == service.canary.key and canaries.mark_of(each).paused
    }


def incomplete(observed: Observed, plan: Plan) -> list[str]:
    """Return the services that have fewer replicas than their target asks for, or an unheld one on another release."""
    excused = paused(observed, plan)
    return [
        name
        for name, target in _targets(plan).items()
        if name not in excused
        if len(replicas := observed.by_service.get(name, ())) < target.service.replicas
        or any(each.hold is None and not target.is_met_by(each) for each in replicas)
    ]


def _targets(plan: Plan) -> dict[str, Target]:
    return {each.name: each.target for each in plan.services if each.target}
