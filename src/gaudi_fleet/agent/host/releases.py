"""Reads the release folders on this host, and checks that their files are still as they were written.

A release is one deployed version of a service. Its folder holds the launch script and the patches for vLLM. A truncated
script or patch may well run, and start an engine that answers wrongly.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from .. import codec, paths, store
from ..model.damage import Damage, Remedy
from ..model.file import digest, short_hash
from ..model.replica import Release


@dataclass(frozen=True)
class Manifest:
    """The part of release.json that has the hash of each file under cookbook/. Earlier versions did not write it."""

    digests: Mapping[str, str]


def record_of(release: str) -> Path:
    return paths.RELEASES / release / "release.json"


def find(release: str) -> Release | None:
    return store.find(Release, record_of(release))


def save(folder: Path, release: Release) -> None:
    """Write release.json into a folder that has all the other files."""
    manifest = Manifest(_digests(folder / "cookbook"))
    store.save(folder / "release.json", {**codec.encode(release), **codec.encode(manifest)})


def whole() -> dict[str, Release]:
    """Return the releases that are not damaged, by id."""
    staged = store.load_all(Release, paths.RELEASES, "[!.]*/release.json")
    return {release.id: release for release in staged if not any(damage(release.id))}


def damage(id: str) -> Iterator[Damage]:
    folder, record = paths.RELEASES / id, record_of(id)
    if (release := find(id)) is None:
        yield Damage(str(record), store.fault(Release, record) or "is missing", Remedy.STAGE)
        return
    if fault := _launch_fault(folder / "launch.sh"):
        yield Damage(str(folder / "launch.sh"), fault, Remedy.STAGE)
    cookbook, found = folder / "cookbook", _digests(folder / "cookbook")
    if manifest := store.find(Manifest, record):
        for name in (name for name, wanted in manifest.digests.items() if found.get(name) != wanted):
            yield Damage(str(cookbook / name), "has changed" if name in found else "is missing", Remedy.STAGE)
    elif short_hash(found) != release.files:
        yield Damage(str(cookbook), "has a file that is missing or has changed", Remedy.STAGE)


def _launch_fault(path: Path) -> str:
    """Say whether launch.sh has lost its end, which is one command over several lines. An edit by hand is allowed."""
    try:
        script = path.read_bytes()
    except OSError:
        return "is missing"
    is_whole = b"\nexec " in script and script.endswith(b"\n") and not script.endswith(b"\\\n")
    return "" if is_whole else "is cut short" if script else "is empty"


def _digests(folder: Path) -> dict[str, str]:
    found = {}
    for top, _, names in os.walk(folder):
        for path in (os.path.join(top, name) for name in names if not top.endswith("__pycache__")):
            try:
                with open(path, "rb", buffering=0) as file:
                    found[path.removeprefix(f"{folder}/")] = digest(file.read())
            except OSError:
                continue
    return found
