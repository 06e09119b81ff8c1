"""Tells the planner whether a probe (a health-check request) is safe to run on a vLLM engine that has clients."""

from __future__ import annotations

from gaudi_fleet.agent import probes
from gaudi_fleet.agent.model.probes import Choice


def is_default(choice: Choice) -> bool:
    """Whether a probe has its built-in mode and no settings. An operator's own probe always has settings."""
    return not choice.settings and choice.mode is probes.probe_for(choice.name).mode


def can_crash(name: str) -> bool:
    """Whether the probe can kill an engine that lacks a fix."""
    return probes.probe_for(name).may_crash_engine


def needs_idle_engine(name: str) -> bool:
    """Whether the probe endangers or fills the engine, or other requests would disturb it."""
    return can_crash(name) or probes.probe_for(name).scheduling is probes.Scheduling.ALONE
