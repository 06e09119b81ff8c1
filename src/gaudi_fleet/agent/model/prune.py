"""Defines the types for what `gaudi-fleet prune` can delete from a host: weights, images, compiled graphs and more."""

import enum
from dataclasses import dataclass


class ArtifactKind(str, enum.Enum):
    """The kinds of things that can be deleted, in the order of deletion.

    Releases (the stored engine configurations) come after weights, because their records show which weights are ours.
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
