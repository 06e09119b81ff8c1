"""Builds the report of `gaudi-fleet top`: each service's and replica's load, from a series of readings of the hosts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from gaudi_fleet.agent.model.activity import Activity, HostActivity, Latency, ReplicaActivity
from gaudi_fleet.agent.model.replica import Phase, Replica
from gaudi_fleet.errors import Problem
from gaudi_fleet.plan.sizing import Advice, ServiceLoad, advise, load_of

DEFAULT_BATCH_SIZE = 256  # vLLM's, without --max-num-seqs.


@dataclass(frozen=True)
class Snapshot:
    """The newest reading of each host that answers, and why each of the others does not."""

    at: float
    hosts: Mapping[str, HostActivity]
    away: Mapping[str, str]

    def replicas(self) -> Iterator[tuple[str, ReplicaActivity]]:
        return ((host, each) for host, found in self.hosts.items() for each in found.replicas)


@dataclass(frozen=True)
class Figures:
    """The metrics of a replica or a service. A field is None if it is unknown, or is a mean over no requests."""

    running: int | None = None
    waiting: int | None = None
    output_tokens_per_second: float | None = None
    prompt_tokens_per_second: float | None = None
    first_token_seconds: float | None = None
    each_token_seconds: float | None = None
    queue_seconds: float | None = None
    preemptions: int | None = None
    kv_cache: float | None = None  # The share in use.
    memory_used_mib: int | None = None  # Of all the cards together.
    memory_total_mib: int | None = None
    temperature_celsius: int | None = None  # Of the hottest card.


@dataclass(frozen=True)
class ReplicaTop:
    name: str
    host: str
    phase: Phase
    figures: Figures


@dataclass(frozen=True)
class ServiceTop:
    name: str
    serving: int
    figures: Figures
    advice: Advice | None
    replicas: tuple[ReplicaTop, ...]


@dataclass(frozen=True)
class FleetTop:
    """The whole report. The fields are the keys of `top --json`."""

    fleet: str
    seconds: float  # The length of the period on which the advice rests.
    services: tuple[ServiceTop, ...]
    problems: tuple[Problem, ...]


@dataclass(frozen=True)
class _ReplicaSeries:
    """One replica as it is now, with its engine's readings at the start of the whole period and of its recent part."""

    host: str
    now: ReplicaActivity
    first: Activity | None
    recent: Activity | None


def fleet_top(
    fleet: str, history: Sequence[Snapshot], last_known: Mapping[str, Sequence[Replica]], recent_seconds: float
) -> FleetTop:
    """Build the report. Rates and means cover the `recent_seconds`, and the advice all of the history.

    `last_known` has the replicas of each host, for those that are away.
    """
    now = history[-1]
    first, recent = _earliest(history), _earliest(each for each in history if now.at - each.at <= recent_seconds)
    tracks: dict[str, list[_ReplicaSeries]] = {}
    for host, each in now.replicas():
        track = _ReplicaSeries(host, each, first.get((host, each.start)), recent.get((host, each.start)))
        tracks.setdefault(each.status.replica.service, []).append(track)
    away: dict[str, list[ReplicaTop]] = {}
    for host in now.away:
        for replica in last_known.get(host, ()):
            away.setdefault(replica.service, []).append(ReplicaTop(replica.name, host, Phase.UNREACHABLE, Figures()))
    readings = [_readings(snapshot) for snapshot in history]
    services = tuple(
        _service(name, tracks.get(name, ()), away.get(name, ()), now, [each[name] for each in readings if name in each])
        for name in sorted({*tracks, *away})
    )
    problems = tuple(Problem(host, why) for host, why in sorted(now.away.items()))
    return FleetTop(fleet, round(now.at - history[0].at, 1), services, problems)


def _service(
    name: str,
    tracks: Sequence[_ReplicaSeries],
    away: Sequence[ReplicaTop],
    now: Snapshot,
    readings: Sequence[ServiceLoad],
) -> ServiceTop:
    rows = [ReplicaTop(t.now.status.replica.name, t.host, t.now.status.phase, _figures([t], now)) for t in tracks]
    serving = [track for track in tracks if track.now.status.phase is Phase.SERVING]
    advice = None
    # One reading shows no trend, and a replica that cannot be read may be carrying any load.
    if len(readings) > 1 and serving and not away and all(track.now.activity for track in serving):
        spans = [(track.first, track.now.activity) for track in serving if track.first and track.now.activity]
        queue_seconds = _mean(spans, lambda activity: activity.queue) or 0
        advice = advise(readings, len(serving), queue_seconds, sum(b.preemptions - a.preemptions for a, b in spans))
    replicas = tuple(sorted((*rows, *away), key=lambda row: (len(row.name), row.name, row.host)))
    return ServiceTop(name, len(serving), _figures(tracks, now), advice, replicas)


def _earliest(snapshots: Iterable[Snapshot]) -> dict[tuple[str, str], Activity]:
    """Return the first reading of each start of an engine, by its host and start."""
    found: dict[tuple[str, str], Activity] = {}
    for snapshot in snapshots:
        for host, each in snapshot.replicas():
            if each.activity:
                found.setdefault((host, each.start), each.activity)
    return found


def _readings(snapshot: Snapshot) -> dict[str, ServiceLoad]:
    found: dict[str, ServiceLoad] = {}
    for _, each in snapshot.replicas():
        if each.activity and each.status.phase is Phase.SERVING:
            replica = each.status.replica
            load = load_of(each.activity, replica.current.suite.subject.max_seqs or DEFAULT_BATCH_SIZE)
            others = found.get(replica.service, ServiceLoad(0, 0))
            found[replica.service] = ServiceLoad(others.load + load, others.waiting + each.activity.waiting)
    return found


def _figures(tracks: Sequence[_ReplicaSeries], now: Snapshot) -> Figures:
    current = [track.now.activity for track in tracks if track.now.activity]
    spans = [(a, b) for track in tracks if (a := track.recent) and (b := track.now.activity) and b.at > a.at]
    cards = [
        card
        for track in tracks
        for card in now.hosts[track.host].cards
        if card.module in track.now.status.replica.current.modules
    ]

    def rate(counter: Callable[[Activity], float]) -> float | None:
        return round(sum((counter(b) - counter(a)) / (b.at - a.at) for a, b in spans), 1) if spans else None

    return Figures(
        running=_total(activity.running for activity in current),
        waiting=_total(activity.waiting for activity in current),
        output_tokens_per_second=rate(lambda activity: activity.output_tokens),
        prompt_tokens_per_second=rate(lambda activity: activity.prompt_tokens),
        first_token_seconds=_mean(spans, lambda activity: activity.first_token),
        each_token_seconds=_mean(spans, lambda activity: activity.each_token),
        queue_seconds=_mean(spans, lambda activity: activity.queue),
        preemptions=_total(int(b.preemptions - a.preemptions) for a, b in spans),
        kv_cache=round(fmean(activity.kv_cache for activity in current), 4) if current else None,
        memory_used_mib=_total(card.used_mib for card in cards),
        memory_total_mib=_total(card.total_mib for card in cards),
        temperature_celsius=max((card.celsius for card in cards if card.celsius), default=None),
    )


def _total(numbers: Iterable[int | None]) -> int | None:
    known = [number for number in numbers if number is not None]
    return sum(known) if known else None


def _mean(spans: Sequence[tuple[Activity, Activity]], latency: Callable[[Activity], Latency]) -> float | None:
    count = sum(latency(b).count - latency(a).count for a, b in spans)
    return round(sum(latency(b).seconds - latency(a).seconds for a, b in spans) / count, 4) if count > 0 else None
