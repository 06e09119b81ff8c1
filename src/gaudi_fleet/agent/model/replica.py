"""What a host stores about its replicas. A field added later needs a default."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .. import paths
from .probes import Result, Suite
from .timers import Timers


@dataclass(frozen=True)
class Release:
    """All that decides what an engine runs. `id` is a hash of it."""

    id: str
    image: str
    model: str
    folder: str  # what vLLM loads, inside the container
    commit: str | None  # of the weights; None for a model that is a local folder
    weights: str | None  # their folder on the host
    cards: int
    env: Mapping[str, str]
    setup: tuple[str, ...]
    args: tuple[str, ...]
    mounts: tuple[str, ...]
    fixes: tuple[str, ...]
    driver_args: tuple[str, ...]
    files: str  # a hash of the fixes' code and the recipe's files


@dataclass(frozen=True)
class Assignment:
    """A release as one replica runs it."""

    release: str
    label: str  # the image's, in the fleet file
    revision: str  # as the fleet file gives it
    modules: tuple[int, ...]
    suite: Suite
    since: float = 0  # when it first passed its probes here; 0 until then
    instead_of: str | None = None  # the release that a rollback took away


@dataclass(frozen=True)
class Replica:
    name: str
    service: str
    slot: int
    current: Assignment
    previous: Assignment | None
    start_timeout: float
    drain_timeout: float
    timers: Timers
    must_pass: tuple[str, ...] = ()  # during a swap: probes that block because the old release passed them
    baseline: float | None = None  # during a swap: the old release's speed


@dataclass(frozen=True)
class Hold:
    host: str
    replica: str | None  # None holds the whole host
    reason: str
    owner: str
    since: float

    def covers(self, replica: str) -> bool:
        return self.replica in (None, replica)


@dataclass(frozen=True)
class Holds:
    holds: tuple[Hold, ...] = ()


@dataclass(frozen=True)
class EngineStart:
    """One start of an engine unit. Only the unit's own commands write it."""

    invocation: str  # systemd's id for this start
    release: str
    at: float
    waiting: str = ""  # for what, until the container is launched
    exits: int = 0  # in a row, up to now, that nobody asked for
    cause: str = ""  # of the last such exit
    restarts: int = 0  # all such exits, since the host booted
    closed: float | None = None  # when it began to stop
    asked: bool = False  # to stop
    ended: bool = False
    cut: int = 0  # streams still open at the drain's limit
    excused: int = 0  # how many of `exits` were the host's fault, and so do not count against the release


class Phase(str, enum.Enum):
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
    """What the gate has found out about one start. Only the gate writes it."""

    invocation: str
    phase: Phase
    detail: str = ""
    admitted: bool = False  # at some time during this start
    killed: str = ""  # why the gate has killed it
    stalls: int = 0  # of any start, since the host booted


class Scope(str, enum.Enum):
    """How much of the suite one run of the probes covered."""

    FULL = "full"
    REPEAT = "repeat"  # every probe, some in their short form, for a release that has passed on this host
    RECHECK = "recheck"  # only short questions, for a start that has been admitted already


@dataclass(frozen=True)
class Receipt:
    """One run of the probes."""

    replica: str
    release: str
    invocation: str
    started: float  # the engine
    finished: float  # the probes
    passed: bool
    results: tuple[Result, ...]
    scope: Scope = Scope.FULL
    conditions: str = ""  # a hash of the suite and the driver; a receipt without one never shortens a later run


@dataclass(frozen=True)
class Status:
    replica: Replica
    phase: Phase
    detail: str = ""
    streams: int = 0
    exits: int = 0
    passed: tuple[str, ...] = ()  # probes, in the newest receipt that admitted the current release
    start_seconds: float | None = None  # from start to admission, in that receipt
    restarts: int = 0
    cause: str = ""  # of the last exit that nobody asked for
    speed: float | None = None  # the speed probe's figure, in that receipt


def graph_cache(replica: Replica) -> Path:
    """Keyed to the release, since a stale cache can load and then crash the engine. Two engines never share one."""
    return paths.GRAPHS / replica.current.release / "-".join(map(str, replica.current.modules))


def phase_of(start: EngineStart | None, finding: GateState | None, hold: Hold | None) -> tuple[Phase, str]:
    """SERVING only while the probes have passed for this very start of the engine."""
    if start is not None and start.closed is not None and not start.ended:
        return Phase.DRAINING, ""
    if hold is not None:
        return Phase.HELD, f"by {hold.owner}: {hold.reason}"
    if start is None or (start.ended and start.asked):
        return Phase.STOPPED, ""
    if start.ended:
        return Phase.EXITED, start.cause
    if start.waiting:
        return Phase.WAITING, f"{start.waiting}, after it exited: {start.cause}" if start.exits else start.waiting
    if finding is None or finding.invocation != start.invocation:
        return Phase.STARTING, ""
    return finding.phase, finding.detail
