"""Finds a service's canary replicas, and reads from their records whether each is in progress or paused.

A canary's record carries a `CanaryMark` until it is promoted. No other state exists, so a run on any machine sees the
same canaries. While the canary's host is unreachable, the record's copy in the ledger (the fleet's deployment record)
is used.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from gaudi_fleet.agent.model.replica import CanaryMark, Replica
from gaudi_fleet.plan.observed import Observed, ObservedReplica, ReplicaKey


def old_replicas(replicas: Iterable[ObservedReplica]) -> list[ObservedReplica]:
    """Return the replicas that have passed their probes, and are no canary."""
    return [each for each in replicas if each.replica.current.since and not each.replica.current.canary]


def is_promoted(release: str, replicas: Iterable[ObservedReplica]) -> bool:
    """Whether a replica that is not a canary has passed its probes on this release."""
    return any(each.replica.current.release == release for each in old_replicas(replicas))


def among(replicas: Sequence[ObservedReplica]) -> list[ObservedReplica]:
    """Return the canaries among these replicas, newest first.

    A marked replica is not a canary any more once the rollout has gone on without it, as it can while it is held.
    """
    if not (marked := [each for each in replicas if each.replica.current.canary]):
        return []
    latest = max(map(_age_rank, old_replicas(replicas)), default=0)
    found = (e for e in marked if _age_rank(e) >= latest and not is_promoted(e.replica.current.release, replicas))
    return sorted(found, key=_age_rank, reverse=True)


def readable(key: ReplicaKey, observed: Observed) -> ObservedReplica | None:
    """Return a canary as its own host reports it, or None if it has gone or its host does not answer."""
    return next((each for each in observed.replicas if each.key == key and each.host in observed.surveys), None)


def mark_of(existing: ObservedReplica) -> CanaryMark:
    mark = existing.replica.current.canary
    assert mark is not None
    return mark


def is_extra(existing: ObservedReplica) -> bool:
    """Whether a replica is a canary that has replaced none, and so does not count towards its service's size."""
    return bool((mark := existing.replica.current.canary) and mark.added)


def with_mark(replica: Replica, mark: CanaryMark | None) -> Replica:
    return replace(replica, current=replace(replica.current, canary=mark))


def with_marks_of(records: Mapping[str, Sequence[Replica]], observed: Observed) -> Observed:
    """Return the observed fleet with the canary marks of these records, which are given by host.

    The balancers' traffic shares are computed from the marks.
    """
    for host, written in records.items():
        marks, survey = {each.name: each.current.canary for each in written}, observed.surveys[host]
        statuses = tuple(
            replace(each, replica=with_mark(each.replica, marks.get(each.replica.name, each.replica.current.canary)))
            for each in survey.replicas
        )
        if statuses != survey.replicas:
            observed = observed.with_survey(host, replace(survey, replicas=statuses))
    return observed


def _age_rank(existing: ObservedReplica) -> float:
    """Return when a replica passed its probes. One that has not passed them yet counts as the newest."""
    return existing.replica.current.since or float("inf")
