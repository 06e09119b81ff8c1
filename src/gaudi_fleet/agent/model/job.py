"""Defines the records of a job's progress (a long task in a transient systemd unit), and of who holds a host's lock."""

from dataclasses import dataclass


@dataclass(frozen=True)
class JobState:
    """A job's progress and, once it is done, its result."""

    name: str
    phase: str = "queued"
    detail: str = ""
    since: float = 0  # When this phase began.
    done: bool = False
    error: str = ""
    value: str = "null"  # What the function returned, as JSON.
    traceback: str = ""  # This is set along with `error` if the cause is a bug in the agent.
    replica: str = ""  # The replica that this phase is about. One job may start one and drain another.
    timeout: float = 0  # The seconds that this phase may take, or 0 if it has no limit worth showing.
    fraction: float | None = None  # How much of a pull or a download is done, from 0 to 1.


@dataclass(frozen=True)
class Holder:
    """The gaudi-fleet command that holds a host's lock, and who ran it."""

    owner: str
    command: str
    since: float
    timeout: float  # The lock frees itself after this many seconds of silence from the controller.
    gives_way: bool = False  # If True, as for `heal`, a run without this flag may take the lock away.
    pid: int = 0  # The agent's process on this host.
