"""Stores blueprints: for each release (a deployed version of a service), all that is needed to set it up on a host.

The hosts that keep the fleet's deployment record store one for each release that replicas run or could be rolled back
to.
"""

from __future__ import annotations

from pathlib import Path

from .. import paths, store
from ..errors import HostError
from ..model.applied import Blueprint
from ..rpc.calls import change, query


def present() -> tuple[str, ...]:
    """Return the ids of the releases whose blueprint is here and was not cut short."""
    return tuple(path.stem for path in sorted(paths.BLUEPRINTS.glob("[!.]*.json")) if _is_whole(path))


def cut_short() -> list[Path]:
    return [path for path in sorted(paths.BLUEPRINTS.glob("[!.]*.json")) if not _is_whole(path)]


@query
def read(release: str) -> Blueprint:
    if blueprint := store.load(Blueprint, paths.BLUEPRINTS / f"{release}.json"):
        return blueprint
    raise HostError(f"has no stored record of the release {release}")


@change
def write(new: tuple[Blueprint, ...], needed: tuple[str, ...]) -> None:
    """Store the new blueprints, and delete those of all but the `needed` releases."""
    for blueprint in new:
        store.save(paths.BLUEPRINTS / f"{blueprint.release.id}.json", blueprint)
    for path in paths.BLUEPRINTS.glob("*.json"):
        if path.stem not in needed:
            path.unlink()


def _is_whole(path: Path) -> bool:
    """Whether a file ends like a complete JSON object. Only its end is read, since every host survey calls this."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 2, 0))
        return file.read() == b"\n}"
