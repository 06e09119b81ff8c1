"""Stores one JSON record in several files, so that it survives a damaged file and can be saved when one disk is full.

Each write lists the hashes of the contents that it supersedes. So the newest is known without a clock, even if one file
could not be written, and an earlier version of the agent, which knows only the first file, can still update it.
"""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from .. import codec, store
from ..model.damage import Damage
from ..model.file import digest

T = TypeVar("T")


@dataclass(frozen=True)
class _Version(Generic[T]):
    """The readable content of one of a record's files."""

    value: T
    content: bytes
    supersedes: tuple[str, ...]


class MirroredRecord(Generic[T]):
    """One record that is stored at `path` and at each of `copies`. These files are called its places."""

    def __init__(self, kind: type[T], path: Path, *copies: Path) -> None:
        self._kind, self.path, self._places = kind, path, (path, *copies)

    def read(self) -> T | None:
        """Return the newest value that can be read, or None if there is none."""
        newest = self._newest(self._contents())
        return newest.value if newest else None

    def exists(self) -> bool:
        return any(map(os.path.exists, self._places))

    def up_to_date(self) -> list[Path]:
        """Return the places that have the newest value."""
        contents = self._contents()
        newest = self._newest(contents)
        return [place for place, content in contents.items() if newest and content == newest.content]

    def save(self, value: T, or_erase: bool = False) -> None:
        """Write every place that can be written, and raise OSError if none can.

        With `or_erase`, a place that keeps its old value is emptied, which works on a full disk too.
        """
        before, errors = self._contents(), dict[Path, OSError]()
        for place in self._places:
            # An older agent may write the same bytes to the main file again. So that file's old content is listed as
            # superseded only if the file could not be overwritten.
            outdated = {_hash(content) for each, content in before.items() if each != self.path or each in errors}
            try:
                store.save(place, {**codec.encode(value), "supersedes": sorted(outdated)})
            except OSError as error:
                errors[place] = error
                if or_erase:
                    with contextlib.suppress(OSError):
                        os.truncate(place, 0)
        if len(errors) == len(self._places):
            raise errors[self.path]

    def delete(self) -> None:
        for place in reversed(self._places):
            if place.exists():
                place.unlink()

    def damage(self) -> Iterator[Damage]:
        """Yield the places that are damaged. A copy may be absent, since a reboot or an earlier version leaves none."""
        contents = self._contents()
        newest = self._newest(contents)
        for place in self._places:
            if fault := store.fault(self._kind, place):
                yield Damage(str(place), fault)
            elif place == self.path and newest and contents.get(place) != newest.content:
                yield Damage(str(place), "is out of date" if place in contents else "is missing")

    def mend(self) -> None:
        """Write the newest content to every place. If no place can be read, delete them all.

        A `save` at the same moment is not undone, since it supersedes the very bytes that are copied here.
        """
        contents = self._contents()
        if (newest := self._newest(contents)) is None:
            self.delete()
            return
        for place in self._places:
            if contents.get(place) != newest.content:
                store.write(place, newest.content)

    def _contents(self) -> dict[Path, bytes]:
        """Read the places in the reverse of the write order, so that a record being saved never looks outdated."""
        found = {}
        for place in reversed(self._places):
            with contextlib.suppress(OSError):
                found[place] = place.read_bytes()
        return dict(reversed(found.items()))

    def _newest(self, contents: dict[Path, bytes]) -> _Version[T] | None:
        return _newest(cast(Any, self._kind), tuple(contents.items()))


# The gate reads the same few records for every health check. The cache key is their bytes, so no entry can go stale.
# Callers share the value that they get, and must not change it.
@functools.lru_cache(maxsize=32)
def _newest(kind: type[T], contents: tuple[tuple[Path, bytes], ...]) -> _Version[T] | None:
    versions = []
    for content, place in {content: place for place, content in contents}.items():
        with contextlib.suppress(store.DamagedState):
            value, document = store.parse(kind, place, content)
            earlier = document.get("supersedes")
            versions.append(_Version(value, content, tuple(earlier) if isinstance(earlier, list) else ()))
    current = (each for each in versions if not any(_hash(each.content) in other.supersedes for other in versions))
    return next(current, None)


def _hash(content: bytes) -> str:
    return digest(content)[:16]
