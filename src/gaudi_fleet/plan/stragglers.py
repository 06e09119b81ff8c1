"""Finds the replicas whose recent time per token is much longer than that of their service's other replicas.

An engine can turn ten times slower after weeks and still answer correctly, as when it keeps evicting and capturing
graphs. The probes measure its speed only when it starts, and the stall watchdog still sees it make progress.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from gaudi_fleet.agent.model.activity import Latency
from gaudi_fleet.errors import Problem
from gaudi_fleet.plan import token_times
from gaudi_fleet.plan.observed import Observed, ObservedReplica

MARGIN = 3  # Long conversations, which stay on one replica, can well make it twice as slow as another.


def among(observed: Observed, replicas: Iterable[ObservedReplica]) -> Iterator[Problem]:
    """Yield a warning for each of these replicas that is much slower than the others of its service and release."""
    for existing in (each for each in replicas if each.gate_open):
        if not (own_times := _by_interval(observed, existing)):
            continue
        siblings = [
            _by_interval(observed, each)
            for each in observed.by_service[existing.service]
            if each.gate_open and each is not existing
            if each.replica.current.release == existing.replica.current.release
        ]
        intervals = [
            (own, [sibling[number] for sibling in siblings if number in sibling]) for number, own in own_times.items()
        ]
        if token_times.is_slower(intervals, MARGIN):
            its, theirs = (1000 * each.seconds / each.count for each in token_times.totals(intervals))
            name = existing.replica.name
            yield Problem(
                existing.host,
                f"{name} has lately taken {its:.0f} ms for each token, and its siblings {theirs:.0f}",
                f"`gaudi-fleet restart {observed.topology.name} {name}`; if it stays slow, suspect its cards",
            )


def _by_interval(observed: Observed, existing: ObservedReplica) -> dict[int, Latency]:
    survey = observed.surveys.get(existing.host)  # A host that an edit has taken out serves on, and is not asked.
    intervals = survey.intervals.get(existing.replica.name, ()) if survey else ()
    return {each.number: each.each_token for each in intervals}
