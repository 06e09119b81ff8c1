"""Outlier detection: decides which failing replicas a load balancer takes out of rotation, and when they return.

Failures alone prove nothing. Affinity sends all of one client's bad requests to one replica, and so does least-busy
routing, since failing is quick. So a replica that fails many requests is only a suspect, and gets an audit: the
requests that would have gone to it are dealt at random among all of the service's replicas. Bad requests then fail
everywhere, and no replica is ejected. If the failures stay with the suspect, it is at fault. Nothing here does I/O.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ..model.traffic import BackendServer, ResponseCounts, Route

MEMORY = 50  # A replica's share of failures is a moving average over about this many requests.
SUSPICIOUS_SHARE = 0.1
# An audit ejects a replica that has failed this many requests, and `MARGIN` more for each that a sibling has failed. Of
# two replicas, chance deals the first 12 bad requests to the suspect in one audit of 4,096.
FAILURES_TO_EJECT, MARGIN = 12, 4
SIBLING_FAILURES_TO_ACQUIT = 3
QUIET_SECONDS = 30  # An audit or an ejection ends after this long with no failure.
REST_FACTOR, SHORTEST_REST, LONGEST_REST = 10, 10, 300
PAUSE_SECONDS = 10  # After a failure, an ejected replica gets no request for this long.
PASSES_TO_RETURN, TESTS_AT_ONCE = 10, 3


@dataclass(frozen=True)
class ServerChanges:
    """What HAProxy should do differently for one service."""

    ejected: Mapping[str, str] = field(default_factory=dict)  # The reason, by server.
    suspects: tuple[str, ...] = ()
    dealt_among: tuple[str, ...] = ()  # The servers that share the suspects' requests at random.
    tested: str | None = None  # An ejected server that gets the next request, and only that one.


@dataclass
class _Audit:
    last_failure: float
    suspects: tuple[str, ...]
    answers: dict[str, ResponseCounts] = field(default_factory=dict)
    # Each server's requests in flight when the audit began. They were not dealt at random, so they may all fail without
    # counting against it.
    excused: Mapping[str, int] | None = None


@dataclass
class _CoolDown:
    """The cool-down after an audit that left a replica in traffic, during which it is not audited again.

    Bad requests may go on for days, and each audit costs the suspect's conversations their prefix cache. The cool-down
    is measured in failures, so that it ends soon if the replica breaks.
    """

    began: float
    failures_left: int

    def goes_on(self, now: float, new: ResponseCounts) -> bool:
        self.failures_left -= new.failed
        return now - self.began < (LONGEST_REST if self.failures_left > 0 else SHORTEST_REST)


@dataclass
class _Ejection:
    reason: str
    paused_until: float
    passes: int = 0


class Judge:
    """Follows the replicas of one service from one reading of HAProxy's counters to the next."""

    def __init__(self, now: float, ejected: Mapping[str, str]) -> None:
        """Start with the ejections that are already in force. `ejected` has the reason for each, by server."""
        self._ejected = {name: _Ejection(reason, now) for name, reason in ejected.items()}
        self._counted: dict[str, ResponseCounts] = {}
        self._shares: dict[str, float] = {}
        self._cool_downs: dict[str, _CoolDown] = {}
        self._audit: _Audit | None = None

    def decide(self, now: float, servers: Mapping[str, BackendServer]) -> ServerChanges:
        """Take in a new reading of the service's servers, and return which to eject, audit or test."""
        new = {name: each.answers.since(self._counted.get(name, each.answers)) for name, each in servers.items()}
        self._counted = {name: each.answers for name, each in servers.items()}
        # A replica that has gone out for another reason starts afresh, as it may come back with another engine.
        present = {name: new[name] for name in servers if Route.of(servers[name].status) in (Route.UP, Route.EJECTED)}
        self._shares = {name: _moved(self._shares.get(name, 0), answers) for name, answers in present.items()}
        self._ejected = {name: each for name, each in self._ejected.items() if name in present}
        self._cool_downs = {
            name: each for name, each in self._cool_downs.items() if each.goes_on(now, new.get(name, ResponseCounts()))
        }

        self._review_ejections(now, new, servers)
        if self._audit:
            self._go_on_with(self._audit, now, new, servers)
        elif suspects := tuple(filter(self._is_suspect, self._in_traffic)):
            self._audit = _Audit(now, suspects)
        due = (
            name
            for name, each in sorted(self._ejected.items(), key=lambda item: item[1].passes)
            if now >= each.paused_until and servers[name].in_flight < TESTS_AT_ONCE
        )
        return ServerChanges(
            ejected={name: each.reason for name, each in self._ejected.items()},
            suspects=self._audit.suspects if self._audit else (),
            dealt_among=self._in_traffic if self._audit else (),
            tested=next(due, None),
        )

    @property
    def _in_traffic(self) -> tuple[str, ...]:
        return tuple(name for name in self._shares if name not in self._ejected)

    def _siblings(self, name: str) -> list[str]:
        return [other for other in self._in_traffic if other != name]

    def _siblings_share(self, name: str) -> float:
        return _among_the_best(self._shares[other] for other in self._siblings(name))

    def _is_suspect(self, name: str) -> bool:
        share = self._shares[name]
        if share < SUSPICIOUS_SHARE or name in self._cool_downs or not self._siblings(name):
            return False
        return share >= 2 * self._siblings_share(name)

    def _go_on_with(
        self, audit: _Audit, now: float, new: Mapping[str, ResponseCounts], servers: Mapping[str, BackendServer]
    ) -> None:
        if audit.excused is None:  # This reading still counts requests from before the audit began.
            audit.excused = {name: each.in_flight for name, each in servers.items()}
            return
        audit.answers = {name: audit.answers.get(name, ResponseCounts()) + new[name] for name in self._shares}
        if any(new[name].failed for name in audit.suspects if name in new):
            audit.last_failure = now
        audit.suspects = tuple(name for name in audit.suspects if not self._settle(name, audit, now))
        if not audit.suspects:  # Failures that the audit sent to other replicas must not make them suspects.
            self._audit, self._shares = None, dict.fromkeys(self._shares, 0)

    def _settle(self, name: str, audit: _Audit, now: float) -> bool:
        """Eject or acquit a suspect if the audit has shown enough, and return whether it has."""
        if name not in self._shares or not (siblings := [audit.answers[other] for other in self._siblings(name)]):
            return True
        own, usual = audit.answers[name], int(_among_the_best(each.failed for each in siblings))
        failed = own.failed - (audit.excused or {}).get(name, 0)
        guilty = failed >= FAILURES_TO_EJECT + MARGIN * usual and any(each.good for each in siblings)
        # Keep half of the replicas in traffic, since fewer could not take the load. One that fails most of its requests
        # is ejected even so.
        if guilty and (len(self._ejected) < len(siblings) or own.failed >= own.good):
            self._ejected[name] = _Ejection(_reason(own, usual), now + PAUSE_SECONDS)
        elif guilty or (usual >= SIBLING_FAILURES_TO_ACQUIT and failed < MARGIN * usual):
            self._cool_downs[name] = _CoolDown(now, REST_FACTOR * sum(each.failed for each in audit.answers.values()))
        elif own.good * SUSPICIOUS_SHARE / 2 < own.failed + 1 and now - audit.last_failure < QUIET_SECONDS:
            return False
        return True

    def _review_ejections(
        self, now: float, new: Mapping[str, ResponseCounts], servers: Mapping[str, BackendServer]
    ) -> None:
        """Readmit ejected replicas that pass their test requests or get none. Readmit all if none is in traffic."""
        none_left = not self._in_traffic
        for name, ejection in list(self._ejected.items()):
            ejection.passes += new[name].good
            # While most requests fail everywhere, a failed test says nothing about this replica.
            if new[name].failed and not none_left and self._siblings_share(name) < 0.5:
                ejection.passes, ejection.paused_until = 0, now + PAUSE_SECONDS
            passed = ejection.passes - servers[name].in_flight >= PASSES_TO_RETURN
            if none_left or passed or now - ejection.paused_until >= QUIET_SECONDS:
                del self._ejected[name]
                self._shares[name] = 0


def _moved(share: float, new: ResponseCounts) -> float:
    """Return the moving average of a replica's failure rate, updated with these new answers."""
    if not (requests := new.good + new.failed):
        return share
    kept = (1 - 1 / MEMORY) ** requests
    return kept * share + (1 - kept) * new.failed / requests


def _among_the_best(failures: Iterable[float]) -> float:
    """Return the lower quartile. Several siblings may be failing too, and of very many, the best is merely lucky."""
    ranked = sorted(failures)
    return ranked[(len(ranked) - 1) // 4]


def _reason(own: ResponseCounts, usual: int) -> str:
    kinds = {"with status 5xx": own.status_5xx, "with status 4xx": own.status_4xx, "by breaking off": own.broken}
    how = max(kinds, key=kinds.__getitem__)
    return f"in an audit it failed {own.failed} requests, mostly {how}; another replica failed {usual}"
