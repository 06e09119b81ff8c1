"""Defines the request sent to a host for one step of a rolling update, such as replacing a replica, and its result."""

import enum
from dataclasses import dataclass

from .file import File
from .probes import Suite
from .replica import Replica


class StepKind(str, enum.Enum):
    """What a step does to a replica."""

    ADD = "add"
    SWAP = "swap"  # Stop the old release, then start the new one on the same ports.
    SURGE = "surge"  # Start the new replica on spare cards, then remove the old one.
    REMOVE = "remove"
    RESUME = "resume"  # Start or probe again a replica that has the right release but is not serving.
    RESTART = "restart"  # Stop the engine, and start it again as it was.


# These steps change no release, so a failure has nothing to roll back to.
KEEP_THE_RELEASE = (StepKind.RESUME, StepKind.RESTART)


@dataclass(frozen=True)
class SwapOrder:
    """Everything that a host needs to carry out one step by itself."""

    kind: StepKind
    old: Replica | None
    new: Replica | None
    units: tuple[File, ...] = ()
    balancers: int = 0  # How many balancers should admit the new replica before the step is over.
    failure: str = ""  # This is stored once the new release has failed, so that a reboot continues the restore.
    retires: bool = False  # An old replica is removed afterwards, so the step fails unless all of `balancers` admit.
    old_units: tuple[File, ...] = ()  # The old replica's units, for a rollback if the swap changes its name.

    @property
    def name(self) -> str:
        replica = self.old or self.new
        assert replica is not None
        return replica.name


@dataclass(frozen=True)
class TrialOrder:
    """New settings to try on a replica that is serving."""

    replica: str
    suite: Suite  # Only the probes that have changed.
    stall_timeout: float | None = None  # The new `stall_timeout`, if it is shorter than the old.
    aside: bool = False  # The replica drains first, and gets no traffic until the trial is over.
    live: bool = False  # Probes run in their short form, and those that can crash an engine are left out.


@dataclass(frozen=True)
class SwapOutcome:
    """How a step ended. It succeeded if `failure` is empty."""

    failure: str = ""  # Why the new release was not admitted.
    restore_failure: str = ""  # Why the old release did not come back either.
    cut: int = 0  # The streams that were cut at the drain_timeout.
    warnings: str = ""
