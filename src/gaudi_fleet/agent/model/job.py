"""The progress of a job on a host, and the holder of the host's lock."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class JobState:
    name: str
    phase: str = "queued"
    detail: str = ""
    since: float = 0  # of the phase
    done: bool = False
    error: str = ""
    value: str = "null"  # what the function returned, as JSON
    traceback: str = ""  # set with `error` if the cause is a bug in the agent


@dataclass(frozen=True)
class Holder:
    owner: str
    command: str
    since: float
    timeout: float  # of silence from the controller, before the lock frees itself
