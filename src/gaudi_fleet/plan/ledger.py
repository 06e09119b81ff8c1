"""Computes the next ledger: the state hosts' record of replicas, holds, model revisions and past runs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from gaudi_fleet.agent.model.ledger import Entry, Ledger, Placed, Revision
from gaudi_fleet.plan.model import ReplicaStep
from gaudi_fleet.plan.observed import Observed, ReplicaKey

HISTORY_KEPT = 1000


def placement(
    observed: Observed, pending: Iterable[ReplicaStep] = (), forget: frozenset[str] = frozenset()
) -> tuple[Placed, ...]:
    """Return the replicas that exist and those that the pending steps will add.

    New replicas are recorded in advance, so that one is not forgotten if its host becomes unreachable during the run.
    """
    placed = {existing.key: Placed(existing.host, existing.address, existing.replica) for existing in observed.replicas}
    placed |= {
        existing.key: Placed(existing.host, existing.address, existing.replica)
        for existing in observed.departed
        if existing.host not in forget
    }
    for step in pending:
        if step.new is not None:
            placed.setdefault(
                ReplicaKey(step.host, step.new.name),
                Placed(step.host, observed.topology.addresses[step.host], step.new),
            )
    return tuple(placed[key] for key in sorted(placed))


def updated_ledger(observed: Observed, placed: tuple[Placed, ...], revisions: Mapping[str, Revision]) -> Ledger:
    """Return the ledger with this placement, the observed holds and these revisions.

    The serial is unchanged, so that the result can be compared with a host's copy. `with_entry` raises it.
    """
    services = {each.replica.service for each in placed}
    kept = {name: revision for name, revision in {**observed.ledger.revisions, **revisions}.items() if name in services}
    holds = tuple(sorted(observed.holds, key=lambda hold: (hold.host, hold.replica or "")))
    return replace(observed.ledger, placed=placed, holds=holds, revisions=kept)


def with_entry(ledger: Ledger, entry: Entry) -> Ledger:
    """Add a run to the history, and raise the serial. A run's second entry, at its end, replaces its first."""
    earlier = (each for each in ledger.history if (each.at, each.owner) != (entry.at, entry.owner))
    return replace(ledger, serial=ledger.serial + 1, history=(*earlier, entry)[-HISTORY_KEPT:])
