"""Tests how `gaudi-fleet heal` plans to replace the replicas of lost hosts, in set cases and on random fleets.

Hosts come and go, deploys run in between, and rounds of healing are cut off.
"""

import random
from collections import Counter
from dataclasses import dataclass, field, replace

import pytest

from gaudi_fleet.agent.model.absence import Absence, OutageStage
from gaudi_fleet.agent.model.balancer import Balancer
from gaudi_fleet.agent.model.replica import Hold
from gaudi_fleet.agent.model.swap import StepKind
from gaudi_fleet.errors import InputError
from gaudi_fleet.plan import deployed, lost_hosts, substitutes, targets
from gaudi_fleet.plan.placement import HostCapacity
from gaudi_fleet.render.haproxy import Configuration
from support.simulated import World, fleet_of, image, service

AFTER = 300
CONFIGURATION = Configuration((), "front-rest", ())


@dataclass
class Site(World):
    """A World that has a balancer, a record of what was deployed, and a clock."""

    blueprints: dict = field(default_factory=dict)
    fleet: object = None  # as it was deployed
    now: float = 1e6

    def observe(self):
        plain = super().observe()
        servers = {each.server: "DOWN" if each.host in self.down else "UP" for each in plain.replicas}
        return plain.with_survey("lb", replace(plain.surveys["lb"], balancer=Balancer("2.6", "front-rest", servers)))

    def deploy_file(self, fleet, fails=lambda: False):
        plan = self.plan(fleet)
        self.blueprints |= {each.release.id: each for each in deployed.missing_blueprints(self.observe(), plan)["lb"]}
        list(self.roll(plan, fails=fails))
        asked = deployed.asked_for(fleet, self.observe(), CONFIGURATION)
        self.ledger = replace(self.ledger, applied=deployed.achieved(asked, self.observe()))
        self.fleet = deployed.fleet_of(self.ledger)

    def remember(self, known):
        self.ledger = replace(self.ledger, absences=known)

    def heal(self):
        """A round as `run/heal.py` makes it. It yields each step, and None at the other points where it may die."""
        decision = lost_hosts.decide(self.observe(), {}, self.now, AFTER)
        if decision.refusal:
            return
        self.remember(decision.absences)
        for host in decision.hold:
            self.holds.append(Hold(host, None, "lost", "heal", self.now, by_heal=True))
            yield
            self.remember({**self.ledger.absences, host: lost_hosts.held(self.observe(), host, self.now)})
        for host in decision.release:
            for step in substitutes.outdated(self.fleet, self.observe(), host):
                list(self.carry_out(step))
            own = lost_hosts.own_holds(self.observe(), host)
            self.holds = [hold for hold in self.holds if hold not in own]
            yield
            returning = Absence(host, OutageStage.RETURNING, self.now, self.ledger.absences[host].replicas)
            self.remember({**self.ledger.absences, host: returning})
        while (plan := substitutes.plan(self.fleet, self.observe(), self.blueprints)).steps:
            for step in list(self.roll(plan)):
                yield step
            assert len(self.results) == len(plan.steps)
        observed = self.observe()
        self.remember(
            {h: a for h, a in self.ledger.absences.items() if not substitutes.is_over(self.fleet, observed, a)}
        )

    def settle_down(self):
        for _ in range(3):
            self.now += AFTER
            list(self.heal())

    def serving(self):
        return Counter(each.replica.service for each in self.observe().replicas if each.serving)

    def labels(self, name):
        return sorted(each.replica.current.label for each in self.observe().by_service[name] if each.hold is None)


def seeds(quick, most):
    return [pytest.param(seed, marks=[pytest.mark.full] * (seed >= quick)) for seed in range(most)]


def site_of(hosts, *services):
    site = Site.of(hosts)
    site.deploy_file(fleet_of(*services))
    return site


def check_round(site, rng):
    before, serving, persons = site.observe(), site.serving(), [hold for hold in site.holds if not hold.by_heal]
    releases = {(each.replica.service, each.replica.current.release) for each in before.replicas}
    for step in site.heal():
        if step:
            wanted = site.fleet.services[step.service]
            assert step.kind in (StepKind.ADD, StepKind.REMOVE)
            assert step.host not in site.down
            assert not any(hold.host == step.host and hold.covers(step.replica.name) for hold in site.holds)
            if step.kind is StepKind.ADD:
                assert (step.service, step.new.current.release) in releases
                assert step.host in (wanted.hosts or site.hosts)
                assert len(site.labels(step.service)) <= wanted.replicas
        elif rng.random() < 0.3:
            break
    assert [hold for hold in site.holds if not hold.by_heal] == persons
    assert {hold.host for hold in site.holds if hold not in before.holds} <= site.down
    for name, wanted in site.fleet.services.items():
        assert site.serving()[name] >= min(serving[name], wanted.replicas)
    for replicas in site.hosts.values():
        modules = [module for status in replicas.values() for module in status.replica.current.modules]
        assert len(modules) == len(set(modules))


@pytest.mark.parametrize("seed", seeds(10, 60))
def test_heal_only_restores_what_ran_and_the_fleet_converges(seed):
    rng = random.Random(seed)
    hosts = [f"g{n}" for n in range(1, 7)]
    pools = [tuple(rng.sample(hosts, 4)), None]
    site = site_of(
        6, *(service(f"s{n}", rng.randint(1, 3), rng.choice([2, 4, 8]), hosts=p) for n, p in enumerate(pools))
    )
    has_deployed = False
    for _ in range(25):
        site.now += rng.choice([10, AFTER, AFTER])
        chance = rng.random()
        if chance < 0.3:
            site.down ^= {rng.choice([*sorted(site.down), rng.choice(hosts)])}
        elif chance < 0.35:
            name, (host, _) = rng.choice(sorted(site.layout().items()))
            site.hold(host, rng.choice([name, None]))
        elif chance < 0.42 and seed % 2:
            old = rng.choice(list(site.fleet.services.values()))
            new = replace(old, image=image(f"v0.{rng.randint(26, 30)}.0"), replicas=rng.randint(1, 3))
            has_deployed = True
            try:
                site.deploy_file(fleet_of(*{**site.fleet.services, new.name: new}.values()), lambda: rng.random() < 0.1)
            except InputError:
                continue
        check_round(site, rng)

    site.down = set()
    site.settle_down()
    persons = [hold for hold in site.holds if not hold.by_heal]
    assert {hold.host for hold in site.holds if hold.by_heal} <= {hold.name for hold in persons}
    if not persons and not has_deployed:
        assert site.serving() == {name: each.replicas for name, each in site.fleet.services.items()}
        assert not site.ledger.absences


@pytest.mark.parametrize("seed", seeds(5, 20))
def test_every_replica_of_a_lost_host_is_made_up_for_if_it_has_room(seed):
    rng = random.Random(seed)
    site = site_of(4, *(service(name, rng.randint(1, 3), rng.choice([1, 2, 4])) for name in "abc"[: rng.randint(2, 3)]))
    before = site.layout()
    site.down = {rng.choice(sorted(before.values()))[0]}
    site.settle_down()
    surveys = {host: survey for host, survey in site.observe().surveys.items() if host != "lb"}
    for name, wanted in site.fleet.services.items():
        room = any(HostCapacity(*each).find(wanted.launch.cards) for each in surveys.items())
        assert site.serving()[name] == wanted.replicas or not room
    site.down = set()
    site.settle_down()
    assert site.layout() == before


def test_a_substitute_runs_the_old_release_while_a_rollout_is_unfinished_and_changes_no_rollback():
    site = site_of(2, service("a", 2, 8))
    outcomes = iter([False, False, True, False])
    site.deploy_file(fleet_of(service("a", 2, 8, "v0.30.0")), fails=lambda: next(outcomes))
    assert site.labels("a") == ["v0.26.0", "v0.30.0"]
    site.hosts["g3"], site.down = {}, {"g2"}
    site.settle_down()
    assert site.labels("a") == ["v0.26.0", "v0.30.0"]
    assert "a-3" in site.hosts["g3"]
    back = targets.rollback_target(site.fleet.services["a"], site.observe()).assignment
    assert back.label == "v0.26.0"
    assert back.instead_of == site.hosts["g1"]["a-1"].replica.current.release


def test_after_the_first_step_of_a_rollback_a_substitute_runs_the_earlier_release():
    site = site_of(2, service("a", 2, 8))
    site.deploy_file(fleet_of(service("a", 2, 8, "v0.30.0")))
    status = site.hosts["g1"]["a-1"]
    back = replace(status.replica.previous, since=99, instead_of=status.replica.current.release)
    site.hosts["g1"]["a-1"] = replace(status, replica=replace(status.replica, current=back, previous=None))
    site.hosts["g3"], site.down = {}, {"g2"}
    site.settle_down()
    assert site.labels("a") == ["v0.26.0"] * 2


def test_a_host_that_has_missed_an_upgrade_does_not_bring_the_old_release_back():
    site = site_of(3, service("a", 2, 8))
    site.down = {"g2"}
    site.settle_down()
    site.deploy_file(fleet_of(service("a", 2, 8, "v0.30.0")))
    site.down = set()
    site.settle_down()
    assert site.labels("a") == ["v0.30.0"] * 2
    assert not site.hosts["g2"]
    assert not site.holds


def test_what_limit_has_left_for_later_is_not_added():
    site = site_of(4, service("a", 2, 8))
    site.limit = frozenset({"g1"})
    site.deploy_file(fleet_of(service("a", 3, 8)))
    site.limit, site.down = None, {"g2"}
    site.settle_down()
    assert site.serving() == {"a": 2}


@pytest.mark.parametrize(("standby", "staged", "note"), [(1, 1, ""), (3, 2, "standby: 2 hosts of 3")])
def test_standby_hosts_have_no_replica_of_the_service_and_spare_cards_if_any_has(standby, staged, note):
    (plan, other) = (
        World.of(4).plan(fleet_of(service("a", 2, 4, standby=standby), service("b", 1, 8, hosts=("g3",)))).services
    )
    assert plan.standby == ("g4", "g3")[:staged]
    assert note in " ".join(plan.notes)
    assert not other.standby
