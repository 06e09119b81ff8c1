"""Tests which packages, Gaudi drivers and settings the planner gives each host, and when a host may reboot."""

import itertools
from dataclasses import replace

import pytest

from gaudi_fleet.agent.host.provision import PROGRAMS
from gaudi_fleet.agent.model.balancer import Balancer
from gaudi_fleet.agent.model.cards import HostCards
from gaudi_fleet.agent.model.file import digest
from gaudi_fleet.agent.model.job import JobState
from gaudi_fleet.agent.model.replica import Phase
from gaudi_fleet.agent.model.survey import Docker, Hugepages, Machine
from gaudi_fleet.errors import InputError
from gaudi_fleet.plan import drivers, host_settings, preflight
from gaudi_fleet.plan.inventory_checks import check_inventory
from gaudi_fleet.plan.model import Consent, Plan
from gaudi_fleet.plan.provision import HostNeeds, Setup, plan
from gaudi_fleet.plan.targets import pinned_driver
from support.provision_fleet import BALANCER, BUS, CARDS, READY, fleet_with, observe
from support.spec_project import fleet_text, in_project, problems  # noqa: F401

NOTHING = Machine(missing=tuple(PROGRAMS), docker_stopped=True)
BARE = replace(READY, docker=Docker(error="docker is not installed"), machine=NOTHING)
MAY_REBOOT = Consent(reboot=frozenset({"gaudi"}))
PINNED = "provision: {drivers: {gaudi: 1.24.1-482}}"


def setup_of(fleet, observed, consent=MAY_REBOOT):
    return plan(fleet, observed, consent)


def test_hosts_that_have_everything_get_nothing_and_their_drivers_are_left_alone():
    fleet = fleet_with()
    assert setup_of(fleet, observe(fleet)) == Setup()


def test_a_bare_host_gets_the_runtime_of_its_loaded_driver_and_is_planned_as_ready():
    fleet = fleet_with()
    observed = observe(fleet, g1=BARE, lb1=replace(BALANCER, balancer=Balancer(), machine=NOTHING))
    setup = setup_of(fleet, observed)
    assert setup.needs == {
        "lb1": HostNeeds(("haproxy",)),
        "g1": HostNeeds(("docker.io", "logrotate", "habanalabs-container-runtime"), "1.24.1", docker=True),
    }
    assert list(preflight.check_hosts(fleet, observed)) == ["g1"]
    assert preflight.check_hosts(fleet, setup.expected(observed)) == {}


def test_nftables_is_installed_only_where_a_firewall_is_wanted():
    fleet = fleet_with("", "api_keys: [{env: KEY}]", "hosts: [g1]", replicas=1)
    lacking = replace(READY, machine=Machine(missing=("nftables",)))
    assert setup_of(fleet, observe(fleet, g1=lacking, g2=lacking)).needs == {"g1": HostNeeds(("nftables",))}


def test_a_host_outside_the_limit_is_not_provisioned():
    fleet = fleet_with(PINNED)
    setup = setup_of(fleet, observe(fleet, g1=BARE, limit=frozenset({"g2"})))
    assert (list(setup.needs), list(setup.drivers)) == ([], ["g2"])


@pytest.mark.parametrize(
    ("survey", "says"),
    [
        (replace(READY, docker=Docker(error="no answer within 20 s")), "Docker does not answer"),
        (replace(BARE, machine=replace(NOTHING, daemon_json_error="daemon.json is not JSON")), "is not JSON"),
        (replace(BARE, cards=HostCards(on_bus=BUS)), "driver is not loaded"),
        (replace(READY, jobs=(JobState("driver", "draining"),)), "will reboot by itself"),
    ],
)
def test_what_provisioning_cannot_repair_still_fails_the_host(survey, says):
    fleet = fleet_with()
    observed = observe(fleet, g1=survey)
    assert says in str(preflight.check_hosts(fleet, setup_of(fleet, observed).expected(observed))["g1"][0])


def test_a_host_with_no_driver_is_planned_with_its_cards_and_checked_when_it_has_them():
    fleet = fleet_with(PINNED)
    observed = observe(fleet, g1=replace(BARE, cards=HostCards(on_bus=BUS, smi_error="hl-smi is not installed")))
    expected = setup_of(fleet, observed).expected(observed)
    assert preflight.check_hosts(fleet, expected) == {}
    assert [card.module for card in expected.surveys["g1"].cards.cards] == list(range(8))
    assert preflight.check_provisioned(fleet, observed, "g1", Plan(()))


@pytest.mark.parametrize("unbound", [False, True])
def test_a_driver_that_has_lost_a_card_can_be_taken_back(unbound):
    first, *rest = (replace(card, module=7 - card.module) for card in CARDS.cards)
    bad = replace(CARDS, cards=(replace(first, status="Disabled"), *rest), driver="1.24.2-a")
    if unbound:
        bad = replace(bad, in_driver=BUS[1:], cards=tuple(rest), smi=CARDS.smi[1:])
    fleet = fleet_with(PINNED)
    observed = observe(fleet, g1=replace(READY, cards=bad))
    expected = setup_of(fleet, observed).expected(observed)
    assert preflight.check_hosts(fleet, expected) == {}
    modules = {card.address: card.module for card in expected.surveys["g1"].cards.cards}
    assert modules == {card.address: card.module for card in (first, *rest)}
    assert preflight.check_provisioned(fleet, observed, "g1", Plan(()))


def test_a_host_whose_replicas_do_not_serve_is_not_the_canary():
    fleet = fleet_with(PINNED, "max_unavailable: 3")
    observed = observe(fleet, ["g1", "g2", "g3", "g4"])
    survey = observed.surveys["g1"]
    idle = replace(survey, replicas=(replace(survey.replicas[0], phase=Phase.FAILED),))
    observed = replace(observed, surveys={**observed.surveys, "g1": idle})
    assert drivers.next_batch(fleet, observed, ["g1", "g2", "g3"], proven=False) == ["g1", "g2"]


def test_a_change_between_builds_that_did_not_finish_is_tried_again():
    fleet, done = fleet_with(PINNED), Machine(intel=dict.fromkeys(drivers.PACKAGES, "1.24.1-482"))
    unfinished = replace(done, driver_unfinished=True)
    observed = observe(fleet, hosts=2, g1=replace(READY, machine=unfinished), g2=replace(READY, machine=done))
    assert list(setup_of(fleet, observed).drivers) == ["g1"]
    assert setup_of(fleet_with(), observed) == Setup()


def test_only_the_hosts_that_have_permission_reboot():
    fleet = fleet_with(PINNED)
    setup = setup_of(fleet, observe(fleet, groups={"rack": ("g2",)}), Consent(reboot=frozenset({"g1", "rack"})))
    assert list(setup.drivers) == ["g1", "g2"]
    assert "`--data reboot=g3,g4`" in str(*setup.problems)


def test_the_group_written_last_chooses_a_hosts_release():
    fleet = fleet_with("provision: {drivers: {gaudi: 1.24.1, canary: 1.24.2-481}}")
    topology = observe(fleet, groups={"canary": ("g2",)}).topology
    assert [pinned_driver(fleet, topology, host) for host in ("g1", "g2")] == ["1.24.1", "1.24.2-481"]
    with pytest.raises(InputError, match=r"no group canary .* did you mean canaries"):
        check_inventory(fleet, observe(fleet, groups={"canaries": ("g2",)}).topology)
    assert "is not a release" in problems(fleet_text() + "provision: {drivers: {gaudi: latest}}")[0]


@pytest.mark.parametrize(
    ("installed", "loaded", "packages", "reboots"),
    [
        ({}, "1.24.1-b", (), False),
        ({drivers.FLASH: "1.20.0-1"}, "1.24.1-b", (), False),
        ({drivers.TOOLS: "1.24.0-1007"}, "1.24.1-b", (drivers.TOOLS,), False),
        ({}, "1.24.0-a", (), True),
        (
            {drivers.DKMS: "1.24.1-400", "habanalabs-qual": "1.24.0-1"},
            "1.24.1-b",
            (drivers.DKMS, "habanalabs-qual"),
            True,
        ),
    ],
)
def test_only_the_driver_itself_takes_a_reboot_and_flash_images_are_never_touched(installed, loaded, packages, reboots):
    fleet, intel = fleet_with(PINNED), dict.fromkeys(drivers.PACKAGES, "1.24.1-482") | installed
    survey = replace(READY, cards=replace(CARDS, driver=loaded), machine=Machine(intel=intel))
    setup = setup_of(fleet, observe(fleet, g1=survey))
    assert ("g1" in setup.drivers) == reboots
    assert (setup.drivers if reboots else setup.needs).get("g1", HostNeeds()).packages == packages


@pytest.mark.parametrize(
    ("placement", "lines", "balancers", "says"),
    [
        (["g1", "g1", "g2", "g3"], (), ("lb1",), "would leave llm with 2 serving, and it must keep 3"),
        (["g1"], (), ("lb1",), "allow_downtime"),
        (["g2", "g3"], (), ("g1",), "it is a balancer too"),
        (["g1", "g1", "g2", "g3"], ("max_unavailable: 2",), ("lb1",), None),
        (["g1"], ("allow_downtime: true",), ("lb1",), None),
    ],
)
def test_a_reboot_that_would_break_a_services_budget_is_refused(placement, lines, balancers, says):
    fleet = fleet_with(PINNED, *lines, replicas=len(placement))
    setup = setup_of(fleet, observe(fleet, placement, balancers=balancers))
    assert ("g1" in setup.drivers) == (says is None)
    assert [says in str(problem) for problem in setup.problems] == [True] * (says is not None)


def test_a_driver_that_the_running_image_is_not_built_for_is_refused():
    fleet = fleet_with("provision: {drivers: {gaudi: 1.24.2}}", replicas=2)
    setup = setup_of(fleet, observe(fleet, ["g1", "g2"]))
    assert list(setup.drivers) == ["g3", "g4"]
    assert 'allow_gaudi_sw: ["1.24.1"]' in str(setup.problems[0])


@pytest.mark.parametrize("budget", [1, 2, 3])
def test_no_batch_takes_out_more_than_the_budget_and_the_first_has_one_host_with_replicas(budget):
    fleet = fleet_with(PINNED, f"max_unavailable: {budget}")
    for placement in itertools.combinations(["g1", "g1", "g2", "g2", "g3", "g4"], 4):
        observed = observe(fleet, placement, hosts=5)
        first, later = (
            drivers.next_batch(fleet, observed, observed.topology.gaudi, proven) for proven in (False, True)
        )
        assert len(set(first) & set(placement)) <= 1
        assert sum(host in later for host in placement) <= budget
        assert "g5" in first
    assert len(drivers.next_batch(fleet, observe(fleet, ["g1", "g2", "g3", "g4"]), ["g1", "g2", "g3"], True)) == budget


def test_a_hugepages_floor_that_the_kernel_could_not_meet_is_a_note_and_is_not_tried_again():
    fleet = fleet_with()

    def plan(count, granted, files=()):
        survey = replace(READY, machine=Machine(hugepages=Hugepages(count, True, granted)), files=dict(files))
        observed = observe(fleet, g1=survey)
        return host_settings.changes(100, observed, ["g1"]), list(host_settings.notes(100, observed, ["g1"]))

    written = {file.path: digest(file.content.encode()) for file in plan(0, None)[0]["g1"].files}
    assert plan(500, None, written) == ({}, [])
    assert plan(60, 60, written) == ({}, [host_settings.shortfall("g1", 60, 100)])
    assert plan(0, 100, written)[0]["g1"].hugepages == 100


def test_a_balancer_gets_only_the_exemption_from_needrestart_and_only_if_it_has_that():
    fleet = fleet_with()
    assert host_settings.changes(100, observe(fleet), ["lb1"]) == {}
    observed = observe(fleet, lb1=replace(BALANCER, machine=Machine(needrestart=True)))
    (file,) = host_settings.changes(100, observed, ["lb1"])["lb1"].files
    assert file.path == "/etc/needrestart/conf.d/gaudi-fleet.conf"
    assert list(host_settings.notes(100, observed, ["lb1"])) == []
