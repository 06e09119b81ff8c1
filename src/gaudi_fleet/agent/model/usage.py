"""Data classes for the requests and tokens that each API key has used, and the rules for downsampling old counts."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

UNKNOWN = "-"  # A placeholder for a request without a named API key, and for an unknown service.
COUNTS = ("requests", "refusals", "prompt_tokens", "cached_tokens", "output_tokens")

HOUR, DAY = 3600, 86400
# A host keeps counts by the second, the hour and the day, until they are this old.
BY_SECOND_FOR, BY_HOUR_FOR, KEPT_FOR = HOUR, 35 * DAY, 5 * 366 * DAY
CLOCK_MARGIN = 600  # Hosts keep each precision for this much longer, in case their clocks run ahead.


@dataclass(frozen=True)
class UsageRecord:
    """What one API key used in the second, hour or day that begins `at`. Each line of a usage journal holds one."""

    at: int
    key: str
    requests: int = 0
    refusals: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0  # These are among the prompt's tokens too.
    output_tokens: int = 0


@dataclass(frozen=True)
class UsageOfDay:
    """The sums of one service's finished journals of one day, on one host."""

    used: tuple[UsageRecord, ...] = ()
    # The journals that are counted here, so that none counts twice if a crash prevents its removal.
    journals: tuple[str, ...] = ()


@dataclass(frozen=True)
class HostUsage:
    """Each key's totals by service, and a line about each file or disk whose counts are missing from them."""

    services: Mapping[str, tuple[UsageRecord, ...]]
    damage: tuple[str, ...]


def summed(used: Iterable[UsageRecord], step: int | None) -> tuple[UsageRecord, ...]:
    """Sum each key's counts for each period of `step` seconds, or for all time."""
    sums: dict[tuple[int, str], Counter[str]] = {}
    for each in used:
        counts = sums.setdefault((each.at - each.at % step if step else 0, each.key), Counter())
        for name in COUNTS:
            counts[name] += getattr(each, name)
    return tuple(UsageRecord(at, key, **counts) for (at, key), counts in sorted(sums.items()))


def step_at(age: float) -> int:
    """Return the finest resolution, in seconds, at which hosts are sure to still have counts of this age."""
    return 1 if age <= BY_SECOND_FOR else HOUR if age <= BY_HOUR_FOR else DAY
