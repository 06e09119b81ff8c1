"""Builds the report of `gaudi-fleet usage`: adds up the hosts' request and token counts by API key and service."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass, fields
from datetime import datetime, timezone

from gaudi_fleet.agent.model.usage import COUNTS, UNKNOWN, HostUsage, UsageRecord, step_at, summed
from gaudi_fleet.agent.text import moment
from gaudi_fleet.errors import InputError, Problem
from gaudi_fleet.spec.locations import quoted
from gaudi_fleet.spec.scalars import seconds_in
from gaudi_fleet.spec.validation import InvalidValue


@dataclass(frozen=True)
class UsageRow:
    """One key's use of one service. The fields are the keys of `usage` in the JSON, and the columns of the CSV."""

    key: str | None  # None for the requests that had no named key.
    service: str | None  # None for the refusals that came before the model was known.
    requests: int
    refusals: int
    prompt_tokens: int
    cached_tokens: int
    output_tokens: int


@dataclass(frozen=True)
class FleetUsage:
    """The whole report. The fields are the keys of `usage --json`."""

    fleet: str
    since: int
    until: int | None  # None for a period that runs up to now.
    usage: tuple[UsageRow, ...]
    unreadable: tuple[str, ...]  # The hosts whose counts are missing, wholly or in part.
    problems: tuple[Problem, ...]


def period(since: str, until: str | None, now: float) -> tuple[int, int | None]:
    """Return the period that --since and --until name, with each end rounded down to the hosts' time resolution."""
    start = aligned(_moment("--since", since, now), now)
    end = None if until is None else aligned(_moment("--until", until, now), now)
    if start > now:
        raise InputError(Problem("--since", f"{moment(start)} is in the future"))
    if end is not None and end <= start:
        raise InputError(
            Problem("--until", f"{moment(end)} is not after the start, {moment(start)}", "set --since too")
        )
    return start, end


def _moment(option: str, typed: str, now: float) -> float:
    try:
        if not re.match(r"\s*\d{4}-", typed):
            return max(now - seconds_in(typed), 0)
        when = datetime.fromisoformat(typed.strip().removesuffix(" UTC"))
        return max(when.replace(tzinfo=when.tzinfo or timezone.utc).timestamp(), 0)
    except (InvalidValue, ValueError):
        examples = "write it like 90m, 24h, 30d, 2026-03-01 or 2026-03-01T08:00"
        raise InputError(Problem(option, f"{quoted(typed)} is neither an age nor a date", examples)) from None


def aligned(when: float, now: float) -> int:
    """Move a moment back to the start of its second, hour or day, whichever is the finest that hosts still have."""
    return int(when - when % step_at(now - when))


def fleet_usage(
    fleet: str, since: int, until: int | None, found: Mapping[str, HostUsage], unread: Mapping[str, str]
) -> FleetUsage:
    """Add up the hosts' counts. `unread` gives the reason for each host whose counts could not be read."""
    by_service: dict[str, list[UsageRecord]] = {}
    for host in found.values():
        for service, used in host.services.items():
            by_service.setdefault(service, []).extend(used)
    totals = {(each.key, service): each for service, used in by_service.items() for each in summed(used, None)}
    rows = tuple(
        UsageRow(_known(key), _known(service), *(getattr(totals[key, service], name) for name in COUNTS))
        for key, service in sorted(totals)
    )
    problems = (
        *(Problem(host, why, "its counts are missing from these totals") for host, why in unread.items()),
        *(Problem(name, line, "those counts are missing") for name, host in found.items() for line in host.damage),
    )
    return FleetUsage(fleet, since, until, rows, tuple(sorted({problem.where for problem in problems})), problems)


def as_csv(rows: Iterable[UsageRow]) -> str:
    """Return the rows as CSV. A name that a spreadsheet would take for a formula gets an apostrophe before it."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(field.name for field in fields(UsageRow))
    for row in rows:
        writer.writerow(
            re.sub(r"^(?=[\s=+@'-])", "'", cell) if isinstance(cell, str) else cell for cell in astuple(row)
        )
    return text.getvalue()


def _known(name: str) -> str | None:
    return None if name == UNKNOWN else name
