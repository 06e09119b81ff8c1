"""Renders the files that configure a host itself: hugepages, log rotation and needrestart."""

from __future__ import annotations

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.model.file import File
from gaudi_fleet.render.templates import render


def hugepages_unit(floor: int) -> File:
    return File(str(paths.UNITS / paths.HUGEPAGES_UNIT), render("hugepages.service", floor=floor))


def log_rotation() -> File:
    return File(str(paths.LOGROTATE), render("logrotate"))


def needrestart_exemption() -> File:
    """Return the setting that keeps Ubuntu's needrestart from restarting our units after an upgrade of a library."""
    return File(str(paths.NEEDRESTART), render("needrestart.conf"))
