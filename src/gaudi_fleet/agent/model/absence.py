"""What `heal` knows of a host that has gone missing. The ledger keeps it, since `heal` has no memory of its own."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

LONGEST_REST = 3600  # Between two tries of work that fails, in seconds.


class Standing(str, enum.Enum):
    """How far a host has come on its way out of the fleet and back into it."""

    CUT_OFF = "cut-off"  # It answers `heal`, but is down on every balancer. It is not held.
    SILENT = "silent"  # Nobody hears from it. It is not held yet.
    LOST = "lost"  # It is held, and does not answer.
    BACK = "back"  # It is held, and answers again.
    RETURNING = "returning"  # Its hold has ended, and the surplus is still to go.


@dataclass(frozen=True)
class Absence:
    """One host that is not simply there."""

    host: str
    standing: Standing
    since: float  # When it reached this standing.
    # The replicas that each of its services had on all hosts when it was held. Any later one is a substitute.
    replicas: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    failed: float = 0  # When `heal` last failed in its work for this standing, or 0.

    def rests_until(self, after: float) -> float:
        """Return when work that has failed may be tried again. The pause grows with the time for which it fails."""
        return self.failed and self.failed + max(after, min(self.failed - self.since, LONGEST_REST))


@dataclass(frozen=True)
class Hearing:
    """What a balancer can say of a host, in seconds. The bounds mean nothing if it hears from the host now."""

    heard: bool
    at_least: float = 0  # It has not heard from the host for this long.
    at_most: float | None = None  # It did hear this long ago, or cannot remember further back.
