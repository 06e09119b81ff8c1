"""Estimates how much more disk space a host's caches of compiled graphs will take."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gaudi_fleet.agent.model.replica import Release, Replica, graph_cache
from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.agent.paths import IN_GRAPHS
from gaudi_fleet.plan.model import ReplicaStep, Target


def expected_growth(survey: Survey, steps: Sequence[ReplicaStep]) -> int:
    """Return the bytes of the new caches that these steps create, each as large as its service's largest on this host.

    The caches that they replace free nothing, since they stay on the disk for a rollback.
    """
    present = [status.replica for status in survey.replicas]
    return sum(
        max((_size(survey, replica) for replica in present if replica.service == step.service), default=0)
        for step in steps
        if step.new and not _size(survey, step.new)
    )


def possible_growth(survey: Survey, targets: Sequence[Target], steps: Sequence[ReplicaStep]) -> int:
    """Return the bytes that the caches may still take after these steps, if every one grows to its limit."""
    releases = {**survey.releases, **{target.release.id: target.release for target in targets}}
    leaving = {step.old.name for step in steps if step.old}
    staying = (status.replica for status in survey.replicas if status.replica.name not in leaving)
    return sum(
        max(_limit(release) - _size(survey, replica), 0)
        for replica in (*staying, *(step.new for step in steps if step.new))
        if (release := releases.get(replica.current.release))
    )


def _size(survey: Survey, replica: Replica) -> int:
    return survey.graph_caches.get(str(graph_cache(replica)), 0)


def _limit(release: Release) -> int:
    """Return the size limit of a replica's cache in bytes.

    The configured size applies to each rank. A cache that is configured outside our folder is not counted.
    """
    setting = re.match(rf"{IN_GRAPHS}[^,]*,[^,]*,\s*(\d+)", release.env.get("PT_HPU_RECIPE_CACHE_CONFIG", ""))
    return int(setting[1]) * 2**20 * release.cards if setting else 0
