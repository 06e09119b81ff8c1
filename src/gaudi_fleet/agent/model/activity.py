"""Types for a host's load metrics: vLLM's requests, tokens and latencies, and each card's hl-smi readings."""

from dataclasses import dataclass

from .cards import SmiRow
from .replica import Status


@dataclass(frozen=True)
class Latency:
    """The sum and the count of one of vLLM's histograms."""

    seconds: float = 0
    count: float = 0


@dataclass(frozen=True)
class LatencyInterval:
    """An engine's inter-token latency in one interval, which is a minute long with the default timers."""

    number: int  # Intervals are counted from the epoch, so that those of different hosts can be compared.
    each_token: Latency


@dataclass(frozen=True)
class RecentLatency:
    """The recent intervals in which one start of an engine made any tokens. Only the engine's gate writes this."""

    invocation: str
    intervals: tuple[LatencyInterval, ...] = ()


@dataclass(frozen=True)
class Activity:
    """One reading of vLLM's metrics. All but the first four fields count from the engine's start."""

    at: float  # By the host's monotonic clock.
    running: int
    waiting: int
    kv_cache: float  # The share that is in use.
    output_tokens: float = 0
    prompt_tokens: float = 0
    preemptions: float = 0
    first_token: Latency = Latency()
    each_token: Latency = Latency()  # From one token of an answer to the next.
    queue: Latency = Latency()
    cores: int = 1  # vLLM's data-parallel engine cores, each with a batch and a cache of its own.


@dataclass(frozen=True)
class ReplicaActivity:
    status: Status
    start: str  # Tells one start of the engine from the next, whose counters begin anew.
    activity: Activity | None  # None if the engine gives no metrics.


@dataclass(frozen=True)
class HostActivity:
    replicas: tuple[ReplicaActivity, ...]
    cards: tuple[SmiRow, ...]
