"""Lists and removes the images, weights, compiled graphs and old versions that gaudi-fleet has put on this host.

The controller (the machine that runs `gaudi-fleet prune`) decides what is still needed.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from .. import paths, process, store
from ..model.image import ImageVersions
from ..model.prune import Artifact, ArtifactKind
from ..model.replica import Release
from ..rpc.calls import change, query
from . import download_lock, images
from .weights import COMPLETE

HASH = "[0-9a-f]" * 12


@query
def read(weights_path: str) -> tuple[Artifact, ...]:
    """Return everything here that could be removed, whether or not it is still needed, with its size."""
    found = {
        ArtifactKind.WEIGHTS: _weights(weights_path),
        ArtifactKind.GRAPHS: paths.GRAPHS.glob(HASH),
        ArtifactKind.RELEASE: paths.RELEASES.glob(HASH),
        ArtifactKind.AGENT: _old_agents(),
    }
    files = (
        Artifact(kind, str(path), _size(path))
        for kind in found
        for path in sorted(found[kind])
        if not path.is_symlink()
    )
    return (*_images(), *files)


@change
def remove(item: Artifact) -> None:
    path = Path(item.name)
    if item.kind is ArtifactKind.IMAGE:
        process.run("docker", "image", "rm", item.name, timeout=600)  # This is never forced.
        images.record_of(item.name).unlink(missing_ok=True)
    elif item.kind is ArtifactKind.AGENT:
        path.unlink()
    elif item.kind is ArtifactKind.WEIGHTS:
        _remove_weights(path)
    else:
        # This goes first, so that a half-removed release is never taken for a whole one.
        (path / "release.json").unlink(missing_ok=True)
        shutil.rmtree(path)


def _weights(store_path: str) -> set[Path]:
    """Return the folders of complete or begun downloads, also those that a change of `weights.path` left behind."""
    releases = store.load_all(Release, paths.RELEASES, f"{HASH}/release.json")
    folders = {*Path(store_path).glob("*/*"), *(Path(release.weights) for release in releases if release.weights)}
    return {
        folder
        for folder in folders
        if folder.is_dir() and ((folder / COMPLETE).exists() or download_lock.lock_file(folder).exists())
    }


def _remove_weights(folder: Path) -> None:
    with download_lock.unused(folder):
        # This goes first, so that a half-removed model is never taken for a whole one.
        (folder / COMPLETE).unlink(missing_ok=True)
        shutil.rmtree(folder)
        download_lock.lock_file(folder).unlink()
    with contextlib.suppress(OSError):  # The model has other revisions.
        folder.parent.rmdir()


def _images() -> Iterator[Artifact]:
    """Yield the images that we pulled, except any that somebody has since tagged or made a container from."""
    for ref in (image.ref for image in store.load_all(ImageVersions, paths.IMAGES) if image.pulled):
        done = process.attempt("docker", "image", "inspect", "--format={{json .}}", ref)
        if done.returncode:
            continue
        image = json.loads(done.stdout)
        tagged = any("@" not in tag for tag in image["RepoTags"] or ())
        if not tagged and not process.run("docker", "ps", "--all", "--quiet", f"--filter=ancestor={image['Id']}"):
            yield Artifact(ArtifactKind.IMAGE, ref, image["Size"])


def _old_agents() -> list[Path]:
    """Return the agents that are not in use.

    The newest of the old ones is kept, because an engine that began to drain or wait before the last upgrade still
    reads it.
    """
    others = (agent for agent in paths.AGENTS.glob(f"{HASH}.pyz") if agent.resolve() != paths.AGENT.resolve())
    return sorted(others, key=lambda agent: agent.stat().st_mtime)[:-1]


def _size(path: Path) -> int:
    total = 0
    for file in [path] if path.is_file() else (Path(top, name) for top, _, names in os.walk(path) for name in names):
        with contextlib.suppress(FileNotFoundError):  # An engine evicts graphs as it runs.
            total += file.lstat().st_size
    return total
