"""Computes the next version of the ledger, the fleet's deployment record, which the state hosts each keep a copy of.

It lists where replicas run, the holds (cordons), the model revisions and past runs. By default the state hosts are the
load balancers.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from gaudi_fleet.agent.model.absence import Absence
from gaudi_fleet.agent.model.applied import Applied
from gaudi_fleet.agent.model.ledger import Deployed, Entry, Ledger, Placed, Revision
from gaudi_fleet.plan import merge
from gaudi_fleet.plan.model import ReplicaStep
from gaudi_fleet.plan.observed import Observed, ReplicaKey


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


def updated_ledger(
    observed: Observed,
    placed: tuple[Placed, ...],
    revisions: Mapping[str, Revision],
    deployed: Deployed | None = None,
    balancing: str = "",
    applied: Applied | None = None,
) -> Ledger:
    """Return the ledger with the observed holds and with the values given here.

    No timestamp is changed yet, so that the result can be compared with a host's copy.
    """
    ledger, services = observed.ledger, {observed.service_of(each.replica) for each in placed}
    return replace(
        ledger,
        placed=placed,
        holds=observed.holds,
        ended_holds=observed.hold_record.ended,
        revisions={name: each for name, each in {**ledger.revisions, **revisions}.items() if name in services},
        deployed=deployed or ledger.deployed,
        balancing=balancing or ledger.balancing,
        applied=applied or ledger.applied,
    )


def next_ledger(
    observed: Observed,
    entry: Entry | None,
    now: float,
    placed: tuple[Placed, ...],
    revisions: Mapping[str, Revision],
    deployed: Deployed | None = None,
    balancing: str = "",
    applied: Applied | None = None,
    absences: Mapping[str, Absence] | None = None,
) -> Ledger:
    """Return the ledger that a run writes. The run's history entry replaces any that it wrote earlier.

    Each part that the run has seen or set itself gets a new timestamp even if it is unchanged, so that it wins a later
    merge with a copy that is unreachable now.
    """
    old, new = observed.ledger, updated_ledger(observed, placed, revisions, deployed, balancing, applied)
    new = new if absences is None else replace(new, absences=absences)
    firsthand = {merge.DEPLOYED: deployed, merge.BALANCING: balancing, merge.APPLIED: applied}
    before, after, stamp = merge.parts_of(old), merge.parts_of(new), old.next_stamp(now)
    written = [
        *(part for part in {*before, *after} if before.get(part) != after.get(part)),
        *(merge.HOST + host for host in observed.topology.gaudi if host in observed.surveys),
        *(merge.REVISION + service for service in revisions),
        *(part for part, given in firsthand.items() if given),
    ]
    return replace(
        new,
        serial=old.serial + 1,
        history=merge.merge_history((*old.history, replace(entry, stamp=stamp))) if entry else old.history,
        stamps={**old.stamps, **dict.fromkeys(written, stamp)},
    )


def deputies(observed: Observed) -> list[str]:
    """Return the hosts that may keep the ledger in place of an unreachable state host, in the order to try them.

    The next run then knows of this one, whichever state hosts it reaches.
    """
    others = [host for host in observed.topology.hosts if host not in observed.topology.state_hosts]
    able = [host for host in others if host in observed.surveys]
    return sorted(able, key=lambda host: host in observed.held_hosts)
