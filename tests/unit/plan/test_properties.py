"""Property-tests the planner and the real rollout loop together, on thousands of random fleets, edits and faults."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from gaudi_fleet.agent.model.replica import Phase
from gaudi_fleet.agent.model.swap import StepKind
from gaudi_fleet.errors import InputError
from support.simulated import World, fleet_of, image, launch, service

BATCHES, FLEETS, EDITS = 10, 200, 4
NAMES = ("a", "b", "c")


def random_service(rng, name, hosts):
    return service(
        name,
        rng.randint(0, 5),
        rng.choice([1, 2, 2, 4, 4, 8]),
        max_unavailable=rng.choice([1, 1, 2, 3]),
        allow_downtime=rng.random() < 0.2,
        hosts=tuple(rng.sample(hosts, rng.randint(1, len(hosts)))) if rng.random() < 0.2 else None,
    )


def edit(rng, services, hosts):
    services = dict(services)
    for name in rng.sample(NAMES, rng.randint(1, 3)):
        old, fresh = services.get(name), random_service(rng, name, hosts)
        if old is None:
            services[name] = fresh
            continue
        changes = {"image": image(f"v0.{rng.randint(26, 30)}.0"), "launch": launch(fresh.launch.cards)}
        changes |= {"replicas": fresh.replicas, "hosts": fresh.hosts, "drain_timeout": rng.randint(1, 9)}
        chosen = rng.sample(["image", "image", "replicas", "replicas", "launch", "hosts", "drain_timeout"], 2)
        services[name] = replace(old, **{key: changes[key] for key in chosen})
        if rng.random() < 0.08:
            del services[name]
    return services


def disturb(rng, world):
    world.down = {host for host in (*world.hosts, "lb") if rng.random() < 0.06}
    world.holds = []
    world.limit = frozenset(rng.sample(list(world.hosts), 1)) if rng.random() < 0.1 else None
    for name, (host, _) in world.layout().items():
        if rng.random() < 0.06:
            world.set_phase(name, rng.choice([Phase.FAILED, Phase.EXITED, Phase.STOPPED]))
        if rng.random() < 0.04 and "lb" not in world.down:
            world.hold(host, rng.choice([name, None]))


def census(world, name):
    """The replicas that are not held, and how many of them a client can really reach."""
    held = {(hold.host, hold.replica) for hold in world.holds}
    found = [
        (host, status)
        for host, replicas in world.hosts.items()
        for status in replicas.values()
        if status.replica.service == name and not held & {(host, None), (host, status.replica.name)}
    ]
    return len(found), sum(status.phase is Phase.SERVING and host not in world.down for host, status in found)


def check_hosts(world):
    for replicas in world.hosts.values():
        modules = [module for status in replicas.values() for module in status.replica.current.modules]
        assert len(modules) == len(set(modules)), "two replicas share a card"
        assert len({status.replica.slot for status in replicas.values()}) == len(replicas), "two replicas share a port"
        for status in replicas.values():
            group = status.replica.current.modules
            assert group == tuple(range(group[0], group[0] + len(group)))
            assert group[0] % len(group) == 0
            assert group[-1] < 8


def check_halting(world, step, counts):
    """No step starts after one that has shown its release, or any restart at all, to be unsafe."""
    for result in world.results:
        earlier = result.step
        if result.outcome.failure and earlier.kind is not StepKind.RESUME:
            counts["other service"] += 1
            assert earlier.service != step.service, "it went on with a release that has failed"
            assert earlier.repair or not result.outcome.restore_failure, "it went on after a failed restore"


def check_canary(world, plan, step, earlier_steps, counts):
    """A healthy replica is replaced beside another start only once some replica has passed on the new release."""
    if step.kind not in (StepKind.SWAP, StepKind.SURGE) or step.repair:
        return
    ended = {result.step.name for result in world.results}
    if any(each.service == step.service and each.new and each.name not in ended for each in earlier_steps):
        counts["window"] += 1
        known = [each.replica for replicas in world.hosts.values() for each in replicas.values()]
        known += [each.replica for each in world.ledger.placed] + [each.old for each in plan.steps if each.old]
        release = step.new.current.release
        assert any(each.current.since and each.current.release == release for each in known), "no canary went first"


def run_once(rng, world, fleet, counts):
    """Returns whether the run was free of faults."""
    plan = world.plan(fleet, remove=NAMES)
    faulty = rng.random() < 0.3
    size = {name: census(world, name)[0] for name in NAMES}
    serving = {
        s.replica.name for replicas in world.hosts.values() for s in replicas.values() if s.phase is Phase.SERVING
    }
    lowest = {each.name: each.lowest for each in plan.services}
    started = []

    def choose(running):
        if faulty and rng.random() < 0.05:
            world.down.add(rng.choice(list(world.hosts)))
        return rng.choice(running)

    def fails():
        return faulty and rng.random() < 0.25

    early = rng.sample(list(world.hosts), rng.randint(0, len(world.hosts))) if rng.random() < 0.5 else ()
    for step in world.roll(plan, choose, fails, early):
        check_halting(world, step, counts)
        check_canary(world, plan, step, started, counts)
        assert step.after <= {result.step.name for result in world.results if result.succeeded}, "out of turn"
        started.append(step)
        counts[step.kind] += 1
        assert len(started) == len({each.name for each in started}) <= len(plan.steps), "it must end"
        assert step.host not in world.down
        assert world.limit is None or step.host in world.limit
        assert not any(hold.host == step.host and hold.covers(step.replica.name) for hold in world.holds)
        check_hosts(world)
        wanted = fleet.services.get(step.service)
        if wanted and step.kind in (StepKind.SWAP, StepKind.REMOVE) and step.old.name in serving:
            left = census(world, step.service)[1]
            assert left >= min(wanted.replicas, size[step.service]) - wanted.max_unavailable, "below the floor"
            assert left >= 1 or wanted.allow_downtime, "the last replica was stopped"
            assert faulty or left >= lowest[step.service], "below what the plan promised"
        size[step.service] -= step.kind is StepKind.REMOVE
    check_hosts(world)
    assert faulty or len(started) == len(plan.steps), "the plan promised steps that could not run"
    return not faulty and not plan.problems


@pytest.mark.parametrize("batch", range(BATCHES))
def test_cards_never_overlap_the_floor_holds_it_ends_and_a_second_plan_is_empty(batch):
    counts = Counter()
    for seed in range(batch * FLEETS, (batch + 1) * FLEETS):
        rng = random.Random(seed)
        world, services = World.of(rng.randint(1, 7)), {}
        for _ in range(EDITS):
            edited = edit(rng, services, list(world.hosts))
            disturb(rng, world)
            fleet = fleet_of(*edited.values())
            try:
                if run_once(rng, world, fleet, counts):
                    second = world.plan(fleet, remove=NAMES)
                    assert (second.steps, second.records) == ((), {}), "the second plan is not empty"
                    counts["converged"] += 1
            except InputError:
                continue
            except AssertionError as error:
                raise AssertionError(f"seed {seed}: {error}") from error
            services = edited
    kinds = set(StepKind) - {StepKind.RESTART}  # A deploy plans none.
    assert min(counts[key] for key in (*kinds, "converged", "window", "other service")) >= 5, (
        f"the fleets are too tame: {counts}"
    )
