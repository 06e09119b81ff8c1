"""Tests how a deploy's plan handles a host that fails its preflight checks, when it is empty and when it serves.

Every reading is synthetic.
"""

from dataclasses import replace

import pytest

from gaudi_fleet.agent.model.cards import Interface
from gaudi_fleet.agent.model.file_system import Mount
from gaudi_fleet.agent.model.ledger import Revision
from gaudi_fleet.agent.model.replica import Phase, graph_cache
from gaudi_fleet.agent.model.survey import Machine
from gaudi_fleet.plan import planner, preflight, provision, targets
from gaudi_fleet.plan.model import Consent
from gaudi_fleet.spec.model import Weights
from support import provision_fleet
from support.simulated import CARDS, IDLE, World, contents, fleet_of, service
from support.spec_project import in_project  # noqa: F401

GB = 10**9
STATE, MODELS = "/var/lib/gaudi-fleet", Weights.path
TRANSLATED = replace(IDLE, cards=replace(CARDS, iommu=dict.fromkeys(CARDS.on_bus, "DMA-FQ")))


def with_first_card(**changes):
    return replace(IDLE, cards=replace(CARDS, cards=(replace(CARDS.cards[0], **changes), *CARDS.cards[1:])))


def steps(plan):
    return [(step.kind.value, step.host) for step in plan.steps]


def problems(plan):
    return "\n".join(map(str, plan.problems))


def sized_plan(world, fleet, size):
    revisions = {name: Revision("org/model", "main", "c" * 40, size) for name in fleet.services}
    return planner.plan(
        fleet, world.observe(), targets.deploy_targets(fleet, world.observe().topology, revisions), Consent()
    )


START_FAULTS = pytest.mark.parametrize(
    ("faulty", "expected"),
    [(TRANSLATED, "the IOMMU translates"), (with_first_card(verbs=False), "no InfiniBand verbs device")],
)


@START_FAULTS
def test_empty_host_that_cannot_run_an_engine_gets_nothing_and_its_replicas_go_elsewhere(faulty, expected):
    world = World.of(2)
    world.surveys["g1"] = faulty
    plan = world.plan(fleet_of(service("a", 1)))
    assert (steps(plan), plan.failed_hosts) == ([("add", "g2")], {"g1"})
    assert expected in problems(plan)


@START_FAULTS
def test_serving_host_with_such_a_fault_is_refused_only_new_engines(faulty, expected):
    world, old, new = World.of(1), fleet_of(service("a", 2)), fleet_of(service("a", 2, version="v0.30.0"))
    world.deploy(old)
    first = next(iter(world.releases.values()))
    world.deploy(new)
    world.surveys["g1"] = replace(faulty, images={first.image: contents()}, weights=(first.weights,))

    unchanged = world.plan(new)
    assert (unchanged.problems, [expected in note for note in unchanged.notes]) == ((), [True])
    assert steps(world.plan(fleet_of(service("a", 1, version="v0.30.0")))) == [("remove", "g1")]
    back = {"a": targets.rollback_target(new.services["a"], world.observe())}
    assert steps(planner.plan(new, world.observe(), back, Consent())) == [("swap", "g1")] * 2

    refused = world.plan(fleet_of(service("a", 2, version="v0.31.0")))
    assert (steps(refused), problems(refused).count(expected)) == ([], 1)
    world.set_phase("a-1", Phase.STOPPED)
    assert steps(world.plan(new)) == [("resume", "g1")]


def test_card_in_reset_may_lack_its_verbs_device():
    world = World.of(1)
    world.surveys["g1"] = with_first_card(verbs=False, status="In reset")
    assert world.plan(fleet_of(service("a", 1))).problems == ()


@pytest.mark.parametrize("grub_is_ready", [False, True])
def test_driver_is_changed_only_if_its_reboot_fixes_the_iommu_too(grub_is_ready):
    fleet = provision_fleet.fleet_with("provision: {drivers: {gaudi: 1.24.1}}\n", replicas=1)
    no_driver = replace(TRANSLATED.cards, in_driver=(), cards=(), smi=(), driver="")
    bare = replace(IDLE, cards=no_driver, machine=Machine(boots_with_passthrough=grub_is_ready))
    observed = provision_fleet.observe(fleet, hosts=1, g1=bare)
    setup = provision.plan(fleet, observed, Consent(reboot=frozenset({"g1"})))
    assert bool(setup.drivers) == grub_is_ready
    assert bool(preflight.check_hosts(fleet, setup.expected(observed))) != grub_is_ready
    assert ("update-grub" in problems(setup)) != grub_is_ready


def test_host_is_checked_again_after_its_reboot():
    world, fleet = World.of(1), fleet_of(service("a", 1))
    rebooted = world.observe().with_survey("g1", TRANSLATED)
    (problem,) = preflight.check_provisioned(fleet, rebooted, "g1", world.plan(fleet))
    assert "IOMMU" in problem.what


@pytest.mark.parametrize(
    ("cards", "interface", "refused"),
    [
        (8, Interface("enp0s0d8", 8, up=True, carrier=False), True),
        (4, Interface("enp0s0d8", 8, up=True, carrier=False), False),
        (8, Interface("enp0s0d8", 8, up=True, carrier=True), False),
        (8, Interface("enp0s0d8", 8, up=False, carrier=False), False),
        (8, Interface("enp0s0d22", 22, up=True, carrier=False), False),
    ],
)
def test_port_8_that_is_up_with_no_cable_refuses_only_replicas_of_eight_cards(cards, interface, refused):
    world = World.of(1)
    world.surveys["g1"] = with_first_card(interfaces=(interface,))
    plan = world.plan(fleet_of(service("a", 1, cards=cards)))
    assert (not plan.steps, "habanalabs_en unmanaged" in problems(plan)) == (refused, refused)


@pytest.mark.parametrize(
    "snap",
    [
        replace(IDLE, machine=Machine(docker_is_snap=True)),
        replace(IDLE, docker=replace(IDLE.docker, runtimes=("runc",), root="/var/snap/docker/common/var-lib-docker")),
    ],
)
def test_snap_docker_is_refused_by_name_and_provisioning_cannot_excuse_it(snap):
    fleet = provision_fleet.fleet_with(replicas=1)
    observed = provision_fleet.observe(fleet, hosts=1, g1=snap)
    (problem,) = preflight.check_hosts(fleet, provision.plan(fleet, observed, Consent()).expected(observed))["g1"]
    assert "snap remove docker" in str(problem)


@pytest.mark.parametrize(
    ("mount", "shared", "expected"),
    [
        (Mount("/"), True, "is not mounted"),
        (Mount("/mnt", writable=False), True, "no_root_squash"),
        (Mount("/mnt", absent="/mnt/models"), True, "run `mount /mnt/models`"),
        (Mount("/mnt"), True, ""),
        (Mount("/"), False, ""),
    ],
)
def test_download_to_a_shared_store_needs_a_mount_that_root_can_write_to(mount, shared, expected):
    world, fleet = World.of(1), replace(fleet_of(service("a", 1)), weights=Weights("/mnt/models", shared))
    world.surveys["g1"] = replace(IDLE, weights_mount=mount)
    plan = world.plan(fleet)
    assert (expected in problems(plan), bool(plan.steps)) == (True, not expected)

    world.surveys["g1"] = replace(IDLE, weights_mount=mount, weights=(plan.services[0].target.release.weights,))
    assert world.plan(fleet).problems == ()


@pytest.mark.parametrize(("models_on", "refusal"), [(1, "has 100.0 GB free, and 121.0 GB are needed"), (2, "")])
def test_weights_and_graphs_add_up_where_they_share_a_file_system(models_on, refusal):
    world = World.of(1)
    world.deploy(fleet_of(service("a", 2)))
    caches = {str(graph_cache(status.replica)): 30 * GB for status in world.hosts["g1"].values()}
    disks = {"free_bytes": {STATE: 100 * GB, MODELS: 100 * GB}, "file_systems": {STATE: 1, MODELS: models_on}}
    world.surveys["g1"] = replace(IDLE, graph_caches=caches, **disks)
    plan = sized_plan(world, fleet_of(service("a", 2, version="v0.30.0")), 60 * GB)
    assert (refusal in problems(plan), bool(plan.steps)) == (True, not refusal)


@pytest.mark.parametrize(("free", "warned"), [(138 * GB, True), (139 * GB, False)])
def test_limit_of_the_graph_caches_counts_for_each_rank_and_only_warns(free, warned):
    world = World.of(1)
    world.surveys["g1"] = replace(IDLE, free_bytes={STATE: free})
    plan = world.plan(fleet_of(service("a", 2)))
    assert len(plan.steps) == 2
    assert ["graph caches may grow by 137 GB" in note for note in plan.notes] == [True] * warned


def test_abandoned_files_that_fill_the_disk_do_not_block_the_download_that_deletes_them():
    world, fleet = World.of(1), fleet_of(service("a", 1))
    folder = world.plan(fleet).services[0].target.release.weights
    world.surveys["g1"] = replace(IDLE, free_bytes={MODELS: 30 * GB}, reclaimable_weights={folder: 40 * GB})
    assert sized_plan(world, fleet, 60 * GB).problems == ()
