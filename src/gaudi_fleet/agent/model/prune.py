"""The things on a host that `gaudi-fleet prune` can remove."""

import enum
from dataclasses import dataclass


class ArtifactKind(str, enum.Enum):
    """The kinds, in the order of removal.

    Releases come after weights, because their records show which weights are ours.
    """

    WEIGHTS = "weights"
    IMAGE = "image"
    GRAPHS = "graphs"
    RELEASE = "release"
    AGENT = "agent"


@dataclass(frozen=True)
class Artifact:
    """One thing that could be removed, and its size."""

    kind: ArtifactKind
    name: str  # An image's reference, or a path.
    bytes: int
