"""Tests when the ejector (outlier detection beside HAProxy) takes a failing replica out and when it lets it back.

A simulated balancer carries out its decisions.
"""

import random
from collections import Counter

import pytest

from gaudi_fleet.agent.ejector.daemon import TICK
from gaudi_fleet.agent.ejector.judge import Judge, ServerChanges
from gaudi_fleet.agent.model.traffic import BackendServer, ResponseCounts


class Service:
    """Replicas a, b, c... Good requests are spread evenly. `failing` has the share of them that a replica fails."""

    def __init__(self, replicas, seed=1, **failing):
        self.counts = dict.fromkeys("abcdefghijklmnopqrstuvwxyz"[:replicas], ResponseCounts())
        self.failing, self.kind, self.closed, self.in_flight = failing, "status_5xx", set(), {}
        self.random, self.now, self.judge, self.orders = random.Random(seed), 0, Judge(0, {}), ServerChanges()
        self.ever_ejected, self.ticks_under_audit = set(), 0

    def run(self, seconds, good=10, bad=0, bad_home=None):
        """Send these numbers of requests a tick, and return the share of the good ones that failed."""
        outcomes = Counter()
        for _ in range(int(seconds / TICK)):
            tested, requests = self.orders.tested, [False] * good + [True] * bad
            self.random.shuffle(requests)
            for is_bad in requests:
                name, tested = tested or self._route(bad_home if is_bad else None), None
                failed = is_bad or self.random.random() < self.failing.get(name, 0)
                self.counts[name] += ResponseCounts(**{self.kind if failed else "good": 1})
                outcomes[failed] += not is_bad
            self.tick()
        return outcomes[True] / max(outcomes.total(), 1)

    def tick(self):
        self.now += TICK
        status = dict.fromkeys(self.orders.ejected, "NOLB") | dict.fromkeys(self.closed, "MAINT")
        servers = {
            name: BackendServer("llm", status.get(name, "UP"), self.in_flight.get(name, 0), answers)
            for name, answers in self.counts.items()
        }
        self.orders = self.judge.decide(self.now, servers)
        self.ever_ejected |= set(self.orders.ejected)
        self.ticks_under_audit += bool(self.orders.suspects)

    def _route(self, home):
        up = [name for name in self.counts if name not in self.orders.ejected and name not in self.closed]
        home = home if home in up else self.random.choice(up)
        return self.random.choice(self.orders.dealt_among) if home in self.orders.suspects else home


@pytest.mark.parametrize("replicas", [2, 3, 10])
@pytest.mark.parametrize(("kind", "words"), [("status_5xx", "5xx"), ("status_4xx", "4xx"), ("broken", "breaking off")])
def test_a_replica_that_alone_fails_is_ejected_and_let_back_when_it_is_well(replicas, kind, words):
    service = Service(replicas, a=1)
    service.kind = kind
    service.run(15, good=replicas**2 * 2)
    assert words in service.orders.ejected["a"]
    assert service.run(100, good=2) <= 0.03
    service.failing = {}
    service.run(17)
    assert (service.orders, service.ever_ejected) == (ServerChanges(), {"a"})


def test_a_replica_that_fails_a_fifth_is_out_for_most_of_the_time():
    assert Service(2, a=0.2).run(600) < 0.04  # It would be 0.1.


def test_two_of_three_that_fail_everything_are_both_ejected():
    service = Service(3, a=1, b=1)
    service.run(15)
    assert set(service.orders.ejected) == {"a", "b"}


def test_half_of_the_replicas_stay_in_if_they_answer_most_requests():
    service = Service(4, a=0.3, b=0.3, c=0.3)
    most = max(len(service.orders.ejected) for _ in range(200) if service.run(TICK, good=40) >= 0)
    assert most == 2


@pytest.mark.parametrize("replicas", [1, 2, 5])
def test_replicas_that_fail_together_all_stay_in(replicas):
    service = Service(replicas, **dict.fromkeys("abcde", 1))
    service.run(120)
    assert not service.ever_ejected


@pytest.mark.parametrize("replicas", [1, 2, 3, 10])
@pytest.mark.parametrize("home", [None, "a"])
@pytest.mark.parametrize("bad", [1, 30])
def test_requests_that_fail_everywhere_eject_nobody_and_cost_little_affinity(replicas, home, bad):
    service = Service(replicas)
    assert service.run(200, good=4, bad=bad, bad_home=home) == 0
    assert not service.ever_ejected
    if home and replicas > 1:
        assert 0 < service.ticks_under_audit < 100  # of 400


def test_a_replica_that_breaks_just_after_an_acquittal_is_soon_ejected():
    service = Service(2)
    service.run(20, bad=1, bad_home="a")
    assert service.ticks_under_audit
    service.failing = {"a": 1}
    service.run(20, good=40)
    assert set(service.orders.ejected) == {"a"}


def test_slow_bad_requests_from_before_an_audit_prove_nothing():
    service = Service(2)
    service.in_flight = {"a": 50}
    service.run(1, bad=10, bad_home="a")
    service.run(1)
    assert service.orders.suspects == ("a",)
    service.counts["a"] += ResponseCounts(status_5xx=50)
    service.run(40)
    assert (service.orders, service.ever_ejected) == (ServerChanges(), set())


@pytest.fixture
def ejected():
    service = Service(2, a=1)
    service.run(8)
    assert set(service.orders.ejected) == {"a"}
    return service


@pytest.mark.parametrize("closed", "ab")
def test_an_ejection_ends_when_its_gate_closes_or_no_other_replica_is_left(ejected, closed):
    ejected.closed = {closed}
    ejected.tick()
    assert ejected.orders == ServerChanges()


def test_an_idle_service_gets_its_replica_back(ejected):
    ejected.run(25, good=0)
    assert ejected.orders.ejected
    ejected.run(16, good=0)
    assert not ejected.orders.ejected


def test_bad_requests_do_not_keep_out_a_replica_that_is_well_again(ejected):
    ejected.failing = {}
    ejected.run(41, good=2, bad=30)
    assert not ejected.orders.ejected


def test_an_ejection_outlasts_a_reload_of_haproxy_and_a_restart_of_the_ejector(ejected):
    ejected.counts = dict.fromkeys(ejected.counts, ResponseCounts())
    ejected.run(2)
    ejected.judge = Judge(ejected.now, ejected.orders.ejected)
    assert ejected.run(30) < 0.01
    assert set(ejected.orders.ejected) == {"a"}
