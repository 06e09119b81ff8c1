"""Starts or removes the systemd units that write HAProxy's access log on a load balancer.

Only a fleet whose fleet file sets `endpoint` or `keys` has an access log.
"""

from __future__ import annotations

from collections.abc import Iterable

from .. import paths, process
from ..model.file import File
from . import systemd

UNITS = (paths.ACCESS_LOG_SOCKET, paths.ACCESS_LOG_UNIT)


def converge(files: Iterable[File]) -> None:
    """Start the units if they are among `files`, which the caller has written. Otherwise remove them."""
    if any(file.path == str(paths.UNITS / paths.ACCESS_LOG_SOCKET) for file in files):
        process.run("systemctl", "enable", "--now", paths.ACCESS_LOG_SOCKET)
        # Load the agent's new version, if any.
        process.run("systemctl", "restart", "--no-block", paths.ACCESS_LOG_UNIT)
    elif present := [unit for unit in UNITS if (paths.UNITS / unit).exists()]:
        process.run("systemctl", "disable", "--now", *present)
        systemd.remove(paths.UNITS / unit for unit in present)
