"""A fleet with no hosts behind it: surveys made from a dictionary, and steps carried out on it."""

import itertools
from dataclasses import dataclass, field, replace
from pathlib import Path

from gaudi_fleet.agent.model.cards import Card, HostCards, SmiRow
from gaudi_fleet.agent.model.image import Contents
from gaudi_fleet.agent.model.ledger import Ledger, Revision
from gaudi_fleet.agent.model.probes import Subject, Suite
from gaudi_fleet.agent.model.replica import Hold, Phase, Status
from gaudi_fleet.agent.model.survey import Docker, Survey
from gaudi_fleet.agent.model.swap import StepKind
from gaudi_fleet.plan import ledger, planner, targets
from gaudi_fleet.plan.model import Consent
from gaudi_fleet.plan.observed import Observed, Topology
from gaudi_fleet.plan.schedule import Progress, startable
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
    return Contents(image(version).ref, **found | {"transformers": "5.14.1"} | keys)


def launch(cards=4, **keys):
    plain = Launch("org/model", None, cards, {}, (), (), ("org/model",), (), None, (), (), None, {})
    return replace(plain, **keys)


def service(name, replicas, cards=4, version="v0.26.0", **keys):
    suite = Suite(Subject("org/model"), ())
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
        return Observed(
            topology, surveys, dict.fromkeys(self.down, "cannot be reached"), self.ledger if "lb" in self.down else None
        )

    def plan(self, fleet, **consent):
        observed = self.observe()
        revisions = {name: Revision("org/model", "main", "c" * 40) for name in fleet.services}
        wanted = targets.deploy_targets(fleet, observed.topology, revisions)
        return planner.plan(
            fleet, observed, wanted, Consent(**{key: frozenset(names) for key, names in consent.items()})
        )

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
            list(self._carry_out(step, fails=False))

    def roll(self, plan, choose=lambda running: running[0], fails=lambda step: False):
        """Yields each step just after its first effect. `choose` says which running step moves on next."""
        self.ledger = replace(self.ledger, serial=1, placed=ledger.placement(self.observe(), plan.steps))
        self.releases |= {each.target.release.id: each.target.release for each in plan.services if each.target}
        for host, records in plan.records.items():
            self.hosts[host] |= {new.name: replace(self.hosts[host][new.name], replica=new) for new in records}
        progress, running = Progress(), {}
        while True:
            observed = self.observe()
            progress.failed |= {step.name for step in plan.steps if step.host in self.down and progress.waiting(step)}
            for each in plan.services:
                for step in startable(each, observed.by_service.get(each.name, []), progress):
                    progress.running.add(step.name)
                    running[step.name] = step, self._carry_out(step, fails(step))
                    next(running[step.name][1])
                    yield step
            if not running:
                break
            while (succeeded := next(running[name := choose(list(running))][1])) is None:
                pass
            step, _ = running.pop(name)
            progress.running.remove(name)
            lost = step.host in self.down
            (progress.done if succeeded and not lost else progress.failed).add(name)
            progress.halted |= set() if succeeded or lost or step.kind is StepKind.RESUME else {step.service}
        self.ledger = replace(self.ledger, placed=ledger.placement(self.observe()))

    def _carry_out(self, step, fails):
        """As the host does it, pausing wherever the controller might look. Ends by yielding whether it succeeded."""
        replicas, old, new = self.hosts[step.host], step.old, step.new
        if step.kind in (StepKind.SWAP, StepKind.REMOVE):
            replicas[old.name] = Status(old, Phase.DRAINING)
            yield
        if new:
            replicas[new.name] = Status(new, Phase.STARTING)
            yield
            if fails:
                del replicas[new.name]
                if old and step.kind is not StepKind.SURGE:
                    replicas[old.name] = Status(old, Phase.FAILED if step.repair else Phase.SERVING)
                yield False
            admitted = replace(new.current, since=new.current.since or next(self.clock))
            admitted = replace(new, current=admitted, must_pass=(), baseline=None)
            replicas[new.name] = Status(admitted, Phase.SERVING, start_seconds=600)
        if step.kind is StepKind.SURGE:
            yield
            replicas[old.name] = Status(old, Phase.DRAINING)
            yield
        if step.kind in (StepKind.SURGE, StepKind.REMOVE):
            del replicas[old.name]
        yield True
