"""Merges the hosts' copies of the ledger (the deployment record) and of the holds (cordoned hosts and replicas).

The copies differ when hosts have missed runs.

Both merges are commutative, associative and idempotent, so the result does not depend on which copies met when.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from gaudi_fleet.agent import codec
from gaudi_fleet.agent.model.ledger import Entry, Ledger, Placed
from gaudi_fleet.agent.model.replica import HoldEnd, Holds

T = TypeVar("T")

HISTORY_KEPT = 1000

# The ledger's parts, of which the last write wins. These names are the keys of `Ledger.stamps`.
DEPLOYED, BALANCING, APPLIED = "deployed", "balancing", "applied"
HOST, REVISION, ABSENCE = "host ", "revision ", "absence "  # Each is followed by a name.


def merge(copies: Iterable[Ledger | None]) -> Ledger:
    """Merge copies of the ledger. For each part, the latest write wins."""
    found = [copy for copy in copies if copy]
    if all(copy == found[0] for copy in found[1:]):
        return found[0] if found else Ledger()
    stamps, parts = _last_writes(found)
    as_of, holds = max(copy.as_of for copy in found), merge_holds(Holds(c.holds, c.ended_holds) for c in found)
    return Ledger(
        serial=max(copy.serial for copy in found),
        placed=tuple(each for placed in _named(HOST, parts).values() for each in placed),
        holds=holds.holds,
        revisions=_named(REVISION, parts),
        history=merge_history(entry for copy in found for entry in copy.history),
        ended_holds=holds.ended,
        deployed=parts.get(DEPLOYED),
        balancing=parts.get(BALANCING, ""),
        applied=parts.get(APPLIED),
        absences=_named(ABSENCE, parts),
        stamps={part: stamp for part, stamp in stamps.items() if stamp != as_of},
        as_of=as_of,
    )


def merge_holds(copies: Iterable[Holds]) -> Holds:
    """Return every hold that no copy records as ended, and every record of a hold's end.

    An end names its hold, so no clocks are compared. A host or replica has two holds if each was made without knowledge
    of the other.
    """
    found = list(copies)
    ended = _one_of_each((end for copy in found for end in copy.ended), _identity)
    made = _one_of_each((hold for copy in found for hold in copy.holds), lambda hold: (hold.name, hold.since))
    holds = [hold for hold in made if not any(end.ends(hold) for end in ended)]
    return Holds(
        tuple(sorted(holds, key=lambda hold: (hold.host, hold.replica or "", hold.by_heal, hold.since))),
        tuple(sorted(ended, key=lambda end: (end.at, end.name, str(end.since)))),
    )


def merge_history(entries: Iterable[Entry]) -> tuple[Entry, ...]:
    """Return the latest history entry of each run, oldest first."""
    runs = _one_of_each(entries, lambda entry: (entry.at, entry.owner), lambda entry: entry.stamp)
    return tuple(sorted(runs, key=lambda entry: (entry.stamp, entry.at, entry.owner))[-HISTORY_KEPT:])


def parts_of(ledger: Ledger) -> dict[str, Any]:
    """Return the parts that are not empty, by name."""
    hosts: dict[str, tuple[Placed, ...]] = {}
    for placed in ledger.placed:
        hosts[HOST + placed.host] = (*hosts.get(HOST + placed.host, ()), placed)
    revisions = {REVISION + service: revision for service, revision in ledger.revisions.items()}
    absences = {ABSENCE + host: absence for host, absence in ledger.absences.items()}
    parts: dict[str, Any] = {**hosts, **revisions, **absences}
    parts |= {DEPLOYED: ledger.deployed, BALANCING: ledger.balancing, APPLIED: ledger.applied}
    return {name: value for name, value in parts.items() if value}


def _last_writes(copies: Sequence[Ledger]) -> tuple[dict[str, float], dict[str, Any]]:
    """Return each part's latest stamp, and its value unless that write emptied it."""
    contents = [(copy, parts_of(copy)) for copy in copies]
    writes = {
        name: _latest([(copy.stamps.get(name, copy.as_of), parts.get(name)) for copy, parts in contents])
        for name in sorted({name for copy, parts in contents for name in (*copy.stamps, *parts)})
    }
    stamps = {name: stamp for name, (stamp, _) in writes.items()}
    return stamps, {name: value for name, (_, value) in writes.items() if value}


def _identity(end: HoldEnd) -> Hashable:
    return end if end.since is None else (end.name, end.since)


def _one_of_each(
    values: Iterable[T], identity: Callable[[T], Hashable], stamp: Callable[[T], float] = lambda _: 0
) -> list[T]:
    versions: dict[Hashable, list[tuple[float, T]]] = {}
    for value in values:
        versions.setdefault(identity(value), []).append((stamp(value), value))
    return [_latest(each)[1] for each in versions.values()]


def _latest(writes: Sequence[tuple[float, T]]) -> tuple[float, T]:
    """Return the write with the highest stamp. A tie goes by content, so that every controller chooses alike."""
    if all(write == writes[0] for write in writes[1:]):
        return writes[0]
    return max(writes, key=lambda write: (write[0], codec.dumps(write[1])))


def _named(prefix: str, parts: Mapping[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): value for name, value in parts.items() if name.startswith(prefix)}
