"""Formats numbers, times and program output for people to read."""

from __future__ import annotations

import time


def count(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 stream" or "3 streams"."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


def size(size_in_bytes: int) -> str:
    return f"{size_in_bytes / 1e9:.1f} GB" if size_in_bytes >= 1e9 else f"{size_in_bytes / 1e6:.1f} MB"


def moment(epoch: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(epoch))


def last_lines(text: str, count: int = 3) -> str:
    """Join the last non-empty lines of a text into one line, for an error message."""
    return " | ".join([line.strip() for line in text.splitlines() if line.strip()][-count:])
