"""Tests how a cordoned (held) load balancer affects the count of serving replicas, deploys and the exit status."""

import pytest

from gaudi_fleet.errors import FleetError
from gaudi_fleet.plan import availability, holds

from .test_reach import network, said


def test_a_held_balancers_view_counts_only_while_there_is_no_other():
    world = network(2, lb2_g1="DOWN")
    assert holds.find(world.observe(), "lb2") == ("lb2", None)
    world.hold("lb2")
    assert [each.serving for each in world.observe().replicas] == [True, True]
    assert said(availability.unreached(world.observe())) == []
    world.hold("lb")
    assert [each.serving for each in world.observe().replicas] == [False, True]


def test_a_held_balancer_is_kept_up_to_date_while_it_runs_and_is_not_started():
    world = network(2)
    world.hold("lb2")
    assert world.observe().balancers_to_configure == ["lb", "lb2"]
    world.stopped = {"lb2"}
    assert world.observe().balancers_to_configure == ["lb"]
    assert said(availability.unreached(world.observe())) == []
    world.hold("lb")
    world.stopped = {"lb", "lb2"}
    assert said(availability.unreached(world.observe())) == ["lb, lb2: no balancer answers, so clients reach nothing"]


def test_a_balancer_that_has_missed_a_replica_stays_held():
    world = network(2, lb2_g1=None)
    holds.check_return(world.observe(), "lb")
    with pytest.raises(FleetError, match="lb2: has a stale HAProxy config"):
        holds.check_return(world.observe(), "lb2")
