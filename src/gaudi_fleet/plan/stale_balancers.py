"""Finds the load balancers whose running HAProxy configuration is older than the last one that was deployed.

It compares the hash that each HAProxy reports with the hash in the ledger (the fleet's deployment record).
"""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent.model.ledger import UNFINISHED, Ledger
from gaudi_fleet.errors import Problem
from gaudi_fleet.plan.observed import Observed


def problems(observed: Observed) -> Iterator[Problem]:
    """Yield a problem for each running balancer that is behind. This needs neither the fleet file nor its secrets."""
    ledger, holders = observed.ledger, [survey.holder for survey in observed.surveys.values() if survey.holder]
    if ledger.deployed is None or any(holder.command == "deploy" for holder in holders):
        return  # A deploy that is under way may be about to reload them.
    found = {host: observed.surveys[host].balancer for host in observed.topology.balancers if host in observed.surveys}
    loaded = {host: each.loaded.removesuffix("?") for host, each in found.items() if each and each.loaded}
    fronts = {host: description.partition("-")[0] for host, description in loaded.items()}
    front, cut_short = ledger.deployed.front, _last_deploy_was_cut_short(ledger)
    if cut_short and ledger.applied and front not in fronts.values():  # It ended before it came to the balancers.
        front = ledger.applied.front
    # Only a run that has ended has recorded which servers it last gave to the balancers.
    settled = not (holders or cut_short or any(entry.result == UNFINISHED for entry in ledger.history[-1:]))
    next_step = f"run `pyinfra {observed.topology.name} deploy.py`"
    for host, description in loaded.items():
        if fronts[host] != front:
            what = "its keys, ports or certificate are not the last deploy's, so a revoked key may still work"
            yield Problem(host, f"is behind: {what}", next_step)
        elif settled and ledger.balancing not in ("", description):
            yield Problem(host, "is behind: it has missed a change of replicas or settings", next_step)


def _last_deploy_was_cut_short(ledger: Ledger) -> bool:
    return next((entry.result for entry in reversed(ledger.history) if entry.command == "deploy"), "") == UNFINISHED
