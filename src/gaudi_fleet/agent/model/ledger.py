"""Data classes for the ledger, the fleet's deployment record.

It records where the replicas run, which hosts and replicas an operator has taken out of traffic, the model revisions
and past deploys. Several hosts (the "state hosts") each keep a copy. By default, those are the load balancers.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from .absence import Absence
from .applied import Applied
from .protection import Protection
from .replica import Hold, HoldEnd, Replica

UNFINISHED = "unfinished"  # A run's result until it records how it ended.
TICK = 0.001  # The minimum step, in seconds, from one write's timestamp to the next.


@dataclass(frozen=True)
class Placed:
    """A replica and the host that it is on."""

    host: str
    address: str
    replica: Replica


@dataclass(frozen=True)
class FileChoice:
    """The settings that decide which files of a model's repository are downloaded."""

    load_format: str = "auto"  # vLLM's --load-format.
    extra: tuple[str, ...] = ()  # Patterns of files to download although vLLM would not load them by itself.


@dataclass(frozen=True)
class Revision:
    """The commit to which a model's revision, as the fleet file asked for it, was resolved."""

    model: str
    asked: str
    commit: str
    size: int = 0  # The size of the weights in bytes, or 0 if it is unknown.
    choice: FileChoice | None = None  # The files that `size` counts, or None if it counts the whole repository.


@dataclass(frozen=True)
class Entry:
    """One gaudi-fleet command in the ledger's history: who ran it, what it changed and how it ended."""

    at: float
    owner: str
    command: str
    changes: tuple[str, ...]
    result: str
    problems: tuple[str, ...] = ()
    stamp: float = 0  # The timestamp of the run's last write. It orders the history.
    commit: str | None = None  # The git commit of the operator's checkout, if it is one.
    dirty: bool = False  # Whether that checkout had changes which were not committed.


@dataclass(frozen=True)
class Deployed:
    """What the last deploy asked for. The fleet file may have been edited since, or be from another checkout."""

    protections: Mapping[str, Protection] = field(default_factory=dict)  # By service.
    # A hash of the services, ports, keys and certificate. It is the first part of the `description` that HAProxy
    # reports.
    front: str = ""


@dataclass(frozen=True)
class Ledger:
    """One copy of the ledger. Copies are merged, as `plan/merge.py` says."""

    serial: int = 0  # Each write raises it. It is 0 only if nothing was ever written.
    placed: tuple[Placed, ...] = ()
    holds: tuple[Hold, ...] = ()
    revisions: Mapping[str, Revision] = field(default_factory=dict)  # By service.
    history: tuple[Entry, ...] = ()
    ended_holds: tuple[HoldEnd, ...] = ()
    deployed: Deployed | None = None  # None if the last deploy was by a version that did not record it.
    balancing: str = ""  # The hash of the HAProxy configuration that the balancers were last meant to get.
    applied: Applied | None = None  # None until a version that records it has deployed.
    absences: Mapping[str, Absence] = field(default_factory=dict)  # By host.
    stamps: Mapping[str, float] = field(default_factory=dict)  # When each part was last written.
    as_of: float = 0  # The timestamp of the parts that `stamps` leaves out.

    def next_stamp(self, now: float) -> float:
        """Return a timestamp for a new write: `now`, or just after the latest known write if that is later.

        Operators' clocks disagree, so `now` alone could put a new write before an old one.
        """
        latest = max((self.as_of, *self.stamps.values(), *(entry.stamp for entry in self.history[-1:])))
        return max(now, latest + TICK)


def upgraded(ledger: Ledger) -> Ledger:
    """Convert a ledger that was written by a version of gaudi-fleet which did not merge copies.

    Each history entry gets a timestamp, and the holds that have ended are recovered from the history.
    """
    if not ledger.history or ledger.history[-1].stamp:
        return ledger
    history, stamp = [], 0.0
    for entry in ledger.history:
        stamp = max(entry.at, stamp + 2 * TICK)
        history.append(replace(entry, stamp=stamp if entry.result == UNFINISHED else stamp + TICK))
    last_unholds = {
        name: entry.at
        for entry in history
        for name, _, what in (line.partition(": ") for line in entry.changes)
        if what == "no longer held"
    }
    # A hold that is in force in this copy stays in force, even if the clock that dated it was wrong.
    in_force = {hold.name: hold.since for hold in ledger.holds}
    ends = sorted((min(at, in_force.get(name, at)), name) for name, at in last_unholds.items())
    ended = tuple(HoldEnd(name, at) for at, name in ends)
    return replace(ledger, history=tuple(history), ended_holds=ended, as_of=history[-1].stamp)
