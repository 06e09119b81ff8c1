"""Property-tests the planner and the real rollout loop with canaries, on random simulated fleets.

The runs include bakes (a canary's observation period), pauses, promotions, rollbacks and controllers that die.
"""

import random
from collections import Counter
from dataclasses import replace

import pytest

from gaudi_fleet.agent.model.replica import Phase
from gaudi_fleet.agent.model.swap import StepKind
from gaudi_fleet.errors import FleetError
from gaudi_fleet.plan import canaries
from gaudi_fleet.plan.bake import BakeVerdict
from gaudi_fleet.spec.model import Canary
from support.simulated import World, fleet_of, image

from .test_properties import NAMES, census, check_hosts, disturb, edit

BATCHES, FLEETS, RUNS = 4, 100, 7
RULES = (Canary(), Canary(share=5), Canary(pauses=True), Canary(bake=0, pauses=True), None)


def statuses(world, name):
    return [each for replicas in world.hosts.values() for each in replicas.values() if each.replica.service == name]


def unmarked(world, name):
    """The releases that some replica has passed its probes on, and not as a canary."""
    return {s.replica.current.release for s in statuses(world, name) if s.replica.current.since and not mark(s.replica)}


def mark(replica):
    return replica.current.canary if replica else None


def next_services(rng, services, hosts):
    """Make an edit, which is often a new image alone, or none, so that most pauses meet a later deploy."""
    if not services or rng.random() < 0.3:
        edited = edit(rng, services, hosts)
        return {
            name: each if name in services else replace(each, canary=rng.choice(RULES)) for name, each in edited.items()
        }
    name = rng.choice(list(services))
    change = rng.choice([{}, {"canary": rng.choice(RULES)}, *[{"image": image(f"v0.{rng.randint(26, 40)}.0")}] * 3])
    return {**services, name: replace(services[name], **change)}


def guarded(world, plan):
    """The releases that must meet a canary, worked out apart from the planner, by service."""
    found = {}
    for service in plan.services:
        target, seen = service.target, world.observe().by_service.get(service.name, [])
        if (
            target
            and target.service.canary
            and not target.rollback
            and target.release.id not in unmarked(world, service.name)
        ):
            has_old = any(each.gate_open and each.replica.current.since and not mark(each.replica) for each in seen)
            found |= {service.name: target.release.id} if has_old else {}
    return found


def run_once(rng, world, plan, counts):
    """Check each step of a run. Return whether the run met no fault, and every bake was passed."""
    faulty, dies = rng.random() < 0.4, rng.random() < 0.2
    guards, size = guarded(world, plan), {name: census(world, name)[0] for name in NAMES}
    budgets = {each.name: each.budget for each in plan.services}
    started = []
    serving = {s.replica.name for name in NAMES for s in statuses(world, name) if s.phase is Phase.SERVING}

    def choose(running):
        if faulty and rng.random() < 0.03:
            world.down.add(rng.choice(list(world.hosts)))
        if faulty and rng.random() < 0.05:
            world.set_phase(crashed := rng.choice([*world.layout(), ""]), Phase.EXITED)
            serving.discard(crashed)
        return rng.choice(running)

    def verdict():
        # A controller that dies in a bake leaves the same state as a bake that is cut short.
        return (
            BakeVerdict.CUT_SHORT
            if dies
            else rng.choice([*BakeVerdict, BakeVerdict.WORSE])
            if faulty
            else BakeVerdict.NO_WORSE
        )

    early = rng.sample(list(world.hosts), rng.randint(0, len(world.hosts)))
    for step in world.roll(plan, choose, lambda: faulty and rng.random() < 0.1, early, verdict):
        bake = next((each for each in world.baked if each.bake.service == step.service), None)
        is_way_back = bool(bake and bake.way_back)
        if step.new and step.new.current.release == guards.get(step.service) and not (bake and bake.promoted):
            assert mark(step.new), "the release spread before its canary was promoted"
            assert not any(mark(each.new) for each in started if each.service == step.service), "a second canary"
            counts["canary", step.kind] += 1
        if is_way_back:
            assert step.key == bake.bake.canary, "the rollout went on after a canary that was worse"
            assert not mark(step.new)
            counts["way back", step.kind] += 1
        else:
            assert not bake or bake.promoted, "the rollout went on after a bake that promoted nothing"
            passed = {result.step.name for result in world.results if result.succeeded}
            assert step.after <= passed | {each.bake.name for each in world.baked if each.promoted}, "out of turn"
            counts["after a bake"] += bool(bake)
        if step.kind in (StepKind.SWAP, StepKind.REMOVE) and step.old.name in serving:
            assert census(world, step.service)[1] >= budgets[step.service].floor(size[step.service]), "below the floor"
        size[step.service] -= step.kind is StepKind.REMOVE
        assert step.host not in world.down
        assert not any(hold.host == step.host and hold.covers(step.replica.name) for hold in world.holds)
        check_hosts(world)
        started.append(step)
        serving |= {step.new.name} if mark(step.new) else set()
    for result in world.baked:
        counts["promoted" if result.promoted else "not promoted"] += 1
        if result.way_back and any(each.step.old == result.way_back.old and each.succeeded for each in world.results):
            left = world.hosts[result.bake.canary.host].get(result.bake.canary.name)
            assert left is None or not mark(left.replica), "the canary was not taken back"
    sound = not faulty and not (dies and plan.bakes)
    assert not sound or (len(started), len(world.baked)) == (len(plan.steps), len(plan.bakes)), "a promise was broken"
    return sound and not plan.problems


def end_a_pause(rng, world, fleet, counts):
    """Promote a paused canary or roll it back, in a fleet that is whole. One release must be left, and no mark."""
    observed = world.observe()
    for name, service in fleet.services.items():
        replicas = observed.by_service.get(name, [])
        canary = next(iter(canaries.among(replicas)), None)
        if not (canary and mark(canary.replica).paused and rng.random() < 0.5):
            continue
        counts["paused"] += 1
        if promotes := rng.random() < 0.5:
            plan = world.plan(fleet_of(*{**fleet.services, name: replace(service, canary=None)}.values()), remove=NAMES)
        else:
            plan = world.rollback_plan(fleet, name)
        list(world.roll(plan))
        if not (plan.problems or world.holds or world.limit):
            counts["promote" if promotes else "rollback"] += 1
            left = [each.replica for each in statuses(world, name)]
            assert not any(map(mark, left)), "a mark was left"
            assert {each.current.release == canary.replica.current.release for each in left} == {promotes}
        return


@pytest.mark.parametrize("batch", range(BATCHES))
def test_no_release_passes_its_canary_unasked_and_a_second_plan_keeps_a_pause(batch):
    counts = Counter()
    for seed in range(batch * FLEETS, (batch + 1) * FLEETS):
        rng = random.Random(seed)
        world, services = World.of(rng.randint(2, 7)), {}
        for _ in range(RUNS):
            edited = next_services(rng, services, list(world.hosts))
            disturb(rng, world)
            fleet = fleet_of(*edited.values())
            try:
                is_sound = run_once(rng, world, world.plan(fleet, remove=NAMES, insist=NAMES), counts)
                services = edited
                if is_sound:
                    second = world.plan(fleet, remove=NAMES, insist=NAMES)
                    assert (second.steps, second.records, second.bakes) == ((), {}, ()), "the second plan is not empty"
                    end_a_pause(rng, world, fleet, counts)
            except FleetError:
                continue
            except AssertionError as error:
                raise AssertionError(f"seed {seed}: {error}") from error
    states = [("canary", StepKind.ADD), ("canary", StepKind.SWAP), ("way back", StepKind.SWAP)]
    states += [("way back", StepKind.REMOVE), "after a bake", "promoted", "not promoted", "promote", "rollback"]
    assert min(counts[key] for key in states) >= 1, f"the fleets are too tame: {counts}"
