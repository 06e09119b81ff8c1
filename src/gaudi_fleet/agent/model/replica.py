"""Data classes for what a host stores about its replicas, and the rule that says whether one may get traffic.

A replica is one vLLM engine and its gate, a health-check sidecar that is "open" while the engine may get traffic. Field
names are the keys of stored JSON, so none may be renamed, and a new field needs a default.
"""

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .. import paths
from .probes import Result, Suite
from .timers import Timers


@dataclass(frozen=True)
class Release:
    """Everything that decides what an engine runs. `id` is a hash of it."""

    id: str
    image: str
    model: str
    folder: str  # The folder that vLLM loads, inside the container.
    commit: str | None  # The commit of the weights, or None for a model that is a local folder.
    weights: str | None  # The folder of the weights on the host.
    cards: int
    env: Mapping[str, str]
    setup: tuple[str, ...]
    args: tuple[str, ...]
    mounts: tuple[str, ...]
    fixes: tuple[str, ...]
    driver_args: tuple[str, ...]
    files: str  # A hash of the code of the fixes (patches to vLLM), and of the recipe's files.
    counter: str = ""  # A hash of the middleware that counts usage, if the engine has it.


@dataclass(frozen=True)
class CanaryMark:
    """Marks a replica as the canary of a release that has not been promoted to the other replicas."""

    # True if the rollout waits for `gaudi-fleet promote`, False during the bake (the time for which the canary is
    # compared with the old replicas).
    paused: bool = False
    share: float | None = None  # Its percentage of the conversations, or None for an equal part.
    added: bool = False  # It runs beside the old replicas, and has replaced none.
    finding: str = ""  # The result of the comparison with the old replicas.


@dataclass(frozen=True)
class Assignment:
    """A release as one replica runs it: on these cards, with these probes."""

    release: str
    label: str  # The image's label in the fleet file.
    revision: str  # The model's revision, as the fleet file gives it.
    modules: tuple[int, ...]
    suite: Suite
    since: float = 0  # When it first passed its probes here, or 0 until then.
    instead_of: str | None = None  # The release that a rollback replaced with this one.
    canary: CanaryMark | None = None


@dataclass(frozen=True)
class Replica:
    """One engine on one host, with its current release and the previous one for a rollback."""

    name: str
    service: str
    slot: int
    current: Assignment
    previous: Assignment | None
    start_timeout: float
    drain_timeout: float
    timers: Timers
    must_pass: tuple[str, ...] = ()  # During an upgrade, the probes that block because the old release passed them.
    baseline: float | None = None  # During an upgrade, the old release's speed.

    @property
    def is_lost(self) -> bool:
        """Whether its record is gone, so that only its ports and cards are known. A deploy replaces it."""
        return not self.current.release


@dataclass(frozen=True)
class Hold:
    """An operator's order to keep a replica or a whole host out of traffic, and out of deploys."""

    host: str
    replica: str | None  # None holds the whole host.
    reason: str
    owner: str
    since: float  # When the hold was made. Together with `name`, this identifies it.
    by_heal: bool = False  # `heal` made it, and so may end it.

    @property
    def name(self) -> str:
        return self.replica or self.host

    def ended(self, at: float) -> "HoldEnd":
        return HoldEnd(self.name, at, self.since, self.host, self.by_heal)

    def covers(self, replica: str) -> bool:
        return self.replica in (None, replica)


@dataclass(frozen=True)
class HoldEnd:
    """The record that a hold has ended. It is kept for good, so that no outdated copy can bring the hold back."""

    name: str
    at: float
    # An end that was recovered from an older version's history lacks the following fields. It ends every hold of this
    # name that was made before it.
    since: float | None = None
    host: str = ""
    by_heal: bool = False

    def ends(self, hold: Hold) -> bool:
        return hold.name == self.name and (hold.since < self.at if self.since is None else hold.since == self.since)


@dataclass(frozen=True)
class Holds:
    """The holds in force and those that have ended. Each host stores the ones that concern it in holds.json."""

    holds: tuple[Hold, ...] = ()
    ended: tuple[HoldEnd, ...] = ()

    def of_host(self, host: str) -> "Holds":
        return Holds(
            tuple(hold for hold in self.holds if hold.host == host),
            tuple(end for end in self.ended if end.host == host),
        )


@dataclass(frozen=True)
class EngineStart:
    """One start of an engine unit. The unit's own commands write it, and a rollout may reset its back-off."""

    invocation: str  # systemd's id for this start.
    release: str
    at: float
    waiting: str = ""  # What the start is waiting for. It is empty once the container is launched.
    exits: int = 0  # Consecutive unexpected exits, which set the restart back-off.
    cause: str = ""  # The cause of the last unexpected exit.
    restarts: int = 0  # All unexpected exits since the host booted.
    closed: float | None = None  # When it began to stop.
    asked: bool = False  # True if the stop was requested, False if the engine exited by itself.
    ended: bool = False
    cut: int = 0  # The streams that were still open at the drain_timeout.
    excused: int = 0  # How many of `exits` were the host's fault, and so do not count against the release.
    died: bool = False  # True if the engine had gone when the stop began, so that there was nothing to drain.


class Phase(str, enum.Enum):
    """The state of a replica. Its gate is open only in SERVING."""

    STOPPED = "stopped"
    WAITING = "waiting"
    STARTING = "starting"
    PROBING = "probing"
    SERVING = "serving"
    FAILED = "failed"
    STALLED = "stalled"
    HELD = "held"
    DRAINING = "draining"
    EXITED = "exited"
    UNREACHABLE = "unreachable"


@dataclass(frozen=True)
class GateState:
    """The gate's verdict on one start of the engine. The gate writes it; others only reset it, to ask for probes."""

    invocation: str
    phase: Phase
    detail: str = ""
    admitted: bool = False  # Whether the gate has been open at any time during this start.
    killed: str = ""  # Why the gate killed the engine, if it did.
    stalls: int = 0  # The stalls of all starts since the host booted.


class Scope(str, enum.Enum):
    """How much of the suite one run of the probes covered."""

    FULL = "full"
    REPEAT = "repeat"  # Every probe, some in their short form, for a release that has passed on this host.
    RECHECK = "recheck"  # Only short questions, for a start that has been admitted already.


@dataclass(frozen=True)
class Receipt:
    """The stored record of one run of the probes."""

    replica: str
    release: str
    invocation: str
    started: float  # When the engine started.
    finished: float  # When the probes finished.
    passed: bool
    results: tuple[Result, ...]
    scope: Scope = Scope.FULL
    conditions: str = ""  # A hash of the suite and the driver. A receipt without one never shortens a later run.


@dataclass(frozen=True)
class Status:
    """A replica and how it is doing now."""

    replica: Replica
    phase: Phase
    detail: str = ""
    streams: int = 0
    exits: int = 0
    passed: tuple[str, ...] = ()  # The probes that passed, in the newest receipt that admitted the current release.
    start_seconds: float | None = None  # The time from start to admission, in that receipt.
    restarts: int = 0
    cause: str = ""  # The cause of the last unexpected exit.
    speed: float | None = None  # The speed probe's figure, in that receipt.


def graph_cache(replica: Replica) -> Path:
    """Return the folder for a replica's compiled graphs.

    It depends on the release, because a stale cache can load and then crash the engine. It depends on the cards, so
    that two engines never share one.
    """
    return paths.GRAPHS / replica.current.release / "-".join(map(str, replica.current.modules))


def phase_of(start: EngineStart | None, gate_state: GateState | None, hold: Hold | None) -> tuple[Phase, str]:
    """Return a replica's phase and a detail for people.

    It is SERVING only if the probes passed for this very start of the engine.
    """
    if start is not None and start.closed is not None and not start.ended:
        return (Phase.EXITED, "finding the cause in its log") if start.died else (Phase.DRAINING, "")
    if hold is not None:
        return Phase.HELD, f"by {hold.owner}: {hold.reason}"
    if start is None or (start.ended and start.asked):
        return Phase.STOPPED, ""
    if start.ended:
        return Phase.EXITED, start.cause
    if start.waiting:
        return Phase.WAITING, f"{start.waiting}, after it exited: {start.cause}" if start.exits else start.waiting
    if gate_state is None or gate_state.invocation != start.invocation:
        return Phase.STARTING, ""
    return gate_state.phase, gate_state.detail
