"""Checks that each file system has room for the weights and compiled graphs that are still to come."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.agent.paths import STATE
from gaudi_fleet.plan import graph_caches, weights
from gaudi_fleet.plan.checks import shared_store
from gaudi_fleet.plan.checks.check import Check, Fault, Group, HostFacts, When
from gaudi_fleet.plan.model import Target

SPARE = 10**9  # An image's size is unknown before the pull, so a deploy makes this check again after it.


def check(facts: HostFacts) -> Iterator[Fault]:
    """Check that what the plan stages fits, and warn if the graph caches could later fill their disk."""
    if any(shared_store.check(facts)):
        return  # The free space was measured on the wrong disk, or on one that cannot be written to.
    yield from _space_faults(facts, facts.staged)

    # This is only a warning, because the caches may stay far below their limit.
    survey = facts.survey
    graphs = graph_caches.possible_growth(survey, facts.staged, facts.steps)
    shortfalls = _shortfalls(survey, facts.staged, facts.fleet.weights.path, graphs)
    if graphs and _file_system(survey, str(STATE)) in {_file_system(survey, folder) for folder, _, _ in shortfalls}:
        yield Fault(
            f"graph caches may grow by {graphs / 1e9:.0f} GB, which the disk of {STATE} has no room for",
            "free some space, or lower the size in PT_HPU_RECIPE_CACHE_CONFIG",
            warning=True,
        )


def check_candidates(facts: HostFacts) -> Iterator[Fault]:
    """Warn of each service whose weights would not fit. It is no error, since its replicas may all run elsewhere."""
    already_full = _space_faults(facts, ())
    prune = f"`gaudi-fleet prune {facts.observed.topology.name}`"
    for target in facts.candidates:
        for fault in _space_faults(facts, [target]):
            if fault not in already_full:
                what = f"{fault.what} for the weights of {target.service.name}"
                yield Fault(what, f"{fault.next_step}, as with {prune}", warning=True)


def _space_faults(facts: HostFacts, targets: Sequence[Target]) -> list[Fault]:
    graphs = graph_caches.expected_growth(facts.survey, facts.steps)
    return [
        Fault(
            f"the disk of {folder} has {free / 1e9:.1f} GB free, and {needed / 1e9:.1f} GB are needed",
            "free some space",
        )
        for folder, free, needed in _shortfalls(facts.survey, targets, facts.fleet.weights.path, graphs)
    ]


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
    """Return a key that is equal for folders which share their free space."""
    return survey.file_systems.get(folder, folder)


CHECKS = (
    Check("disk", Group.GAUDI, When.BEFORE_STAGING, check),
    Check("disk", Group.GAUDI, When.DOCTOR_ONLY, check_candidates),
)
