"""Starts and removes the units of a balancer's access log, which only a fleet with a front door has."""

from __future__ import annotations

from collections.abc import Iterable

from .. import paths, process
from ..model.file import File
from . import systemd

UNITS = (paths.ACCESS_LOG_SOCKET, paths.ACCESS_LOG_UNIT)


def converge(files: Iterable[File]) -> None:
    """Run the units if they are among the balancer's files, which have been written, and otherwise remove them."""
    if any(file.path == str(paths.UNITS / paths.ACCESS_LOG_SOCKET) for file in files):
        process.run("systemctl", "enable", "--now", paths.ACCESS_LOG_SOCKET)
        process.run("systemctl", "restart", "--no-block", paths.ACCESS_LOG_UNIT)  # The agent may be a new one.
    elif present := [unit for unit in UNITS if (paths.UNITS / unit).exists()]:
        process.run("systemctl", "disable", "--now", *present)
        systemd.remove(paths.UNITS / unit for unit in present)
