"""A shared store of weights must be mounted, or a download would make a private copy on the root disk."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.spec.model import Weights


def check(survey: Survey, store: Weights) -> Iterator[tuple[str, str]]:
    if not store.shared:
        return
    if survey.weights_mount.point == "/":
        yield (
            f"the shared store {store.path} is not mounted: that folder is on the root file system",
            "mount it (with `mount --bind`, on the host that exports it), or remove `weights.shared`",
        )
    elif not survey.weights_mount.writable:
        yield (
            f"root cannot write to the shared store {store.path}",
            "mount it read-write, and on NFS export it with no_root_squash",
        )
