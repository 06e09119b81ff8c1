"""The progress of a job on a host, and the holder of the host's lock."""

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
    replica: str = ""  # The replica that this phase is about, since a surge starts one and drains another.
    timeout: float = 0  # The seconds that this phase may take, or 0 if it has no limit worth showing.
    fraction: float | None = None  # How much of a pull or a download is done, from 0 to 1.


@dataclass(frozen=True)
class Holder:
    owner: str
    command: str
    since: float
    timeout: float  # of silence from the controller, before the lock frees itself
