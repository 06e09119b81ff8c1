"""Each file system must have room for all that is still to come to it: weights and compiled graphs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.agent.paths import STATE
from gaudi_fleet.plan import graph_caches, weights
from gaudi_fleet.plan.model import ReplicaStep, Target

SPARE = 10**9  # An image's size is unknown before the pull, so a deploy makes this check again after it.


def check(
    survey: Survey, targets: Sequence[Target], weights_path: str, steps: Sequence[ReplicaStep] = ()
) -> Iterator[tuple[str, str]]:
    graphs = graph_caches.expected_growth(survey, steps)
    for folder, free, needed in _shortfalls(survey, targets, weights_path, graphs):
        yield (
            f"the disk of {folder} has {free / 1e9:.1f} GB free, and {needed / 1e9:.1f} GB are needed",
            "free some space",
        )


def check_graph_limits(
    survey: Survey, targets: Sequence[Target], weights_path: str, steps: Sequence[ReplicaStep] = ()
) -> Iterator[tuple[str, str]]:
    """Yield a warning if the graph caches could fill their disk. It stops nothing, as they may stay far smaller."""
    graphs = graph_caches.possible_growth(survey, targets, steps)
    short = {_file_system(survey, folder) for folder, _, _ in _shortfalls(survey, targets, weights_path, graphs)}
    if graphs and _file_system(survey, str(STATE)) in short:
        yield (
            f"graph caches may grow by {graphs / 1e9:.0f} GB, which the disk of {STATE} has no room for",
            "free some space, or lower the size in PT_HPU_RECIPE_CACHE_CONFIG",
        )


def _shortfalls(
    survey: Survey, targets: Sequence[Target], weights_path: str, graphs: int
) -> Iterator[tuple[str, int, int]]:
    """Yield a folder, the free bytes and the needed bytes of each file system that has too little room."""
    downloads: dict[str, int] = {}
    for target in targets:
        if size := weights.bytes_to_fetch(survey, target):
            folder = str(target.release.weights)
            downloads[folder] = max(size, downloads.get(folder, 0))
    needs = {folder: 0 for folder in survey.free_bytes if folder != weights_path or downloads}
    for folder, size in ((str(STATE), graphs), (weights_path, sum(downloads.values()))):
        if folder in needs:
            needs[folder] += size

    by_file_system: dict[int | str, list[str]] = {}
    for folder in sorted(needs):
        by_file_system.setdefault(_file_system(survey, folder), []).append(folder)
    for folders in by_file_system.values():
        free, needed = survey.free_bytes[folders[0]], SPARE + sum(needs[folder] for folder in folders)
        if weights_path in folders:
            free += sum(survey.reclaimable_weights.get(folder, 0) for folder in downloads)
        if free < needed:
            yield max(folders, key=needs.__getitem__), free, needed


def _file_system(survey: Survey, folder: str) -> int | str:
    return survey.file_systems.get(folder, folder)
