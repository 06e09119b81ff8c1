"""Gathers the extra host facts for `gaudi-fleet doctor`: kernel state, processes on the cards and faulty card links.

They are too slow to read on every deploy.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ..host import kernel, links
from ..model.doctor import CardUser, Examination
from ..process import attempt
from ..rpc.calls import query


@query
def examine() -> Examination:
    return Examination(kernel.read(), tuple(_card_users()), links.read_down(), links.read_retraining())


def _card_users() -> Iterator[CardUser]:
    """Yield the processes that have a card open.

    This reads their open files, because hl-smi can show a card as used with no process. Monitoring tools open only a
    card's control node, so they are not counted.
    """
    listing = attempt("docker", "ps", "--no-trunc", "--format={{.ID}} {{.Names}}", timeout=10).stdout
    containers = dict(re.findall(r"^(\w+) (\S+)$", listing, re.M))
    for process in sorted(Path("/proc").glob("[0-9]*"), key=lambda process: int(process.name)):
        with contextlib.suppress(OSError):  # The process has ended.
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
