"""What the planner needs to know of a probe: how it affects an engine that has clients."""

from __future__ import annotations

from gaudi_fleet.agent import probes


def can_crash(name: str) -> bool:
    """Whether the probe can kill an engine that lacks a fix."""
    return probes.probe_for(name).fatal


def needs_idle_engine(name: str) -> bool:
    """Whether the probe endangers or fills the engine, or other requests would disturb it."""
    return can_crash(name) or probes.probe_for(name).scheduling is probes.Scheduling.ALONE
