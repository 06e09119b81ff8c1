"""Caps the number of hosts that all the labs (test fleets) on one machine run at once.

Each lab has a file that says how many hosts it has, and keeps that file locked for as long as it lives. The kernel
releases the lock however the lab ends, so a claim cannot outlive its lab.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import secrets
import shlex
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from gaudi_fleet.lab import machine

CLAIMS = Path("/run/gaudi-fleet-lab")  # This is not in the cache, because a machine may have several caches.
HOSTS_PER_CORE = 6
WAIT_SECONDS = 120.0


@dataclass(frozen=True)
class Claim:
    """One lab's share of the cap."""

    folder: str  # the folder of the lab's project
    hosts: int


def most_hosts(cores: int) -> int:
    """Return the cap for a machine. Even one core gets room for two labs of six hosts, as the tests need."""
    return HOSTS_PER_CORE * max(cores, 2)


@contextlib.contextmanager
def claimed(claim: Claim, cap: int, say: Callable[[str], None], wait: float = WAIT_SECONDS) -> Iterator[int]:
    """Wait for room, and yield a descriptor. The claim lasts until all copies of that descriptor are closed.

    A lab that is larger than the cap may run, but only alone.
    """
    CLAIMS.mkdir(mode=0o700, exist_ok=True)
    deadline, announced = time.monotonic() + wait, False
    while True:
        with _exclusively():
            others = _live_claims()
            if not others or sum(other.hosts for other in others) + claim.hosts <= cap:
                descriptor = _record(claim)
                break
        labs = ", ".join(f"{other.hosts} in {other.folder}" for other in others)
        why = f"This machine runs at most {cap} lab hosts at once. This lab needs {claim.hosts}, and there are {labs}"
        if time.monotonic() >= deadline:
            raise machine.failure(why, f"end one: gaudi-fleet lab down {shlex.quote(others[0].folder)}")
        if not announced:
            say(f"{why}. Waiting up to {wait:g} s for room")
            announced = True
        time.sleep(0.2)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _exclusively() -> Iterator[None]:
    with (CLAIMS / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _live_claims() -> list[Claim]:
    """Return the claims of the labs that are up, and delete the files of labs that have ended."""
    claims = []
    for path in sorted(CLAIMS.glob("*.json")):
        with path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                claims.append(Claim(**json.load(file)))
            else:
                path.unlink()
    return claims


def _record(claim: Claim) -> int:
    """Write a claim's file, and return the descriptor that keeps it locked."""
    path = CLAIMS / f"{secrets.token_hex(4)}.json"
    path.write_text(json.dumps(asdict(claim)))
    descriptor = os.open(path, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor
