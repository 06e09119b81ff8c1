"""Reads this host's counts of requests and tokens for each API key, and compacts the files that hold them.

Each service has a folder. Engines and the access log append to hourly journals there, `HOUR-ID.jsonl`, and finished
journals are merged into `DAY.json`, so that the folder stays small and quick to read. A day's file lists the journals
that it includes, so that nothing is lost or counted twice after a crash or by a concurrent reader.
"""

from __future__ import annotations

import calendar
import contextlib
import fcntl
import itertools
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

from .. import codec, paths, store
from ..errors import HostError
from ..model.file import short_hash
from ..model.usage import (
    BY_HOUR_FOR,
    BY_SECOND_FOR,
    CLOCK_MARGIN,
    DAY,
    HOUR,
    KEPT_FOR,
    HostUsage,
    UsageOfDay,
    UsageRecord,
    summed,
)
from ..rpc.calls import change, query
from . import disks

DATE = "[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]"
JOURNALS, DAYS = f"{DATE}T[0-2][0-9]-*.jsonl", f"{DATE}.json"


@query(timeout_factor=4)
def read(since: int, until: int | None) -> HostUsage:
    found = _read(since, until or float("inf"), step=None)
    if found.services and disks.unwritable([str(paths.USAGE)]):
        waiting = f"the disk of {paths.USAGE} is full or read-only, so new counts wait in memory"
        return HostUsage(found.services, (*found.damage, waiting))
    return found


@query
def export() -> HostUsage:
    """Return all the counts, as finely as they are kept."""
    return _read(0, float("inf"), step=1)


@change
def adopt(origin: str, counts: HostUsage) -> None:
    """Take over another host's counts, as journals. Their names follow from their content, so a repeat adds nothing."""
    for service, used in counts.services.items():
        for hour, lines in itertools.groupby(used, lambda each: time.strftime("%Y-%m-%dT%H", time.gmtime(each.at))):
            text = "".join(f"{codec.dumps(line)}\n" for line in lines)
            store.write(paths.USAGE / service / f"{hour}-{short_hash([origin, text])}.jsonl", text.encode())


@change
def discard(keep_files: bool) -> str | None:
    """Stop reporting counts that another host has adopted. With `keep_files`, move them aside and return the folder."""
    import shutil  # It is slow to import, and every gate imports this module.

    if keep_files:
        return str(paths.USAGE.rename(paths.USAGE.with_name(f"usage.damaged-{int(time.time())}")))
    for folder in _folders():
        shutil.rmtree(folder)
    return None


def sum_up_forever() -> None:
    """Sum up the journals once an hour. Every gate and the access log run this in a thread."""
    while True:
        sum_up(time.time())
        time.sleep(HOUR)


def sum_up(now: float) -> None:
    """Merge finished journals into daily files, reduce old days from hourly to daily totals, and delete the oldest."""
    for folder in _folders():
        with contextlib.suppress(OSError), _alone_in(folder):
            journals: dict[Path, list[Path]] = {day: [] for day in folder.glob(DAYS)}
            for journal in folder.glob(JOURNALS):
                if now - _start(journal) > HOUR + BY_SECOND_FOR + CLOCK_MARGIN:
                    journals.setdefault(folder / f"{journal.name[:10]}.json", []).append(journal)
            for day, finished in journals.items():
                with contextlib.suppress(HostError, OSError):  # Its journals stay, and `read` names what is damaged.
                    _sum_up_day(day, finished, age=now - _start(day) - DAY - CLOCK_MARGIN)


def _sum_up_day(path: Path, journals: list[Path], age: float) -> None:
    day = store.load(UsageOfDay, path) or UsageOfDay()
    used, damage = list(day.used), list[str]()
    for journal in journals:
        if journal.name not in day.journals:
            used += summed(_lines(journal, damage), HOUR)
    for line in damage:
        print(line, flush=True)
    names = sorted({*(day.journals if age < BY_HOUR_FOR else ()), *(journal.name for journal in journals)})
    updated = UsageOfDay(summed(used, HOUR if age < BY_HOUR_FOR else DAY), tuple(names))
    if updated != day:
        store.save(path, updated)
    for finished in (*journals, path) if age > KEPT_FOR else journals:
        finished.unlink()


def _read(since: int, until: float, step: int | None) -> HostUsage:
    damage: list[str] = []
    services = {}
    for folder in _folders():
        try:
            services[folder.name] = summed(_used(folder, since, until, step, damage), step)
        except OSError as error:
            damage.append(f"{error.filename or folder} cannot be read: {error.strerror}")
    return HostUsage(services, tuple(damage))


def _used(folder: Path, since: int, until: float, step: int | None, damage: list[str]) -> Iterator[UsageRecord]:
    def overlapping(pattern: str, length: int) -> list[Path]:
        return [path for path in sorted(folder.glob(pattern)) if since - length < _start(path) < until]

    # Read the journals first. One that is merged meanwhile is then found in its day's file, which lists it.
    journals = {
        path.name: summed((line for line in _lines(path, damage) if since <= line.at < until), step)
        for path in overlapping(JOURNALS, HOUR)
    }
    for path in overlapping(DAYS, DAY):
        try:
            day = store.load(UsageOfDay, path) or UsageOfDay()
        except (HostError, OSError) as error:
            damage.append(str(error))
            continue
        yield from (each for each in day.used if since <= each.at < until)
        journals = {name: used for name, used in journals.items() if name not in day.journals}
    yield from (each for used in journals.values() for each in used)


def _lines(journal: Path, damage: list[str]) -> Iterator[UsageRecord]:
    """Yield a journal's lines. A last line with no newline is being written or was torn by a power cut, so skip it."""
    with contextlib.suppress(FileNotFoundError), journal.open("rb") as file:
        unreadable = 0
        for line in file:
            try:
                if line.endswith(b"\n"):
                    yield codec.decode(UsageRecord, json.loads(line))
            except ValueError:
                unreadable += 1
        if unreadable:
            damage.append(f"{journal} is damaged: {unreadable} of its lines cannot be read")


def _folders() -> list[Path]:
    return sorted(folder for folder in paths.USAGE.glob("*") if folder.is_dir())


def _start(path: Path) -> int:
    """Return when the hour or the day begins that a file is named after."""
    year, month, day = map(int, path.name[:10].split("-"))
    hour = int(path.name[11:13]) if path.suffix == ".jsonl" else 0
    return calendar.timegm((year, month, day, hour, 0, 0))


@contextlib.contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """Lock a folder, or raise BlockingIOError if another process is at work in it."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
