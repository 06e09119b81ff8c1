"""Tests how `gaudi-fleet heal` replaces a lost host's replicas, with a deploy's real steps on in-memory hosts.

The fleet's two replicas fill the hosts g1 and g2.
"""

import copy
import json
import re
import shutil
from dataclasses import replace

import pytest

from gaudi_fleet.agent.model.job import Holder
from gaudi_fleet.agent.paths import BALANCER_CONFIG
from gaudi_fleet.plan.deployed import fleet_of
from support import REPOSITORY
from support.simulated import IDLE

G2_IS_DEAD, KILLED = "g2 is dead", 137
DEPLOYED = {"replicas": 2, "api_keys": [{"file": "key"}]}
AT_HOME, MADE_UP = {"g1": ["llm-1"], "g2": ["llm-2"]}, {"g1": ["llm-1"], "g2": ["llm-2"], "g3": ["llm-3"]}


def copy_of(project, folder):
    other = copy.copy(project)
    other.folder = shutil.copytree(project.folder, folder)
    return other


@pytest.fixture(scope="module")
def two_replicas(first_deploy, tmp_path_factory):
    project = copy_of(first_deploy, tmp_path_factory.mktemp("heal") / "project")
    (project.folder / "key").write_text("sk-secret")
    project.want(**DEPLOYED)
    project.deploy()
    project.change_host("g3", images={}, weights=(), releases={})
    return project


@pytest.fixture
def fleet(two_replicas, tmp_path):
    return copy_of(two_replicas, tmp_path / "project")


def heal(fleet, *fails, after="5m", status=0):
    fleet.run("heal", "prod.py", "--after", after, fails=fails, status=status)


def layout(fleet):
    return {host: names for host, s in fleet.surveys.items() if (names := [each.replica.name for each in s.replicas])}


def holds(fleet):
    return [(hold.host, hold.by_heal) for hold in fleet.surveys["lb"].ledger.holds]


def test_a_lost_host_is_made_up_for_and_let_back_from_a_checkout_that_is_broken(fleet):
    before, sound = fleet.surveys["lb"], (fleet.folder / "prod.yaml").read_text()
    (fleet.folder / "prod.yaml").write_text("services: [")
    (fleet.folder / "key").rename(fleet.folder / "elsewhere")
    heal(fleet)
    assert fleet.events == []

    heal(fleet, G2_IS_DEAD)
    assert (layout(fleet), holds(fleet)) == (MADE_UP, [("g2", True)])
    assert {"g3 image", "g3 weights", "g3 release"} <= set(fleet.events)
    assert list(fleet.surveys["lb"].balancer.servers) == ["llm-1:g1:20000", "llm-3:g3:20000"]
    heal(fleet, G2_IS_DEAD)
    assert fleet.events == []

    heal(fleet)
    assert holds(fleet)
    assert fleet.surveys["g2"].holds
    heal(fleet, after="0")
    assert (layout(fleet), holds(fleet)) == (AT_HOME, [])
    assert fleet.events.index("g2 resume") < fleet.events.index("g3 remove")
    assert fleet.surveys["lb"].files[str(BALANCER_CONFIG)] == before.files[str(BALANCER_CONFIG)]
    ledger = fleet.surveys["lb"].ledger
    assert not ledger.absences
    runs = ledger.history[len(before.ledger.history) :]
    assert {(each.command, each.result) for each in runs} == {("heal", "done")}
    assert runs[-1].changes == ("g2: no longer held", "g2 llm-2: probe again", "g3 llm-3: remove, as surplus")

    (fleet.folder / "prod.yaml").write_text(sound)
    (fleet.folder / "elsewhere").rename(fleet.folder / "key")
    fleet.deploy()
    assert fleet.events == []


def test_no_edit_is_applied_and_a_deploy_leaves_the_substitute_alone(fleet):
    fleet.want("v0.30.0", replicas=3, port=8002, routing="least-busy", hosts=["g1"])
    inventory = (fleet.folder / "prod.py").read_text()
    (fleet.folder / "prod.py").write_text(inventory.replace('"g1", "g2"', '"g0", "g1"'))
    heal(fleet, G2_IS_DEAD)
    assert layout(fleet) == MADE_UP
    assert not fleet.upgraded()

    (fleet.folder / "prod.py").write_text(inventory)
    fleet.want(**DEPLOYED)
    fleet.deploy(fails=[G2_IS_DEAD])
    assert fleet.events == []


@pytest.mark.parametrize(
    ("edit", "fails"),
    [
        ({"replicas": 0}, ["g1 remove", "g2 remove"]),
        ({"replicas": 3}, ["g3 image"]),
        ({"replicas": 1, "hosts": ["g3"]}, ["g3 image", "g1 remove", "g2 remove"]),
        ({"routing": "least-busy"}, ["lb balancer"]),
    ],
)
def test_an_edit_whose_deploy_has_failed_is_not_applied(fleet, edit, fails):
    before = fleet_of(fleet.surveys["lb"].ledger)
    fleet.want(**DEPLOYED | edit)
    fleet.deploy(fails=fails, status=1)
    assert fleet_of(fleet.surveys["lb"].ledger) == before
    heal(fleet, G2_IS_DEAD)
    assert layout(fleet) == MADE_UP


@pytest.mark.full
def test_a_host_is_let_back_while_another_that_serves_is_no_longer_listed(fleet):
    heal(fleet, G2_IS_DEAD)
    inventory = fleet.folder / "prod.py"
    inventory.write_text(inventory.read_text().replace('"g1", ', ""))
    heal(fleet, after="0")
    assert (layout(fleet), holds(fleet)) == (AT_HOME, [])
    assert not [event for event in fleet.events if event.startswith("g1")]


def test_a_standby_host_needs_no_download(fleet):
    fleet.want(**DEPLOYED, standby=1)
    fleet.deploy()
    assert "stand by for llm" in fleet.output
    assert fleet.hosts_with("weights") == ["g3"]
    assert layout(fleet) == AT_HOME
    heal(fleet, G2_IS_DEAD)
    assert layout(fleet) == MADE_UP
    assert not {"g3 image", "g3 weights", "g3 release"} & set(fleet.events)


@pytest.mark.full
def test_a_substitute_that_fails_is_reported_and_not_tried_again_at_once(fleet):
    heal(fleet, G2_IS_DEAD, "g3 add", status=1)
    assert "wanted 391, got 381" in fleet.output
    assert fleet.events.count("g3 add") == 1
    heal(fleet, G2_IS_DEAD, status=1)
    assert fleet.events == []
    assert "is not retried until" in fleet.output


@pytest.mark.full
def test_with_no_spare_cards_the_host_is_held_and_the_status_is_1(fleet):
    fleet.change_host("g3", cards=replace(IDLE.cards, smi=tuple(replace(r, used_mib=9999) for r in IDLE.cards.smi)))
    heal(fleet, G2_IS_DEAD, status=1)
    assert holds(fleet) == [("g2", True)]
    assert "8 spare cards" in fleet.output


@pytest.mark.full
def test_a_host_that_returns_and_fails_its_probes_is_held_again(fleet):
    heal(fleet, G2_IS_DEAD)
    heal(fleet, "g2 resume", after="0")
    assert (layout(fleet), holds(fleet)) == (MADE_UP, [("g2", True)])


def test_a_host_with_no_replica_is_held_and_let_back(fleet):
    heal(fleet, "g3 is dead", after="0")
    assert holds(fleet) == [("g3", True)]
    heal(fleet, after="0")
    assert (layout(fleet), holds(fleet), fleet.surveys["lb"].ledger.absences) == (AT_HOME, [], {})


def test_heal_does_nothing_while_a_person_has_the_lock(fleet):
    fleet.change_host("lb", holder=Holder("ops", "deploy", 0, 45))
    fleet.run("heal", "prod.py", "--json", fails=[G2_IS_DEAD], status=1)
    assert fleet.events == []
    assert "gives way" in json.loads(fleet.output)["notes"][0]


def test_a_fleet_with_no_record_is_left_alone(fleet):
    fleet.change_host("lb", ledger=replace(fleet.surveys["lb"].ledger, applied=None))
    heal(fleet, G2_IS_DEAD, status=1)
    assert fleet.events == []
    assert "run `pyinfra prod.py deploy.py` once" in fleet.output


def test_the_command_of_the_manuals_timer_runs(fleet):
    (line,) = re.findall(r"(?m)^ExecStart=\S+/gaudi-fleet (.*)", (REPOSITORY / "docs/healing.md").read_text())
    fleet.run(*line.replace("inventory/", "").split())
    assert "llm: 2 of 2 serving" in fleet.output


def test_a_wrong_duration_is_bad_input(fleet):
    heal(fleet, after="soon", status=2)
    assert "--after: " in fleet.output


@pytest.mark.full
@pytest.mark.parametrize("returning", [False, True])
def test_a_round_that_dies_at_any_point_is_finished_by_the_next(fleet, tmp_path, returning):
    if returning:
        heal(fleet, G2_IS_DEAD)
    fails, whole = () if returning else (G2_IS_DEAD,), copy_of(fleet, tmp_path / "whole")
    heal(whole, *fails, after="0")
    for event in range(len(whole.events)):
        if not whole.events[event].endswith("lock"):
            other = copy_of(fleet, tmp_path / str(event))
            heal(other, *fails, f"controller dies at event {event}", after="0", status=KILLED)
            heal(other, *fails, after="0")
            assert (layout(other), holds(other)) == (layout(whole), holds(whole)), whole.events[: event + 1]
            assert other.surveys["lb"].balancer == whole.surveys["lb"].balancer, whole.events[: event + 1]
