"""Judges whether a canary replica is worse than the old replicas, by error rate and by time per token.

Both are read at the same moments during the bake, the period in which they serve side by side. A canary is worse only
if the difference exceeds a margin and is statistically significant. Its errors are judged at every reading, so that a
bad one leaves early. Its speed is judged once, since one heavy conversation can slow any replica for minutes.
"""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from gaudi_fleet.agent.model.activity import Latency
from gaudi_fleet.agent.model.replica import Phase
from gaudi_fleet.agent.model.traffic import ResponseCounts, Route
from gaudi_fleet.agent.text import count
from gaudi_fleet.plan import canaries, p_values, token_times
from gaudi_fleet.plan.model import Bake
from gaudi_fleet.plan.observed import Observed, ObservedReplica, ReplicaKey

MARGIN = 1.25  # Up to this many times the old replicas' errors, or their time for each token, is no worse.
ERROR_ALLOWANCE = 0.01  # This share of requests may fail on top of that.
# These are significance levels (p-values). Errors are tested again and again, and so need the smallest.
CERTAIN, CLEAR, SUSPICIOUS = 1e-4, 1e-3, 1e-2
MUST_NOTICE = 0.2  # There was enough traffic if it rules out that the canary fails this share of further requests.
MOST_LENGTHS = 3  # A bake that ends in doubt goes on for its length again, up to this many lengths in all.
INTERVALS = 40  # Tokens are far from independent, so speed is compared once in each of this many parts of the bake.


class BakeVerdict(enum.Enum):
    NO_WORSE = "no worse"  # as far as the traffic shows
    WORSE = "worse"
    IN_DOUBT = "in doubt"  # It looks worse, but chance could explain that.
    CUT_SHORT = "cut short"  # The canary has left traffic for a cause that is not its release.


@dataclass(frozen=True)
class BakeConclusion:
    """How a bake has ended."""

    verdict: BakeVerdict
    text: str
    gaps: tuple[str, ...] = ()  # what could not be judged, and why


LOST = BakeConclusion(BakeVerdict.CUT_SHORT, "its status can no longer be read")


@dataclass(frozen=True)
class ErrorCounts:
    """The number of failed requests, and of all that have ended.

    A 4xx counts in neither, since only an audit by the balancer's ejector shows whether the client or the replica is at
    fault.
    """

    failed: int = 0
    requests: int = 0

    @classmethod
    def of(cls, answers: ResponseCounts) -> ErrorCounts:
        failed = answers.status_5xx + answers.broken
        return cls(failed, failed + answers.good)

    @property
    def share(self) -> float:
        return self.failed / (self.requests or 1)


def judge_errors(own: ErrorCounts, old: ErrorCounts) -> BakeVerdict:
    if own.share <= MARGIN * old.share + ERROR_ALLOWANCE:
        return BakeVerdict.NO_WORSE
    chance = p_values.fisher_exact(own.failed, own.requests, old.failed, old.requests)
    if chance <= CERTAIN:
        return BakeVerdict.WORSE
    return BakeVerdict.IN_DOUBT if chance <= SUSPICIOUS or not is_enough(own, old) else BakeVerdict.NO_WORSE


def is_enough(own: ErrorCounts, old: ErrorCounts) -> bool:
    """Whether the canary has had enough requests to rule out that it fails `MUST_NOTICE` of those the others answer."""
    return p_values.binomial_cdf(own.failed, own.requests, old.share + MUST_NOTICE * (1 - old.share)) <= CLEAR


class Evidence:
    """Sums what the balancers and the engines have counted from one reading to the next."""

    def __init__(self, bake: Bake) -> None:
        self._bake, self._lengths = bake, 1
        self._own = self._old = ResponseCounts()
        self._tokens: defaultdict[int, dict[ReplicaKey, Latency]] = defaultdict(dict)  # by interval
        self._last_answers: Mapping[tuple[str, ReplicaKey], ResponseCounts] = {}  # by balancer too
        self._last_tokens: Mapping[ReplicaKey, Latency] = {}
        self._restarts: dict[ReplicaKey, int] = {}  # at the first reading

    def judge(self, elapsed: float, observed: Observed, tokens: Mapping[ReplicaKey, Latency]) -> BakeConclusion | None:
        """Add a reading, with each serving engine's token count. Return the finding, or None if the bake goes on."""
        if (canary := canaries.readable(self._bake.canary, observed)) is None:
            return LOST
        old = canaries.old_replicas(observed.by_service[self._bake.service])
        self._add_answers(observed, (canary, *old))
        self._add_tokens(elapsed, {each.key: tokens[each.key] for each in (canary, *old) if each.key in tokens})

        verdict = judge_errors(ErrorCounts.of(self._own), ErrorCounts.of(self._old))
        if fault := self._fault(observed, canary, old):
            return BakeConclusion(BakeVerdict.WORSE, f"{fault}; {self.figures}")
        if verdict is BakeVerdict.WORSE:
            return BakeConclusion(verdict, self.figures)
        if elapsed < self._lengths * self._bake.seconds:
            return None
        if verdict is BakeVerdict.IN_DOUBT and self._lengths < MOST_LENGTHS:
            self._lengths += 1  # If it could pass at any reading, a bad canary would pass at its luckiest.
            return None
        if not canary.serving:
            return BakeConclusion(BakeVerdict.CUT_SHORT, f"it is {canary.condition}")
        if slower := token_times.is_slower(self._intervals, MARGIN):
            return BakeConclusion(BakeVerdict.WORSE, f"it is slower; {self.figures}")
        return BakeConclusion(
            verdict, self.figures, tuple(self._gaps(observed, canary, speed_is_known=slower is not None))
        )

    @property
    def figures(self) -> str:
        own, old = ErrorCounts.of(self._own), ErrorCounts.of(self._old)
        text = f"it failed {own.failed} of {count(own.requests, 'request')}, "
        text += f"and the old replicas {old.failed} of {old.requests}"
        tokens = token_times.totals(self._intervals)
        if all(each.count for each in tokens):
            its, theirs = (1000 * each.seconds / each.count for each in tokens)
            text += f"; it took {its:.1f} ms for each token, and they {theirs:.1f}"
        return text

    @property
    def _intervals(self) -> list[tuple[Latency, list[Latency]]]:
        canary = self._bake.canary
        return [
            (interval.get(canary, Latency()), [each for key, each in interval.items() if key != canary])
            for interval in self._tokens.values()
        ]

    def _add_answers(self, observed: Observed, replicas: Sequence[ObservedReplica]) -> None:
        now = {
            (host, each.key): balancer.answers[each.server]
            for host, balancer in observed.running_balancers.items()
            for each in replicas
            if each.server in balancer.answers
        }
        for (host, key), answers in now.items():
            new = answers.since(self._last_answers.get((host, key), answers))
            if key == self._bake.canary:
                self._own += new
            else:
                self._old += new
        self._last_answers = {**self._last_answers, **now}

    def _add_tokens(self, elapsed: float, now: Mapping[ReplicaKey, Latency]) -> None:
        index = int(INTERVALS * elapsed / self._bake.seconds)
        for key, latency in now.items() if index < INTERVALS else ():
            before = self._last_tokens.get(key, latency)
            if latency.count > before.count:  # An engine that has started again counts from zero.
                new = Latency(latency.seconds - before.seconds, latency.count - before.count)
                self._tokens[index][key] = token_times.total((self._tokens[index].get(key, Latency()), new))
        self._last_tokens = now

    def _fault(self, observed: Observed, canary: ObservedReplica, old: Sequence[ObservedReplica]) -> str:
        """Say why the canary has left traffic, if that counts against its release, and otherwise return "".

        A canary that gets no traffic makes no more errors, so its error rate would not show this.
        """
        for host, route in canary.routes.items():
            if route is Route.EJECTED:
                reason = observed.routing_balancers[host].ejected.get(canary.server)
                return f"{host} has ejected it" + (f" ({reason})" if reason else "")
        own, *others = map(self._breakdown, (canary, *old))
        return "" if others and 2 * sum(map(bool, others)) >= len(others) else own

    def _breakdown(self, existing: ObservedReplica) -> str:
        status = existing.status
        if status.restarts > self._restarts.setdefault(existing.key, status.restarts):
            return f"its engine exited ({status.cause or 'see its log'})"
        if status.phase in (Phase.FAILED, Phase.STALLED):
            return f"its gate has closed ({' '.join(status.detail.split()) or status.phase.value})"
        return ""

    def _gaps(self, observed: Observed, canary: ObservedReplica, speed_is_known: bool) -> Iterable[str]:
        own, old = ErrorCounts.of(self._own), ErrorCounts.of(self._old)
        if not observed.running_balancers:
            yield "no balancer of ours counts its errors"
        elif not is_enough(own, old):
            yield "too little traffic to judge its errors"
        if not speed_is_known and canary.replica.current.suite.subject.generates:
            busy = sum(bool(its.count) for its, _ in self._intervals) > INTERVALS / 2
            lack = "no old replica was as busy, so there is no way" if busy else "too few tokens"
            yield f"{lack} to judge its time for each token"
