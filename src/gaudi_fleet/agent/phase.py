"""The one rule that says whether a gate is open."""

from __future__ import annotations

from .model import Finding, Hold, Phase, Start


def phase_of(start: Start | None, finding: Finding | None, hold: Hold | None) -> tuple[Phase, str]:
    """SERVING only while the probes have passed for this very start of the engine."""
    if start is not None and start.closed is not None and not start.ended:
        return Phase.DRAINING, ""
    if hold is not None:
        return Phase.HELD, f"by {hold.owner}: {hold.reason}"
    if start is None or (start.ended and start.asked):
        return Phase.STOPPED, ""
    if start.ended:
        return Phase.EXITED, start.cause
    if start.waiting:
        return Phase.WAITING, f"{start.waiting}, after it exited: {start.cause}" if start.exits else start.waiting
    if finding is None or finding.invocation != start.invocation:
        return Phase.STARTING, ""
    return finding.phase, finding.detail
