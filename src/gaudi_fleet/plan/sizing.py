"""Judges from a service's measured load whether it needs more replicas, or could do with fewer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from gaudi_fleet.agent.model.activity import Activity

FULL = 0.9  # A replica that fills this share of its batch or of its KV cache has no room.
TARGET = 0.75  # More replicas are to bring the load down to this.
COMFORTABLE = 0.5  # Fewer replicas must carry the peak with no more than this.
MOSTLY = 0.75  # The share of the readings in which requests must be waiting, so that a burst does not count.
LONG_QUEUE_SECONDS = 5


@dataclass(frozen=True)
class ServiceLoad:
    """The serving replicas of one service at one moment, together."""

    load: float  # In full replicas.
    waiting: int


@dataclass(frozen=True)
class Advice:
    replicas: int  # How many would suit the load.
    why: str


def load_of(activity: Activity, batch_size: int) -> float:
    """Return how many replicas this one's running and waiting requests would fill, by batch size or by KV cache."""
    requests = activity.running + activity.waiting
    by_cache = activity.kv_cache * requests / activity.running if activity.running else 0
    return max(requests / (batch_size * activity.cores), by_cache)


def advise(readings: Sequence[ServiceLoad], serving: int, queue_seconds: float, preemptions: float) -> Advice | None:
    """Return advice if the service's size does not suit its load. The last two arguments cover the same period."""
    load, peak = fmean(each.load for each in readings), max(each.load for each in readings)
    queues = fmean(each.waiting > 0 for each in readings)
    more = max(serving + 1, math.ceil(load / TARGET))
    if load >= FULL * serving and preemptions:
        return Advice(more, "the KV cache is full, and requests are preempted")
    if load >= FULL * serving and queues >= MOSTLY:
        return Advice(more, "requests wait, and the replicas are full")
    if queue_seconds >= LONG_QUEUE_SECONDS and queues >= MOSTLY:  # Long prompts do this to a batch that is not full.
        return Advice(more, f"requests wait {queue_seconds:.0f} s for their turn")
    fewer = max(1, math.ceil(peak / COMFORTABLE))
    if fewer < serving and not queues and not preemptions and queue_seconds < LONG_QUEUE_SECONDS:
        return Advice(fewer, f"nothing waited, and peak load was {peak / serving:.0%} of capacity")
    return None
