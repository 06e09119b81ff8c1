"""Defines the types in which `gaudi-fleet heal` tracks an unreachable host until that host is back in service.

They are stored in the ledger (the fleet's deployment record), since `heal` keeps no state of its own.
"""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

LONGEST_REST = 3600  # The limit, in seconds, on the growing pause before `heal` retries work that has failed.


class OutageStage(str, enum.Enum):
    """The stage that a host has reached between failing and returning. A held host is cordoned: it gets no traffic."""

    CUT_OFF = "cut-off"  # It answers `heal`, but is down on every balancer. It is not held.
    SILENT = "silent"  # Neither `heal` nor a balancer reaches it. It is not held yet.
    LOST = "lost"  # It is held, and does not answer.
    BACK = "back"  # It is held, and answers again.
    RETURNING = "returning"  # Its hold has ended, and the surplus replicas have yet to be removed.


@dataclass(frozen=True)
class Absence:
    """One host that is unreachable, or that is on its way back into service."""

    host: str
    standing: OutageStage
    since: float  # When it reached this stage.
    # The replicas that each of its services had on all hosts when it was held. Any later replica is a substitute, which
    # `heal` added to replace a lost one.
    replicas: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    failed: float = 0  # When `heal` last failed in its work for this stage, or 0.

    def rests_until(self, after: float) -> float:
        """Return when work that has failed may be tried again. The pause grows with the time for which it fails."""
        return self.failed and self.failed + max(after, min(self.failed - self.since, LONGEST_REST))


@dataclass(frozen=True)
class HostLiveness:
    """Whether a balancer reaches a host, and bounds in seconds on its silence, which count only if `heard` is false."""

    heard: bool
    at_least: float = 0  # The host has been silent for at least this long.
    at_most: float | None = None  # It was reached this long ago, or the balancer's memory ends there.
