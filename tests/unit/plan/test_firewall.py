"""Tests which Gaudi hosts the planner gives a firewall on their vLLM ports, and which addresses it admits."""

from dataclasses import replace

import pytest

from gaudi_fleet.agent.model.file import digest
from gaudi_fleet.agent.model.firewall import Firewall, Peers
from gaudi_fleet.plan import firewall
from gaudi_fleet.plan.firewall import firewalls
from gaudi_fleet.plan.model import Consent, Plan
from gaudi_fleet.plan.proposal import with_host_work
from gaudi_fleet.plan.provision import Setup
from gaudi_fleet.render.firewall import table
from gaudi_fleet.render.haproxy import Credentials
from support.provision_fleet import BALANCER, READY, fleet_with, observe
from support.spec_project import in_project  # noqa: F401

KEYS = "api_keys: [{env: KEY}]"
LB1 = {"lb1": ("10.0.0.1",)}


def with_firewall(admitted, **facts):
    files = {file.path: digest(file.content.encode()) for file in table(admitted).files}
    return replace(READY, files=files, firewall=Firewall(True, True, admitted, **facts))


def plan(fleet, *placement, changeable=("g1", "g2"), **options):
    found = firewalls(fleet, observe(fleet, placement, hosts=2, **options), changeable)
    return {host: each and each.admitted for host, each in found.changes.items()}, found


def test_with_no_keys_and_no_request_there_is_no_firewall_and_nothing_is_looked_up():
    fleet = fleet_with()
    assert plan(fleet, g2=with_firewall(LB1))[0] == {"g2": None}
    assert firewall.peers(fleet, observe(fleet).topology, "lb1") == Peers()


def test_keys_guard_the_hosts_on_which_their_service_runs_or_may():
    fleet = fleet_with("", KEYS, "hosts: [g1]", replicas=1)
    assert plan(fleet)[0] == {"g1": LB1}
    assert plan(fleet, "g2", g1=with_firewall(LB1))[0] == {"g2": LB1}


def test_an_empty_allow_from_asks_for_the_balancers_alone():
    assert plan(fleet_with("allow_from: []"))[0] == {"g1": LB1, "g2": LB1}


@pytest.mark.parametrize("top", ["", "allow_from: []"])
def test_with_no_balancer_and_nobody_named_the_ports_stay_open_and_the_plan_says_so(top):
    changes, found = plan(fleet_with(top, KEYS), balancers=())
    assert changes == {}
    assert "engines ask for no key" in found.notes[0]
    assert "engine ports stay open" in found.notes[1]


def test_a_name_that_stops_resolving_keeps_its_addresses_and_locks_nobody_out():
    fleet = fleet_with("allow_from: [nginx.example.com]")
    changes, found = plan(fleet, balancers=(), g1=with_firewall({"nginx.example.com": ("192.0.2.7",)}))
    assert changes == {}
    assert "nginx.example.com does not resolve on g1, g2" in str(*found.problems)


def test_a_balancer_is_let_in_by_the_address_that_it_sends_from_even_while_it_is_down():
    fleet, both = fleet_with("", KEYS), {"lb1": ("10.0.0.1", "10.9.9.9")}
    assert plan(fleet, lb1=replace(BALANCER, firewall=Firewall(routes={"10.0.1.1": ("10.9.9.9",)})))[0]["g1"] == both
    assert plan(fleet, lb1=None, g1=with_firewall(both))[0] == {"g2": LB1}


def test_a_host_that_is_left_alone_lets_a_new_balancer_in_and_shuts_nobody_out():
    changes, found = plan(fleet_with("", KEYS), changeable=(), balancers=("lb2",), g1=with_firewall(LB1))
    assert changes == {"g1": {**LB1, "lb2": ("10.0.0.2",)}}
    assert "the firewall of g1, g2 is not as the fleet file says" in found.notes[0]
    assert plan(fleet_with(), changeable=(), g1=with_firewall(LB1))[0] == {}


@pytest.mark.parametrize(
    ("top", "deploy", "rollback"),
    [("", {"g1": None}, {}), ("allow_from: []", {"g1": LB1, "g2": LB1}, {"g2": LB1})],
)
def test_a_rollback_neither_removes_nor_narrows_a_table(top, deploy, rollback):
    fleet = fleet_with(top)
    observed = observe(fleet, hosts=2, g1=with_firewall({**LB1, "192.0.2.7": ("192.0.2.7",)}))

    def changes(setup):
        given = {"revisions": {}, "credentials": Credentials(None, {}), "agent": "agent.pyz", "setup": setup}
        found = with_host_work(fleet, observed, Plan(()), Consent(), **given).firewalls
        return {host: each and each.admitted for host, each in found.items()}

    assert (changes(Setup()), changes(None)) == (deploy, rollback)
