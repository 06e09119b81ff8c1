"""Simulates a canary's bake: the period in which it serves beside the old replicas and is compared with them.

Random requests go to a model of batching engines, and the real judging code reads their counters. No host is used.
"""

import itertools
import math
from dataclasses import dataclass, field, replace

from gaudi_fleet.agent.model.activity import Latency
from gaudi_fleet.agent.model.balancer import Balancer
from gaudi_fleet.agent.model.traffic import ResponseCounts
from gaudi_fleet.plan.bake import Evidence
from gaudi_fleet.spec.model import Canary
from support.simulated import World, fleet_of, service

SECONDS, PAUSE = 600, 5


@dataclass
class Engine:
    """A step takes 20 ms, and longer with each request in the batch, by the length of its context."""

    fails: float = 0
    slowness: float = 1
    answers: ResponseCounts = field(default_factory=ResponseCounts)
    tokens: Latency = field(default_factory=Latency)
    batch: list = field(default_factory=list)  # Each request is its tokens left, and its cost.

    def take(self, rng):
        if rng.random() < self.fails:
            self.answers += ResponseCounts(status_5xx=1)
        else:
            self.answers += ResponseCounts(good=1)
            self.batch.append((rng.lognormvariate(math.log(500), 1), rng.lognormvariate(0, 1)))

    def run(self, seconds):
        step = self.slowness * 0.02 * (1 + sum(cost for _, cost in self.batch) / 50)
        made = sum(min(left, seconds / step) for left, _ in self.batch)
        self.tokens = Latency(self.tokens.seconds + made * step, self.tokens.count + made)
        self.batch = [(left - seconds / step, cost) for left, cost in self.batch if left > seconds / step]


class SimulatedBake:
    """A service whose first replica is a canary that is about to bake."""

    def __init__(self, replicas=2):
        self.world = World.of(replicas)
        self.world.settle(fleet_of(service("a", replicas, cards=8)))
        plan = self.world.plan(fleet_of(service("a", replicas, cards=8, version="v0.30.0", canary=Canary(SECONDS))))
        list(self.world.carry_out(plan.steps[0]))
        (self.bake,) = plan.bakes
        self.replicas = self.world.observe().replicas
        self.evidence = Evidence(self.bake)

    def read(self, elapsed, engines, status="UP"):
        """Show the judge these engines' counters. `status` is the canary's in HAProxy."""
        servers = [each.server for each in self.replicas]
        answers = {server: engine.answers for server, engine in zip(servers, engines, strict=True)}
        balancer = Balancer("2.6", "loaded", {**dict.fromkeys(servers, "UP"), servers[0]: status}, answers=answers)
        observed = self.world.observe()
        observed = observed.with_survey("lb", replace(observed.surveys["lb"], balancer=balancer))
        tokens = {each.key: engine.tokens for each, engine in zip(self.replicas, engines, strict=True)}
        return self.evidence.judge(elapsed, observed, tokens)

    def run(self, rng, engines, requests, share=None):
        """Bake with about this many requests in ten minutes. Return the finding, and the seconds that it took."""
        self.evidence, arrival = Evidence(self.bake), 0
        weights = [share, *[(1 - share) / (len(engines) - 1)] * (len(engines) - 1)] if share else None
        for elapsed in itertools.count(0, PAUSE):
            if finding := self.read(elapsed, engines):
                return finding, elapsed
            while requests and arrival < elapsed + PAUSE:
                rng.choices(engines, weights)[0].take(rng)
                arrival += rng.expovariate(requests / SECONDS)
            for engine in engines:
                engine.run(PAUSE)
        raise AssertionError
