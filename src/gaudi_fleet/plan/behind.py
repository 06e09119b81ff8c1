"""Finds the balancers that have missed a change, by comparing what each has loaded with the ledger."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent.model.ledger import UNFINISHED
from gaudi_fleet.errors import Problem
from gaudi_fleet.plan.observed import Observed


def problems(observed: Observed) -> Iterator[Problem]:
    """Yield a problem for each running balancer that is behind. This needs neither the fleet file nor its secrets."""
    ledger = observed.ledger
    if ledger.deployed is None or any(survey.holder for survey in observed.surveys.values()):
        return  # A run that has the lock may be about to reload it.
    # A run that was interrupted has not recorded which servers it last gave to the balancers.
    servers_known = bool(ledger.balancing) and not any(entry.result == UNFINISHED for entry in ledger.history[-1:])
    next_step = f"run `pyinfra {observed.topology.name} deploy.py`"
    for host in observed.topology.balancers:
        balancer = observed.surveys[host].balancer if host in observed.surveys else None
        if balancer is None or balancer.loaded is None:
            continue
        if balancer.loaded.partition("-")[0] != ledger.deployed.front:
            what = (
                "is behind: its keys, ports or certificate are not the last deploy's, so a revoked key may still work"
            )
            yield Problem(host, what, next_step)
        elif servers_known and balancer.loaded.removesuffix("?") != ledger.balancing:
            yield Problem(host, "is behind: it has missed a change of replicas or settings", next_step)
