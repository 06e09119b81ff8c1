"""What `doctor` reads beyond the survey, which a deploy need not wait for. It changes nothing."""

from __future__ import annotations

import contextlib
import os
import re
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from . import kernel, links, system
from .kernel import Kernel

REFUSED = "refused"


@dataclass(frozen=True)
class CardUser:
    index: int
    pid: int
    program: str  # not its command line, which may hold somebody's secret
    container: str | None


@dataclass(frozen=True)
class Examination:
    kernel: Kernel = field(default_factory=Kernel)
    users: tuple[CardUser, ...] = ()
    ports_down: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # internal ones, by card address


@dataclass(frozen=True)
class Door:
    address: str
    port: int


def examine() -> Examination:
    return Examination(kernel.read(), tuple(_card_users()), links.read_down())


def knock(doors: tuple[Door, ...], timeout: float) -> tuple[str, ...]:
    """For each, why it does not open, or nothing. All at once, since a firewall makes each wait out the timeout."""
    answers = [f"no answer within {timeout:g} s"] * len(doors)

    def attempt(number: int, door: Door) -> None:
        try:
            socket.create_connection((door.address, door.port), timeout).close()
            answers[number] = ""
        except TimeoutError:
            pass
        except (OSError, UnicodeError) as error:
            answers[number] = REFUSED if isinstance(error, ConnectionRefusedError) else str(error)

    # Not a pool, which would wait for a name server that has no timeout of ours.
    threads = [threading.Thread(target=attempt, args=each, daemon=True) for each in enumerate(doors)]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + timeout
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    return tuple(answers)


def _card_users() -> Iterator[CardUser]:
    """From open files, since hl-smi can show a held card with no process. Monitors open only the control node."""
    listing = system.attempt("docker", "ps", "--no-trunc", "--format={{.ID}} {{.Names}}", timeout=10).stdout
    containers = dict(re.findall(r"^(\w+) (\S+)$", listing, re.M))
    for process in sorted(Path("/proc").glob("[0-9]*"), key=lambda process: int(process.name)):
        with contextlib.suppress(OSError):  # it has ended
            for index in sorted(set(_cards_of(process))):
                groups, program = ((process / name).read_text(errors="replace") for name in ("cgroup", "comm"))
                found = re.search(r"[0-9a-f]{64}", groups)
                container = containers.get(found[0], found[0][:12]) if found else None
                yield CardUser(index, int(process.name), program.strip(), container)


def _cards_of(process: Path) -> Iterator[int]:
    for descriptor in (process / "fd").iterdir():
        with contextlib.suppress(OSError):
            if node := re.fullmatch(r"/dev/accel/accel(\d+)", os.readlink(descriptor)):
                yield int(node[1])
