"""Parses and compares versions of vllm-gaudi, written vX.Y.Z, and of the Gaudi software."""

from __future__ import annotations

import re
from collections.abc import Iterable


def parse(text: str) -> str | None:
    """Return the version that a tag, a release branch or a bare number names, or None."""
    match = re.fullmatch(r"(?:releases/)?v?([0-9]{1,4}\.[0-9]{1,4}\.[0-9]{1,4})", text)
    return f"v{match[1]}" if match else None


def order(version: str) -> tuple[int, ...]:
    """Return a key by which versions sort."""
    return tuple(map(int, version.removeprefix("v").split(".")))


def newest_up_to(version: str, known: Iterable[str]) -> str | None:
    return max((each for each in known if order(each) <= order(version)), key=order, default=None)


def gaudi_release(version: str | None) -> str | None:
    """Return the X.Y.Z of a Gaudi software version, without the driver's hash or a package's build number."""
    found = re.match(r"\d+\.\d+\.\d+", version or "")
    return found[0] if found else None
