"""Reads the step and request counters from vLLM's /metrics, to detect a stalled engine or the end of a drain."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from ..model.activity import Latency
from .failures import HttpError, InvalidReply, ReplyTimeout
from .http import Transport

REPLY_SECONDS = 5
SENTENCE = "The capital of France is"
# The smallest requests that make an engine take a step. An engine serves one of these routes and refuses the other.
SMALLEST_REQUESTS: dict[str, dict[str, object]] = {
    "/v1/completions": {"prompt": SENTENCE, "max_tokens": 1},
    "/pooling": {"input": SENTENCE},  # Every model that generates nothing has this route.
}


@dataclass(frozen=True)
class EngineCounters:
    """The engine's counters, or why there are none."""

    steps: float | None = None
    pending: int = 0
    cache: float = 0  # The share of the KV cache in use.
    problem: str = ""
    silent: bool = False  # True if the API server itself did not answer in time.
    each_token: Latency = field(default_factory=Latency)


def values(page: str, name: str) -> list[float]:
    """Return the value of each series of one of vLLM's metrics."""
    found = re.findall(rf"^vllm:{name}(?:\{{.*\}})? (\d+(?:\.\d+)?(?:e[+-]?\d\d?)?)(?: |$)", page, re.MULTILINE)
    return [float(value) for value in found]


def latency(page: str, name: str) -> Latency:
    """Return the sum and the count of one of vLLM's histograms, over all its series."""
    return Latency(sum(values(page, f"{name}_seconds_sum")), sum(values(page, f"{name}_seconds_count")))


def parse_metrics(text: str) -> EngineCounters:
    steps = values(text, "iteration_tokens_total_count")
    if not steps:
        return EngineCounters(
            problem="/metrics has no step counter, so a stall would go unseen; drop --disable-log-stats"
        )
    return EngineCounters(
        sum(steps),
        int(sum(values(text, "num_requests_(?:running|waiting)"))),
        sum(values(text, "kv_cache_usage_perc")),
        each_token=latency(text, "inter_token_latency"),
    )


def read(transport: Transport, timeout: float) -> EngineCounters:
    try:
        return parse_metrics(transport.text("/metrics", None, timeout))
    except InvalidReply as failure:
        return EngineCounters(problem=str(failure), silent=isinstance(failure, ReplyTimeout))


def pending(url: str, up_to_date: bool) -> int | None:
    """Return how many requests an engine is running or has queued, or None if it does not say.

    vLLM sets its gauges at the end of a step, which can take minutes. With `up_to_date`, a request of our own goes
    first: once that is answered, the gauges have counted every request that came before it.
    """
    transport = Transport(url)
    if up_to_date and not _takes_a_step(transport):
        return None
    found = read(transport, REPLY_SECONDS)
    return None if found.steps is None else found.pending


def _takes_a_step(transport: Transport) -> bool:
    for route, body in SMALLEST_REQUESTS.items():
        try:
            transport.json(route, body, REPLY_SECONDS)
        except HttpError:
            continue
        except InvalidReply:
            return False
        return True
    return False
