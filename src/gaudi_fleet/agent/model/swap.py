"""One step of a rollout as the controller orders it, and its result."""

import enum
from dataclasses import dataclass

from .file import File
from .replica import Replica


class StepKind(str, enum.Enum):
    ADD = "add"
    SWAP = "swap"  # stop first, on the same ports
    SURGE = "surge"  # start first, on spare cards
    REMOVE = "remove"
    RESUME = "resume"  # the right release, but not serving


@dataclass(frozen=True)
class SwapOrder:
    kind: StepKind
    old: Replica | None
    new: Replica | None
    units: tuple[File, ...] = ()
    balancers: int = 0  # that should admit the new replica before the step is over
    failure: str = ""  # once known, so that a reboot goes on with the restoring

    @property
    def name(self) -> str:
        replica = self.old or self.new
        assert replica is not None
        return replica.name


@dataclass(frozen=True)
class SwapOutcome:
    failure: str = ""  # why the new release was not admitted
    restore_failure: str = ""  # why the old one did not come back either
    cut: int = 0  # streams, at the drain's limit
    warnings: str = ""
