"""Simulates a fleet in memory for the planner's tests: makes host facts from a dictionary, and applies steps to it."""

import itertools
from dataclasses import dataclass, field, replace
from pathlib import Path

from gaudi_fleet.agent.model.cards import Card, HostCards, SmiRow
from gaudi_fleet.agent.model.image import ImageVersions
from gaudi_fleet.agent.model.ledger import Ledger, Revision
from gaudi_fleet.agent.model.probes import EngineFeatures, Suite
from gaudi_fleet.agent.model.replica import Hold, Phase, Status
from gaudi_fleet.agent.model.survey import Docker, Survey
from gaudi_fleet.agent.model.swap import StepKind, SwapOutcome
from gaudi_fleet.plan import after_bake, deployed, ledger, planner, renames, targets
from gaudi_fleet.plan.bake import BakeVerdict
from gaudi_fleet.plan.model import Bake, Consent
from gaudi_fleet.plan.observed import Observed, Topology
from gaudi_fleet.plan.schedule import STOPS_FIRST, BakeResult, RolloutProgress, StepResult, first_steps, roll_out
from gaudi_fleet.render.haproxy import Configuration
from gaudi_fleet.spec.model import Fleet, Image, Launch, Service, Verified

ADDRESSES = tuple(f"0000:{bus:02x}:00.0" for bus in range(8))
CARDS = HostCards(
    on_bus=ADDRESSES,
    in_driver=ADDRESSES,
    cards=tuple(Card(n, n * 3 % 8, ADDRESSES[n], "GAUDI2", "Operational", 0, "0-39") for n in range(8)),
    smi=tuple(SmiRow(n, n * 3 % 8, ADDRESSES[n], "HL-225", "1.24.1-b336d5e", 768) for n in range(8)),
    driver="1.24.1-b336d5e",
)
IDLE = Survey(cards=CARDS, docker=Docker(runtimes=("habana", "runc"), root="/var/lib/docker"))


def image(version="v0.26.0", **keys):
    return Image(version, f"registry.example.com/vllm@sha256:{version.encode().hex():0<64}", version, **keys)


def contents(version="v0.26.0", **keys):
    found = {"gaudi_sw": "1.24.1.482", "vllm_gaudi": version[1:], "vllm": version[1:], "torch": "2.11.0a0+git5a1d0c4"}
    return ImageVersions(image(version).ref, **found | {"transformers": "5.14.1"} | keys)


def launch(cards=4, **keys):
    plain = Launch("org/model", None, cards, {}, (), (), ("org/model",), (), None, (), (), None, {})
    return replace(plain, **keys)


def service(name, replicas, cards=4, version="v0.26.0", **keys):
    suite = Suite(EngineFeatures("org/model"), ())
    plain = Service(name, "prod.yaml:1", "org/model", Verified(), image(version), launch(cards), suite, replicas, 8001)
    return replace(plain, **keys)


def fleet_of(*services):
    return Fleet("prod", Path("prod.yaml"), {}, {each.name: each for each in services})


@dataclass
class World:
    hosts: dict  # by name, a dictionary of each replica's Status
    down: set = field(default_factory=set)
    holds: list = field(default_factory=list)
    surveys: dict = field(default_factory=dict)  # where a host is not IDLE
    releases: dict = field(default_factory=dict)
    ledger: Ledger = field(default_factory=Ledger)
    limit: frozenset | None = None
    renamed: dict = field(default_factory=dict)  # by the last plan
    results: list = field(default_factory=list)  # of the steps of the last rollout that have ended
    baked: list = field(default_factory=list)  # the results of its bakes
    clock: itertools.count = field(default_factory=lambda: itertools.count(1))

    @classmethod
    def of(cls, count):
        return cls({f"g{n}": {} for n in range(1, count + 1)})

    def observe(self):
        topology = Topology(
            tuple(self.hosts), ("lb",), ("lb",), {name: name for name in (*self.hosts, "lb")}, limit=self.limit
        )
        surveys = {"lb": Survey(ledger=replace(self.ledger, holds=tuple(self.holds)))}
        for host, replicas in self.hosts.items():
            surveys[host] = replace(
                self.surveys.get(host, IDLE), replicas=tuple(replicas.values()), releases=self.releases
            )
        surveys = {host: survey for host, survey in surveys.items() if host not in self.down}
        unreachable = dict.fromkeys(self.down, "cannot be reached")
        return Observed(topology, surveys, unreachable, self.ledger if "lb" in self.down else None, self.renamed)

    def plan(self, fleet, **consent):
        consent, self.renamed = Consent(**{key: frozenset(names) for key, names in consent.items()}), {}
        if self.ledger.applied:  # A test that never calls `record` has no renames, since it would not remember them.
            self.renamed = renames.find(fleet, self.observe(), consent)
        observed = self.observe()
        revisions = {name: Revision("org/model", "main", "c" * 40) for name in fleet.services}
        wanted = targets.deploy_targets(fleet, observed.topology, revisions)
        return planner.plan(fleet, observed, wanted, consent)

    def record(self, fleet):
        """Note in the ledger how far a deploy of this fleet has come."""
        asked = deployed.asked_for(fleet, self.observe(), Configuration((), "", ()))
        self.ledger = replace(self.ledger, applied=deployed.achieved(asked, self.observe()))
        self.renamed = {}

    def rollback_plan(self, fleet, name):
        """Plans a rollback, with every release still staged on every host."""
        known = self.releases.values()
        staged = replace(IDLE, images={r.image: contents() for r in known}, weights=tuple({r.weights for r in known}))
        observed = replace(self, surveys=dict.fromkeys(self.hosts, staged)).observe()
        target = targets.rollback_target(fleet.services[name], observed)
        return planner.plan(fleet, observed, {name: target}, Consent(), removing=False)

    def hold(self, host, replica=None):
        self.holds.append(Hold(host, replica, "a reason", "ops", 0))

    def set_phase(self, name, phase):
        for replicas in self.hosts.values():
            if name in replicas:
                replicas[name] = replace(replicas[name], phase=phase)

    def layout(self):
        found = ((host, status.replica) for host, replicas in self.hosts.items() for status in replicas.values())
        return {replica.name: (host, replica.current.modules) for host, replica in found}

    def deploy(self, fleet, **consent):
        plan = self.plan(fleet, **consent)
        for _ in self.roll(plan):
            pass
        return plan

    def settle(self, fleet):
        """A first deploy at one stroke, for fleets too large to simulate step by step."""
        plan = self.plan(fleet)
        self.releases |= {each.target.release.id: each.target.release for each in plan.services}
        for step in plan.steps:
            list(self.carry_out(step))

    def roll(
        self,
        plan,
        choose=lambda running: running[0],
        fails=lambda: False,
        early=(),
        verdict=lambda: BakeVerdict.NO_WORSE,
    ):
        """Runs the real rollout loop, and yields each step just after its first effect.

        `choose` says which running step moves on next, and `fails` whether a start or a restore fails. The hosts in
        `early` get the canary's head start, and `verdict` says how a bake ends.
        """
        self.ledger = replace(self.ledger, serial=1, placed=ledger.placement(self.observe(), plan.steps))
        self.releases |= {each.target.release.id: each.target.release for each in plan.services if each.target}
        for host, records in plan.records.items():
            self.hosts[host] |= {new.name: replace(self.hosts[host][new.name], replica=new) for new in records}
        self.results, runner = [], SimulatedSteps(self, choose)
        self.baked = []
        ahead = [step for step in first_steps(plan, self.observe(), ()) if step.host in early]
        for step in ahead:
            runner.start(step, fails(), restores=not fails())
            yield step
        if ahead and fails():  # Sometimes a step ends before the loop begins.
            runner.wait()
        for step in roll_out(plan, RolloutProgress(running={step.name for step in ahead}), runner):
            if isinstance(step, Bake):
                runner.running[step.name] = step, self.bake(step, plan, verdict())
            else:
                runner.start(step, fails(), restores=not fails())
                yield step
        self.ledger = replace(self.ledger, placed=ledger.placement(self.observe()))

    def bake(self, bake, plan, verdict):
        """As the controller does it. Ends by yielding the result."""
        yield
        result, records = after_bake.decide(bake, verdict, "", self.observe(), plan.steps)
        for (host, name), record in records.items():
            self.hosts[host][name] = replace(self.hosts[host][name], replica=record)
        yield result

    def carry_out(self, step, fails=False, restores=True):
        """As the host does it, pausing wherever the controller might look. Ends by yielding the outcome."""
        replicas, old, new = self.hosts[step.host], step.old, step.new
        if step.kind in STOPS_FIRST:
            replicas[old.name] = Status(old, Phase.DRAINING)
            yield
        if step.renames:
            del replicas[old.name]
        if new:
            replicas[new.name] = Status(new, Phase.STARTING)
            yield
            if fails:
                del replicas[new.name]
                stays_down = step.repair or not restores or step.kind is StepKind.RESTART
                if old and step.kind is not StepKind.SURGE:
                    replicas[old.name] = Status(old, Phase.FAILED if stays_down else Phase.SERVING)
                yield SwapOutcome("wrong answer", "no start" if stays_down and step.kind is StepKind.SWAP else "")
                return
            admitted = replace(new.current, since=new.current.since or next(self.clock))
            admitted = replace(new, current=admitted, must_pass=(), baseline=None)
            replicas[new.name] = Status(admitted, Phase.SERVING, start_seconds=600)
        if step.kind is StepKind.SURGE:
            yield
            replicas[old.name] = Status(old, Phase.DRAINING)
            yield
        if step.kind in (StepKind.SURGE, StepKind.REMOVE):
            del replicas[old.name]
        yield SwapOutcome()


class SimulatedSteps:
    """The schedule's `StepRunner` for a World."""

    def __init__(self, world, choose):
        self.world, self.choose, self.observe = world, choose, world.observe
        self.running, self.ended = {}, []

    def start(self, step, fails, restores):
        self.running[step.name] = step, self.world.carry_out(step, fails, restores)
        next(self.running[step.name][1])

    def wait(self):
        while (outcome := next(self.running[name := self.choose(list(self.running))][1])) is None:
            pass
        step, _ = self.running.pop(name)
        if isinstance(outcome, BakeResult):
            self.ended.append(outcome)
            self.world.baked.append(outcome)
            return
        lost = step.host in self.world.down
        self.ended.append(StepResult(step, error="lost contact", lost=True) if lost else StepResult(step, outcome))
        self.world.results.append(self.ended[-1])

    def collect(self):
        ended, self.ended = self.ended, []
        return ended
