"""Reads how busy an engine is from vLLM's metrics."""

from __future__ import annotations

import time

from .. import paths
from ..model.activity import Activity
from .counters import latency, values
from .failures import InvalidReply
from .http import Transport

# This is short, because a stopping gate waits for the reply, and the balancers' health checks wait for the gate.
REPLY_SECONDS = 2


def metrics_page(slot: int) -> str:
    """Return the metrics of the engine in a slot of this host, or "" if it does not answer. No connection is kept."""
    try:
        return Transport(f"http://127.0.0.1:{paths.engine_port(slot)}").text("/metrics", None, REPLY_SECONDS)
    except InvalidReply:
        return ""


def read(slot: int) -> Activity | None:
    return parse(metrics_page(slot), time.monotonic())


def parse(page: str, at: float) -> Activity | None:
    def total(name: str) -> float:
        return sum(values(page, name))

    if not (caches := values(page, "kv_cache_usage_perc")):
        return None
    return Activity(
        at=at,
        running=int(total("num_requests_running")),
        waiting=int(total("num_requests_waiting")),
        kv_cache=sum(caches) / len(caches),
        output_tokens=total("generation_tokens_total"),
        prompt_tokens=total("prompt_tokens_total"),
        preemptions=total("num_preemptions_total"),
        first_token=latency(page, "time_to_first_token"),
        each_token=latency(page, "inter_token_latency"),
        queue=latency(page, "request_queue_time"),
        cores=len(caches),
    )
