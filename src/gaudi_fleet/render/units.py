"""Renders the systemd units of each vLLM engine and its gate (health-check sidecar), and those for boot and shutdown.

They name no image, weights or flags, so a new release of a service does not change them.
"""

from __future__ import annotations

import math

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.model.file import File
from gaudi_fleet.agent.model.replica import Replica
from gaudi_fleet.agent.model.timers import SHUTDOWN_TIMEOUT
from gaudi_fleet.agent.paths import SHUTDOWN_DROP_IN
from gaudi_fleet.render.templates import render


def replica_units(replica: Replica) -> tuple[File, ...]:
    """Return a replica's engine service, gate socket and gate service."""
    units = zip(paths.replica_units(replica.name), ("engine.service", "gate.socket", "gate.service"), strict=True)
    return tuple(
        File(str(paths.UNITS / unit), render(template, replica=replica, stop_timeout=stop_timeout(replica)))
        for unit, template in units
    )


def host_units(longest_stop: int) -> tuple[File, ...]:
    """Return the unit that resumes swaps after a boot, and the drop-ins that give a shutdown time to drain engines."""
    drop_in = render("shutdown.conf", timeout=longest_stop + 30 * 60)
    return (
        File(str(paths.UNITS / paths.RESUME_UNIT), render("resume.service")),
        *(
            File(str(paths.UNITS / f"{target}.target.d" / SHUTDOWN_DROP_IN), drop_in)
            for target in ("reboot", "poweroff")
        ),
    )


def stop_timeout(replica: Replica) -> int:
    """Return an engine unit's stop timeout in seconds.

    It must exceed everything that a stop waits for, since systemd would then cut the streams and still report success.
    """
    return (
        math.ceil(replica.timers.gate_expiry + replica.timers.reaction_time + replica.drain_timeout)
        + SHUTDOWN_TIMEOUT
        + 120
    )
