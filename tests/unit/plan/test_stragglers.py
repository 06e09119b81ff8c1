"""Tests that `gaudi-fleet status` and `doctor` report a replica that is much slower than the others of its service.

One that is only busier or unlucky must not be reported.
"""

from dataclasses import replace

import pytest

from gaudi_fleet.agent.model.activity import Latency, LatencyInterval
from gaudi_fleet.agent.model.replica import Phase
from gaudi_fleet.plan import doctor, stragglers
from gaudi_fleet.plan.checks.check import HostFacts
from gaudi_fleet.report.status import fleet_status
from support.simulated import IDLE, World, fleet_of, service

FLEET = fleet_of(service("a", 3, cards=8))


def minutes(*milliseconds, tokens=1000, first=0):
    return tuple(
        LatencyInterval(n, Latency(each * tokens / 1000, tokens)) for n, each in enumerate(milliseconds, first)
    )


def world_with(own):
    world = World.of(3)
    world.deploy(FLEET)
    for name, (host, _) in world.layout().items():
        world.surveys[host] = replace(IDLE, intervals={name: own if name == "a-1" else minutes(*[80] * 20)})
    return world


def warnings(world):
    return [each.what for each in fleet_status(FLEET, world.observe(), {}).warnings]


def test_slow_replica_is_named_with_both_figures():
    world = world_with(minutes(*[800] * 20, tokens=100))
    assert warnings(world) == ["a-1 has lately taken 800 ms for each token, and its siblings 80"]
    found = [each for host in world.hosts for each in doctor.host_results(HostFacts(host, FLEET, world.observe()))]
    assert [(each.where, each.warning) for each in found if each.check == "slow-replica"] == [("g1", True)]


def test_slow_replica_is_found_while_it_has_its_name_from_before_a_rename():
    observed = replace(world_with(minutes(*[800] * 20, tokens=100)).observe(), renamed={"a": "b"})
    assert [each.where for each in stragglers.among(observed, observed.replicas)] == ["g1"]


@pytest.mark.parametrize(
    "own",
    [
        pytest.param(minutes(*[200] * 20), id="somewhat slower"),
        pytest.param(minutes(*[80] * 15, *[5000] * 5), id="a long prefill"),
        pytest.param(minutes(*[800] * 20, tokens=5000), id="busier"),
        pytest.param(minutes(*[800] * 9), id="too short a time"),
        pytest.param(minutes(*[800] * 20, first=20), id="at another time"),
    ],
)
def test_difference_that_may_have_another_cause_is_not_reported(own):
    assert warnings(world_with(own)) == []


def test_replica_is_not_compared_with_another_release_or_while_it_is_out():
    world = world_with(minutes(*[800] * 20))
    status = world.hosts["g1"]["a-1"]
    world.set_phase("a-1", Phase.DRAINING)
    assert warnings(world) == []
    other = replace(status.replica, current=replace(status.replica.current, release="other"))
    world.hosts["g1"]["a-1"] = replace(status, replica=other)
    assert warnings(world) == []
