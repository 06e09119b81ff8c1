"""The things on a host that `gaudi-fleet prune` can remove."""

import enum
from dataclasses import dataclass


class ArtifactKind(str, enum.Enum):
    """In the order of removal. A release goes late, since its record is what says that its weights are ours."""

    WEIGHTS = "weights"
    IMAGE = "image"
    GRAPHS = "graphs"
    RELEASE = "release"
    AGENT = "agent"


@dataclass(frozen=True)
class Artifact:
    kind: ArtifactKind
    name: str  # an image's reference, or a path
    bytes: int
