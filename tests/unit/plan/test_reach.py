"""Tests which replicas a rollout, a hold (cordon) or a reboot may stop while a load balancer cannot reach them all.

It also tests which of those faults a run reports at its end, which decides its exit status.
"""

import itertools
from dataclasses import dataclass, field, replace

import pytest

from gaudi_fleet.agent.model.balancer import Balancer
from gaudi_fleet.agent.model.replica import Hold, Phase
from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.errors import FleetError
from gaudi_fleet.plan import availability, drivers, holds, routes
from support.simulated import World, fleet_of, service

OLD, NEW = "v0.26.0", "v0.30.0"


@dataclass
class Network(World):
    """A world with the balancers lb and lb2. Each replica fills a host, so a-1 is on g1, and an upgrade swaps it."""

    faults: dict = field(default_factory=dict)  # A server's status in HAProxy, by balancer and host. None is absent.
    stopped: set = field(default_factory=set)

    def observe(self):
        observed = super().observe()
        topology = replace(observed.topology, balancers=("lb", "lb2"))
        observed = replace(observed, topology=topology)
        for name in {"lb", "lb2"} - self.down:
            servers = {each.server: self._status(name, each) for each in observed.replicas}
            servers = {server: status for server, status in servers.items() if status}
            balancer = Balancer("2.6") if name in self.stopped else Balancer("2.6", "loaded", servers)
            observed = observed.with_survey(name, replace(observed.surveys.get(name, Survey()), balancer=balancer))
        return observed

    def _status(self, balancer, existing):
        status = self.faults.get((balancer, existing.host), "UP")
        if status == "NOLB" and existing.replica.current.label == NEW:
            status = "UP"
        return status if existing.gate_open else "MAINT"

    def reached(self, balancer):
        return sum(each.routes[balancer] == "up" for each in self.observe().replicas)

    def upgraded(self):
        return [each.host for each in self.observe().replicas if each.replica.current.label == NEW]


def fleet(replicas, version=OLD, **keys):
    return fleet_of(service("a", replicas, cards=8, version=version, **keys))


def network(replicas, spare=0, **faults):
    """`faults` are given as in lb2_g1="DOWN"."""
    world = Network.of(replicas + spare)
    world.deploy(fleet(replicas))
    world.faults = {tuple(key.split("_")): status for key, status in faults.items()}
    return world


def said(problems):
    return [f"{problem.where}: {problem.what}" for problem in problems]


@pytest.mark.parametrize("statuses", list(itertools.product(("UP", "DOWN", "NOLB"), repeat=4)), ids="-".join)
def test_no_upgrade_takes_a_balancers_last_replica_and_the_plan_says_how_far_it_gets(statuses):
    world = network(2, **dict(zip(("lb_g1", "lb_g2", "lb2_g1", "lb2_g2"), statuses, strict=True)))
    had_one = [name for name in ("lb", "lb2") if world.reached(name)]
    plan = world.plan(fleet(2, NEW))
    for _ in world.roll(plan):
        assert all(map(world.reached, had_one))
    assert world.upgraded() == sorted(plan.hosts_with_steps)
    assert bool(plan.problems) == (len(world.upgraded()) < 2)
    assert bool(availability.of_run(world.observe(), plan)) >= ("DOWN" in statuses)


def test_a_cut_off_replica_is_left_alone_and_named_while_the_budget_lets_the_others_go():
    world = network(3, lb2_g2="DOWN")
    assert "a-2 on g2 is cut off from lb2" in str(world.deploy(fleet(3, NEW)).problems[0])
    assert world.upgraded() == []
    assert world.deploy(fleet(3, NEW, max_unavailable=2)).problems
    assert world.upgraded() == ["g1", "g3"]


def test_a_partition_in_mid_rollout_stops_it():
    world = network(2)
    for _ in world.roll(world.plan(fleet(2, NEW))):
        world.faults["lb2", "g1"] = "DOWN"
    assert world.upgraded() == ["g1"]


def test_a_hold_is_the_way_past_a_cut_off_host():
    world = network(2, spare=1, lb_g2="DOWN")
    world.hold("g2")
    plan = world.deploy(fleet(2, NEW))
    assert (world.upgraded(), plan.problems, availability.of_run(world.observe(), plan)) == (["g1", "g3"], (), [])


def test_a_smaller_service_keeps_the_replica_that_clients_can_reach():
    world = network(2, lb2_g1="DOWN")
    world.deploy(fleet(1))
    assert list(world.layout()) == ["a-2"]


@pytest.mark.parametrize("how", ["down", "stopped"])
def test_a_balancer_that_is_silent_or_not_running_blocks_nothing_and_is_reported(how):
    world = network(2)
    getattr(world, how).add("lb2")
    plan = world.deploy(fleet(2, NEW))
    assert world.upgraded() == ["g1", "g2"]
    assert [problem.where for problem in (*plan.problems, *availability.of_run(world.observe(), plan))] == ["lb2"]


def test_a_hold_may_not_take_the_last_replica_of_any_balancer():
    observed = network(2, lb_g1="DOWN", lb2_g2="NOLB").observe()
    for host in ("g1", "g2"):
        with pytest.raises(FleetError, match="its last serving replica"):
            holds.check_floor(fleet(2), observed, Hold(host, None, "a fan", "ops", 0))
    holds.check_floor(fleet(2), network(2, lb_g1="DOWN").observe(), Hold("g1", None, "cut off", "ops", 0))


def test_a_reboot_for_a_driver_counts_what_balancers_reach():
    def may_reboot(world):
        return [host for host in world.hosts if not any(drivers.obstacles(fleet(2), world.observe(), [host]))]

    assert may_reboot(network(2)) == ["g1", "g2"]
    assert may_reboot(network(2, lb2_g2="DOWN")) == ["g2"]
    assert may_reboot(network(2, lb_g1="DOWN", lb2_g2="DOWN")) == []


def test_the_plan_counts_on_the_routes_that_the_run_itself_opens():
    def serving(fleet, observed):
        return [each.host for each in routes.expected(fleet, observed).replicas if each.serving]

    world = network(2, lb2_g1=None, lb2_g2="DOWN")
    assert serving(fleet(2), world.observe()) == ["g1"]
    assert serving(replace(fleet(2), allow_from=()), with_address_of_lb2(world.observe())) == ["g1", "g2"]


def with_address_of_lb2(observed):
    addresses = {**observed.topology.addresses, "lb": "192.0.2.1", "lb2": "192.0.2.2"}
    return replace(observed, topology=replace(observed.topology, addresses=addresses))


def test_balancers_that_may_only_lag_are_not_settled():
    statuses = ("UP", "NOLB", None, "UP 1/2", "MAINT", "DOWN")
    assert [network(1, lb_g1=status).observe().settled for status in statuses] == [True] * 3 + [False] * 3


def test_the_verdict_names_the_balancer_and_the_host():
    world = network(2, lb2_g1="DOWN", lb_g2="NOLB")
    assert said(availability.of_run(world.observe(), world.plan(fleet(2)))) == [
        "lb: has ejected a-2 on g2: it is about to be let back",
        "lb2: sends nothing to a-1 on g1",
        "a: lacks 2 replicas",
    ]


def test_a_held_replica_excuses_itself_but_not_its_replacement():
    world = network(2, spare=1)
    world.hold("g2")
    assert said(availability.shortfalls(world.observe(), {"a": 2})) == []
    assert said(availability.shortfalls(world.observe(), {"a": 2}, excuses=lambda hold: False)) == [
        "a: lacks 1 replica"
    ]
    world.deploy(fleet(2))
    world.set_phase("a-3", Phase.FAILED)
    assert said(availability.shortfalls(world.observe(), {"a": 2})) == ["a: lacks 1 replica"]


def test_a_run_under_a_limit_answers_for_the_replicas_outside_it_that_exist():
    world = network(2, spare=1)
    world.limit = frozenset({"g1"})
    plan = world.deploy(fleet(3, NEW))
    assert (availability.of_run(world.observe(), plan), availability.incomplete(world.observe(), plan)) == ([], ["a"])
    world.set_phase("a-2", Phase.FAILED)
    assert said(availability.of_run(world.observe(), plan)) == ["a: lacks 1 replica"]
