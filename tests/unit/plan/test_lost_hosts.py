"""Tests when `gaudi-fleet heal` cordons (holds) a host that has gone silent, and when it lets the host back."""

from dataclasses import replace

import pytest

from gaudi_fleet.agent.model.absence import Absence, HostLiveness, OutageStage
from gaudi_fleet.agent.model.replica import Hold, HoldEnd
from gaudi_fleet.plan.lost_hosts import DAY, decide, merge_liveness
from support.simulated import World, fleet_of, service

NOW, AFTER = 10 * DAY, 300


@pytest.fixture
def world():
    world = World.of(4)
    world.deploy(fleet_of(service("a", 2, 8)))
    return world


def knowing(world, stage, ago):
    world.ledger = replace(world.ledger, absences={"g2": Absence("g2", stage, NOW - ago, {})})


def held_by_heal(world, stage, ago):
    world.holds.append(Hold("g2", None, "lost", "heal", 1, by_heal=True))
    world.ledger = replace(world.ledger, absences={"g2": Absence("g2", stage, NOW - ago, {"a": ("a-1", "a-2")})})


@pytest.mark.parametrize(
    ("known", "liveness", "is_held"),
    [
        (None, HostLiveness(False, 300, 300), True),  # A first run can go by the balancers.
        (None, HostLiveness(False, 299, 299), False),
        (None, HostLiveness(False, 0, 9000), False),  # Its gate was closed, so the balancers saw no change.
        (None, None, False),  # It has no replica, so they know nothing of it.
        ((OutageStage.SILENT, 300), None, True),
        ((OutageStage.SILENT, 9000), HostLiveness(True), False),  # Only we are cut off from it.
        ((OutageStage.SILENT, 9000), HostLiveness(False, 20, 20), False),  # It was back between two runs.
        ((OutageStage.CUT_OFF, 9000), HostLiveness(False, 9000, 9000), False),  # We heard from it until now.
        ((OutageStage.SILENT, -9000), None, False),  # Another machine's clock is ahead.
    ],
)
def test_a_host_is_held_only_when_nobody_has_heard_from_it_for_that_long(world, known, liveness, is_held):
    world.down = {"g2"}
    if known:
        knowing(world, *known)
    decision = decide(world.observe(), {"g2": liveness} if liveness else {}, NOW, AFTER)
    assert decision.hold == (("g2",) if is_held else ())
    assert decision.due.get("g2", NOW) <= NOW + AFTER


def test_the_balancer_that_heard_last_decides():
    said = [
        {"g": HostLiveness(False, 900, 900)},
        {"g": HostLiveness(False, 20, 20)},
        {"g": HostLiveness(False, 50, None)},
    ]
    assert merge_liveness(said) == {"g": HostLiveness(False, 20, 20)}
    assert merge_liveness([*said, {"g": HostLiveness(True)}])["g"].heard


@pytest.mark.parametrize(
    ("down", "held", "refuses"),
    [("g1 g2", "", False), ("g1 g2 g3", "", True), ("g1 g2 g3", "g1 g3", False), ("g2 lb", "", True)],
)
def test_nothing_is_done_when_most_hosts_or_all_balancers_seem_lost(world, down, held, refuses):
    world.down = set(down.split())
    for host in held.split():
        world.hold(host)
    decision = decide(world.observe(), {"g2": HostLiveness(False, 900, 900)}, NOW, AFTER)
    assert (bool(decision.refusal), "g2" in decision.hold, bool(decision.absences)) == (refuses, *[not refuses] * 2)


@pytest.mark.parametrize(
    ("losses", "ago", "wait"), [(0, 0, 300), (1, 900, 600), (3, 900, 2400), (9, 900, 9600), (3, 2 * DAY, 300)]
)
def test_a_host_that_is_lost_again_and_again_waits_longer(world, losses, ago, wait):
    ends = tuple(HoldEnd("g2", NOW - ago, 2 + n, "g2", by_heal=True) for n in range(losses))
    world.ledger = replace(world.ledger, ended_holds=ends)
    held_by_heal(world, OutageStage.BACK, 0)
    assert decide(world.observe(), {}, NOW + wait - 1, AFTER).release == ()
    assert decide(world.observe(), {}, NOW + wait, AFTER).release == ("g2",)


def test_a_service_with_nothing_serving_does_not_wait_longer(world):
    world.ledger = replace(world.ledger, ended_holds=(HoldEnd("g2", NOW - 900, 2, "g2", by_heal=True),))
    held_by_heal(world, OutageStage.BACK, AFTER)
    world.hold("g1", "a-1")
    assert decide(world.observe(), {}, NOW, AFTER).release == ("g2",)


def test_the_wait_begins_again_when_a_host_falls_silent_again(world):
    held_by_heal(world, OutageStage.BACK, 299)
    world.down = {"g2"}
    world.ledger = replace(world.ledger, absences=decide(world.observe(), {}, NOW, AFTER).absences)
    world.down = set()
    assert decide(world.observe(), {}, NOW + 5, AFTER).due == {"g2": NOW + 5 + AFTER}


def test_a_host_that_a_person_holds_is_never_let_back(world):
    held_by_heal(world, OutageStage.BACK, DAY)
    world.hold("g2")
    assert decide(world.observe(), {}, NOW, AFTER).release == ()
    del world.holds[0]
    assert decide(world.observe(), {}, NOW, AFTER).absences == {}
