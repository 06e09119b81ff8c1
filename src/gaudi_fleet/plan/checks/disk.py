"""There must be room for the weights that are still to come."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gaudi_fleet.agent.survey import Survey
from gaudi_fleet.plan.model import Target

SPARE = 10**9  # an image's size is unknown before the pull, which fails early enough by itself


def check(survey: Survey, targets: Sequence[Target], weights_path: str) -> Iterator[tuple[str, str]]:
    sizes = {target.release.weights: target.weights_size for target in targets}
    to_come = sum(
        max(size - survey.partial_weights.get(folder, 0), 0)
        for folder, size in sizes.items()
        if folder and folder not in survey.weights
    )
    for folder, free in sorted(survey.free_bytes.items()):
        if folder == weights_path and not to_come:
            continue
        needed = SPARE + (to_come if folder == weights_path else 0)
        if free < needed:
            yield (
                f"the disk of {folder} has {free / 1e9:.1f} GB free, and {needed / 1e9:.1f} GB are needed",
                "free some space",
            )
