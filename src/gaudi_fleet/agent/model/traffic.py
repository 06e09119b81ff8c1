"""Defines the types for HAProxy's view of one replica: whether it gets requests, and how many succeeded or failed."""

from __future__ import annotations

import enum
import operator
from dataclasses import dataclass


class Route(str, enum.Enum):
    """What one balancer does with one replica. Only UP means that its clients are served by it."""

    UP = "up"
    CLOSED = "closed"  # The gate has said that it is closed, or has never been heard.
    DOWN = "down"  # The gate or the engine's port does not answer.
    EJECTED = "ejected"  # Both answer, but it fails requests that the service's other replicas do not.
    ABSENT = "absent"  # The balancer's configuration lacks it.
    UNKNOWN = "unknown"  # The balancer does not answer us.

    @classmethod
    def of(cls, status: str | None) -> Route:
        """Translate a server's status in HAProxy, such as `UP 1/2`."""
        words = {"UP": cls.UP, "MAINT": cls.CLOSED, "DRAIN": cls.CLOSED, "NOLB": cls.EJECTED}
        return cls.ABSENT if status is None else words.get(status.partition(" ")[0], cls.DOWN)


@dataclass(frozen=True)
class ResponseCounts:
    """How a replica has answered one balancer's requests. An answer that began well and broke off counts twice."""

    good: int = 0
    status_4xx: int = 0
    status_5xx: int = 0
    broken: int = 0  # The connection was reset or timed out, before the answer or in the middle of it.

    @property
    def failed(self) -> int:
        return self.status_4xx + self.status_5xx + self.broken

    def __add__(self, other: ResponseCounts) -> ResponseCounts:
        return ResponseCounts(*map(operator.add, vars(self).values(), vars(other).values()))

    def since(self, earlier: ResponseCounts) -> ResponseCounts:
        """Return what has been added to an earlier reading. A reload of HAProxy starts the counters again at zero."""
        added = list(map(operator.sub, vars(self).values(), vars(earlier).values()))
        return self if min(added) < 0 else ResponseCounts(*added)


@dataclass(frozen=True)
class BackendServer:
    """One replica as HAProxy reports it."""

    service: str
    status: str
    in_flight: int = 0
    answers: ResponseCounts = ResponseCounts()
