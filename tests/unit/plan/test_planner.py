"""Tests how the planner of a deploy places, upgrades, scales and rolls back replicas, one situation at a time.

test_properties.py tries random fleets.
"""

from dataclasses import replace

import pytest

from gaudi_fleet.agent.model.cards import SmiRow
from gaudi_fleet.agent.model.ledger import Ledger, Revision
from gaudi_fleet.agent.model.probes import Choice, Mode
from gaudi_fleet.agent.model.replica import Phase
from gaudi_fleet.agent.model.survey import Docker
from gaudi_fleet.agent.model.swap import StepKind
from gaudi_fleet.errors import FleetError, InputError
from gaudi_fleet.plan import planner, targets
from gaudi_fleet.plan.backends import backends
from gaudi_fleet.plan.checks import image as image_check
from gaudi_fleet.plan.model import Consent
from gaudi_fleet.plan.release import release_of
from gaudi_fleet.plan.schedule import RolloutProgress, startable
from gaudi_fleet.spec.model import Variable, Verified, Weights
from support.simulated import CARDS, IDLE, World, contents, fleet_of, image, launch, service

LOW, HIGH, NEW = (0, 1, 2, 3), (4, 5, 6, 7), "v0.30.0"


def deployed(hosts, *services):
    world = World.of(hosts)
    world.deploy(fleet_of(*services))
    return world


def steps(plan):
    return [(step.kind.value, step.name) for step in plan.steps]


def problems(plan):
    return "\n".join(map(str, plan.problems))


def test_new_replicas_spread_over_two_hosts_and_then_fill_them():
    world = deployed(4, service("a", 4))
    assert world.layout() == {"a-1": ("g1", LOW), "a-2": ("g2", LOW), "a-3": ("g1", HIGH), "a-4": ("g2", HIGH)}


def test_small_replicas_leave_aligned_groups_and_whole_hosts_free():
    world = deployed(2, service("a", 1, cards=1), service("b", 1, cards=2))
    world.deploy(
        fleet_of(service("a", 1, cards=1), service("b", 1, cards=2), service("c", 1), service("d", 1, cards=8))
    )
    assert world.layout() == {
        "b-1": ("g1", (0, 1)),
        "a-1": ("g1", (2,)),
        "c-1": ("g1", HIGH),
        "d-1": ("g2", LOW + HIGH),
    }


def test_too_few_cards_says_how_many_are_needed_and_how_many_are_free():
    with pytest.raises(InputError, match="b needs 8 cards for 2 more replicas, and 2 are free"):
        deployed(1, service("a", 1, cards=2)).plan(fleet_of(service("a", 1, cards=2), service("b", 3)))


def test_a_card_held_by_an_unknown_process_and_a_busy_port_are_passed_over():
    world = World.of(1)
    busy = replace(CARDS, smi=(SmiRow(0, 0, CARDS.on_bus[0], used_mib=90000), *CARDS.smi[1:]))
    world.surveys["g1"] = replace(IDLE, cards=busy, listening=(20000, 21001))
    (step,) = world.plan(fleet_of(service("a", 1))).steps
    assert (step.new.current.modules, step.new.slot) == (HIGH, 2)


def test_scaling_down_drops_what_is_out_first_and_keeps_two_hosts():
    world = deployed(2, service("a", 4))
    world.set_phase("a-2", Phase.FAILED)
    world.deploy(fleet_of(service("a", 2)))
    assert sorted(world.layout()) == ["a-1", "a-4"]


def test_no_replicas_needs_allow_downtime():
    world = deployed(2, service("a", 2))
    assert "last serving replica" in problems(world.deploy(fleet_of(service("a", 0))))
    world.deploy(fleet_of(service("a", 0, allow_downtime=True)))
    assert world.layout() == {}


def test_one_spare_group_lets_a_hosts_replicas_start_first_one_after_another():
    plan = deployed(1, service("a", 3, cards=2)).plan(fleet_of(service("a", 3, cards=2, version=NEW)))
    assert [(step.kind, set(step.after)) for step in plan.steps] == [
        (StepKind.SURGE, set()),
        (StepKind.SURGE, {"g1 a-1"}),
        (StepKind.SURGE, {"g1 a-2"}),
    ]
    assert plan.services[0].lowest == 3


def test_replicas_keep_their_ports_while_a_balancer_cannot_be_told():
    world = deployed(2, service("a", 2))
    world.down = {"lb"}
    assert {step.kind for step in world.plan(fleet_of(service("a", 2, version=NEW))).steps} == {StepKind.SWAP}


def test_replicas_that_are_out_go_first_then_a_canary_then_a_window():
    world = deployed(4, service("a", 8))
    upgrade = fleet_of(service("a", 8, version=NEW, max_unavailable=3))

    def first():
        return [
            step.replica.name
            for step in startable(world.plan(upgrade).services[0], world.observe().replicas, RolloutProgress())
        ]

    assert first() == ["a-1"]
    world.set_phase("a-5", Phase.EXITED)
    world.set_phase("a-7", Phase.FAILED)
    assert first() == ["a-5", "a-7"]
    world.limit = frozenset({world.layout()["a-5"][0], world.layout()["a-7"][0]})
    world.deploy(upgrade)
    world.limit = None
    assert first() == ["a-1", "a-2", "a-3"]


def test_the_estimate_comes_from_earlier_starts():
    plan = deployed(4, service("a", 8)).plan(fleet_of(service("a", 8, version=NEW, max_unavailable=3)))
    assert (plan.services[0].estimate, plan.services[0].lowest) == ((1 + 3) * 600, 5)


def test_a_held_host_is_replaced_only_if_cards_allow():
    world = deployed(2, service("a", 4))
    world.hold("g2")
    plan = world.plan(fleet_of(service("a", 4)))
    assert (plan.steps, plan.problems) == ((), ())
    assert "2 of a held host's replicas find no cards elsewhere" in plan.services[0].notes
    world.hosts["g3"] = {}
    assert steps(world.plan(fleet_of(service("a", 4)))) == [("add", "g3 a-5"), ("add", "g3 a-6")]


def test_a_rollback_needs_a_previous_release_and_goes_only_where_that_is_staged():
    world = deployed(2, service("a", 4))
    with pytest.raises(FleetError, match="no previous release"):
        targets.rollback_target(service("a", 4), world.observe())
    old = next(iter(world.releases.values()))
    fleet = fleet_of(service("a", 4, version=NEW))
    world.deploy(fleet)
    world.surveys["g1"] = replace(IDLE, images={old.image: contents()}, weights=(old.weights,))
    target = targets.rollback_target(fleet.services["a"], world.observe())
    plan = planner.plan(fleet, world.observe(), {"a": target}, Consent())
    assert (target.release, steps(plan)) == (old, [("swap", "g1 a-1"), ("swap", "g1 a-3")])
    assert "g2 a-2, g2 a-4 cannot go back" in problems(plan)


@pytest.mark.parametrize(
    ("keys", "restarts"),
    [
        ({"port": 9000, "start_timeout": 1, "drain_timeout": 1, "max_unavailable": 2, "where": "other.yaml:9"}, False),
        ({"probes": replace(service("a", 1).probes, choices=(Choice("needle", Mode.WARN),))}, False),
        ({"image": replace(image(), label="renamed", allow_gaudi_sw=("1.24.2",))}, False),
        ({"image": image(NEW)}, True),
        *(
            ({"launch": launch(**change)}, True)
            for change in (
                {"env": {"A": "1"}},
                {"args": (("--x",),)},
                {"setup": ("true",)},
                {"mounts": ("/a:/a",)},
                {"served_names": ("org/model", "short")},
                {"files": {"fixes/x/fix.py": b"new code"}},
            )
        ),
    ],
)
def test_only_a_change_to_what_the_engine_runs_restarts_it(keys, restarts):
    plan = deployed(2, service("a", 2)).plan(fleet_of(service("a", 2, **keys)))
    assert bool(plan.steps) == bool(plan.services[0].changes) == restarts


def test_a_variable_and_its_name_as_text_are_different_releases():
    ids = {
        release_of(service("a", 1, launch=launch(args=(word,))), Weights(), None).id
        for word in (("$X",), (Variable("X"),))
    }
    assert len(ids) == 2


def test_a_model_that_is_a_folder_is_mounted_unless_it_already_is():
    def mounts(*given):
        local = launch(model="/data/m", source=("/data/m",), mounts=given)
        return release_of(service("a", 1, launch=local), Weights(), None).mounts

    assert mounts("/srv:/dat") == ("/srv:/dat", "/data/m:/data/m:ro")
    assert mounts("/srv:/data") == ("/srv:/data",)


def test_every_problem_of_a_host_is_listed_and_its_replicas_go_elsewhere():
    world = World.of(2)
    first = replace(CARDS.cards[0], kind="GAUDI3", status="Disabled")
    cards = replace(CARDS, in_driver=CARDS.on_bus[:7], cards=(first, *CARDS.cards[1:7]), smi=CARDS.smi[:6])
    world.surveys["g1"] = replace(IDLE, cards=cards, docker=Docker(runtimes=("runc",), root="/var/lib/docker"))
    plan = world.plan(fleet_of(service("a", 1)))
    assert steps(plan) == [("add", "g2 a-1")]
    for text in (
        "driver 7, without 0000:07:00.0",
        "hl-smi 6, without 0000:06:00.0",
        "GAUDI3",
        "`Disabled`",
        "`habana` runtime",
    ):
        assert text in problems(plan)


@pytest.mark.parametrize(("downloaded", "fits"), [(0, False), (200 * 10**9, True)])
def test_the_disk_must_hold_the_weights_that_are_still_to_come(downloaded, fits):
    world, fleet = World.of(1), fleet_of(service("a", 1))
    wanted = targets.deploy_targets(
        fleet, world.observe().topology, {"a": Revision("org/model", "main", "c", 235 * 10**9)}
    )
    partial = {wanted["a"].release.weights: downloaded}
    world.surveys["g1"] = replace(IDLE, free_bytes={fleet.weights.path: 100 * 10**9}, partial_weights=partial)
    plan = planner.plan(fleet, world.observe(), wanted, Consent())
    assert bool(plan.steps) == fits
    assert fits or "has 100.0 GB free, and 236.0 GB are needed" in problems(plan)


BRANCH = "0.26.1.dev212+g058f107"


@pytest.mark.parametrize(
    ("inside", "allowed", "driver", "refusal"),
    [
        ({}, {}, "1.24.1-b336d5e", ""),
        ({}, {}, "1.24.2-1234567", "1.24.1, but this host's driver is 1.24.2"),
        ({"gaudi_sw": "1.24.2.481"}, {}, "1.24.2-1234567", "1.24.2, but the recipe is for 1.24.1"),
        ({"gaudi_sw": "1.22.0.740"}, {"allow_gaudi_sw": ("1.22.0",)}, "1.24.1-b336d5e", ""),
        ({"vllm_gaudi": "0.26.0"}, {}, "1.24.1", "declared as v0.30.0, but holds vllm-gaudi 0.26.0"),
        ({"vllm_gaudi": "0.26.0"}, {"allow_version": ("0.26.0",)}, "1.24.1", ""),
        ({"vllm_gaudi": "0.30.0.dev3+gabcdef0"}, {}, "1.24.1", ""),
        ({"vllm_gaudi": BRANCH, "vllm": "0.1.dev1"}, {}, "1.24.1", ""),
        ({"vllm_gaudi": "0.1.dev1", "vllm": "0.1.dev1", "commit": "058f107" + "0" * 33}, {}, "1.24.1", ""),
        ({"vllm_gaudi": "0.26.1.dev9+gabcdef0", "vllm": "0.26.0"}, {}, "1.24.1", "but holds vllm-gaudi 0.26.1.dev9"),
        ({"torch": "2.11.0+cpu"}, {}, "1.24.1", "upstream PyTorch 2.11.0+cpu, but the recipe sets PT_HPU_LAZY_MODE=1"),
        ({"torch": "2.11.0"}, {}, "1.24.1", "upstream PyTorch"),
    ],
)
def test_an_image_must_suit_driver_recipe_and_label(inside, allowed, driver, refusal):
    lazy = launch(env={"PT_HPU_LAZY_MODE": "1"})
    wanted = service("a", 1, image=image(NEW, **allowed), verified=Verified(NEW, "058f107", "1.24.1"), launch=lazy)
    (target,) = World.of(1).plan(fleet_of(wanted)).targets["g1"]
    found = [fault.what for fault in image_check.target_faults(target, contents(NEW, **inside), driver)]
    assert len(found) == bool(refusal)
    assert refusal in "".join(found)


def test_a_replica_that_has_recovered_since_the_plan_waits_for_the_canary():
    world = deployed(2, service("a", 4))
    for name in ("a-1", "a-2", "a-3"):
        world.set_phase(name, Phase.STARTING)
    plan = world.plan(fleet_of(service("a", 4, version=NEW, max_unavailable=3)))
    for name in ("a-1", "a-2", "a-3"):
        world.set_phase(name, Phase.SERVING)
    assert len(startable(plan.services[0], world.observe().replicas, RolloutProgress())) == 1


def test_a_dead_host_that_is_in_no_ledger_must_be_held_first():
    world = deployed(2, service("a", 4))
    world.down, world.ledger = {"g1"}, Ledger()
    with pytest.raises(FleetError, match="g1: cannot be reached, and no ledger says what runs there"):
        world.plan(fleet_of(service("a", 4, version=NEW)))
    world.hold("g1")
    assert len(world.plan(fleet_of(service("a", 4, version=NEW))).steps) == 2


def test_a_removed_services_held_replica_needs_no_second_permission():
    world = deployed(2, service("a", 2), service("b", 2))
    world.hold("g2")
    world.deploy(fleet_of(service("a", 2)), remove=["b"])
    assert not [step for step in world.plan(fleet_of(service("a", 2))).steps if step.service == "b"]


def test_a_rollback_scales_nothing():
    world = deployed(2, service("a", 4))
    world.deploy(fleet_of(service("a", 4, version=NEW)))
    assert targets.rollback_target(service("a", 1), world.observe()).service.replicas == 4


def test_balancers_keep_a_host_that_has_left_until_it_is_replaced():
    fleet, world = fleet_of(service("a", 1)), deployed(2, service("a", 1))
    del world.hosts["g1"]
    assert [placed.host for placed in backends(fleet, world.observe(), ())] == ["g1"]
    world.deploy(fleet)
    assert [placed.host for placed in backends(fleet, world.observe(), ())] == ["g2"]


def test_limit_leaves_one_replica_for_another_host():
    world = World.of(2)
    world.limit = frozenset({"g1"})
    world.deploy(fleet_of(service("a", 3, cards=2)))
    world.limit = None
    world.deploy(fleet_of(service("a", 3, cards=2)))
    assert [host for host, _ in world.layout().values()] == ["g1", "g1", "g2"]
