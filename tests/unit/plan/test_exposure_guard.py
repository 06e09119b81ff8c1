"""Tests that no edit removes a service's last API key, TLS or firewall without `--data expose`.

The plan must also name every key that is added or revoked.
"""

import hashlib
from dataclasses import replace
from pathlib import Path

import pytest

from gaudi_fleet.agent.model.applied import Applied
from gaudi_fleet.agent.model.balancer import Balancer
from gaudi_fleet.agent.model.firewall import Firewall
from gaudi_fleet.agent.model.job import Holder
from gaudi_fleet.agent.model.ledger import Deployed, Entry
from gaudi_fleet.agent.model.probes import EngineFeatures, Suite
from gaudi_fleet.agent.model.protection import NOBODYS_KEY, KeyFingerprint, Protection
from gaudi_fleet.errors import InputError
from gaudi_fleet.plan import exposure_guard, stale_balancers
from gaudi_fleet.plan.firewall import guarded_hosts
from gaudi_fleet.plan.model import Consent, Plan, ServicePlan
from gaudi_fleet.render.haproxy import Credentials, configuration
from gaudi_fleet.render.protection import protections
from gaudi_fleet.spec.model import Secret
from support.simulated import World, fleet_of, service

# Where a run can learn how services are protected. With no record, an earlier version has deployed the fleet.
SOURCES = pytest.mark.parametrize("source", ["both", "no record", "no balancer"])


def fingerprint(key):
    return hashlib.sha256(key.encode()).hexdigest()[:8]


def served(name, *keys, port=8001, model="org/model"):
    secrets = tuple(Secret(env=key) for key in keys)  # The value of each key is its variable's name.
    return service(name, 1, api_keys=secrets, port=port, probes=Suite(EngineFeatures(model), ()))


def fleet(*services, tls=False, allow_from=None):
    return replace(fleet_of(*services), certificate=Path("tls.pem") if tls else None, allow_from=allow_from)


def protected(fleet):
    keys = {name: [key.env for key in each.api_keys] for name, each in fleet.services.items() if each.api_keys}
    return protections(fleet, Credentials(None, keys))


def deployed(fleet, source="both"):
    """Return what a run observes once this fleet is deployed."""
    world = World.of(1)
    world.settle(fleet)
    observed, record = world.observe(), protected(fleet)
    admitted = {"lb": ("192.0.2.1",), **{each: (each,) for each in fleet.allow_from or ()}}
    table = Firewall(present=True, admitted=admitted) if guarded_hosts(fleet, observed) else Firewall()
    keys = {name: tuple(key.fingerprint for key in each.keys) for name, each in record.items() if each.keys}
    balancer = replace(
        observed.surveys["lb"],
        balancer=Balancer("2.6", "front-rest", ports=tuple(each.port for each in record.values()), keys=keys),
        files={"/etc/gaudi-fleet/tls.pem": "hash"} if fleet.certificate else {},
        ledger=None,
    )
    surveys = {"g1": replace(observed.surveys["g1"], firewall=table), "lb": balancer}
    ledger = replace(world.ledger, deployed=None if source == "no record" else Deployed(record, "front"))
    return replace(observed, surveys={"g1": surveys["g1"]} if source == "no balancer" else surveys, remembered=ledger)


def review(observed, fleet, wanted=None, **consent):
    plan = Plan(tuple(ServicePlan(name, None, None, (), 1) for name in fleet.services))
    consent = Consent(**{word: frozenset(names) for word, names in consent.items()})
    return exposure_guard.reviewed(fleet, observed, plan, wanted or protected(fleet), consent)


A, KEYED, B = served("a"), served("a", "k1"), served("b", port=8002, model="org/other")


@SOURCES
@pytest.mark.parametrize(
    ("before", "after", "loses"),
    [
        (fleet(KEYED, B), fleet(A, B), "its last key and its firewall"),
        (fleet(KEYED, allow_from=()), fleet(A, allow_from=()), "its last key"),
        (fleet(A, tls=True), fleet(A), "TLS"),
        (fleet(A, allow_from=()), fleet(A), "its firewall"),
        (fleet(A, allow_from=("192.0.2.7",)), fleet(A), "its firewall"),
        (fleet(KEYED, B), fleet(KEYED, B, allow_from=("0.0.0.0/0",)), "its firewall"),
        (fleet(KEYED), fleet(KEYED, allow_from=("0.0.0.0/1", "128.0.0.0/1")), "its firewall"),
        (fleet(A, allow_from=()), fleet(A, allow_from=("::/0",)), "its firewall"),
    ],
)
def test_each_way_of_opening_a_service_needs_the_word(before, after, loses, source):
    observed = deployed(before, source)
    for consent in ({}, {"expose": ["b"]}, {"remove": ["a"]}):
        with pytest.raises(InputError, match=f"a would lose {loses}; .*`--data expose=a`"):
            review(observed, after, **consent)
    assert ("EXPOSE", f"loses {loses}") in review(observed, after, expose=["a"]).services[0].access


@SOURCES
@pytest.mark.parametrize("successor", [served("c", model="org/other"), served("c", port=9000)])
def test_a_new_name_for_the_same_port_or_model_does_not_shed_the_keys(successor, source):
    observed = deployed(fleet(KEYED), source)
    with pytest.raises(InputError, match="c would lose its last key"):
        review(observed, fleet(successor), remove=["a"])
    review(observed, fleet(replace(successor, api_keys=KEYED.api_keys)), remove=["a"])


@SOURCES
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (fleet(KEYED, B, tls=True, allow_from=("0.0.0.0/0",)),) * 2,
        (fleet(A), fleet(KEYED, tls=True, allow_from=("0.0.0.0/0",))),
        (fleet(KEYED), fleet(served("a", "k2"), B)),
        (fleet(KEYED, allow_from=("192.0.2.7",)), fleet(KEYED)),
        (fleet(KEYED), fleet(B)),
    ],
)
def test_what_opens_nothing_needs_no_word(before, after, source):
    plan = review(deployed(before, source), after, remove=["a"])
    assert all(topic == "keys" for each in plan.services for topic, _ in each.access)


def test_with_neither_record_nor_balancer_the_firewall_tells_that_there_was_protection():
    observed = deployed(fleet(KEYED), "no balancer")
    with pytest.raises(InputError, match="a would lose its firewall"):
        review(replace(observed, remembered=None), fleet(A))


def test_taking_the_balancers_out_of_the_inventory_takes_the_firewall_too():
    observed = deployed(fleet(KEYED), "no balancer")
    with pytest.raises(InputError, match="a would lose its firewall"):
        review(replace(observed, topology=replace(observed.topology, balancers=())), fleet(KEYED))


def test_a_rollback_does_not_open_the_firewall():
    with pytest.raises(InputError, match="would open the firewall of a"):
        exposure_guard.refuse_wide_firewall(fleet(KEYED, allow_from=("0.0.0.0/0",)), deployed(fleet(KEYED)))


@pytest.mark.parametrize("source", ["both", "no record"])
def test_a_rollback_or_a_hold_does_not_start_a_stopped_balancer_without_its_keys(source):
    keyed, open_to_all = (
        configuration(fleet(KEYED), (), Credentials(None, {"a": ["k1"]})),
        configuration(fleet(A), (), Credentials()),
    )
    observed = deployed(fleet(KEYED), source)
    stopped = replace(observed.surveys["lb"], balancer=Balancer("2.6"), files={file.path: "" for file in keyed.files})
    record = observed.ledger.deployed and Deployed(front=keyed.front)
    observed = replace(observed.with_survey("lb", stopped), remembered=replace(observed.ledger, deployed=record))
    assert [exposure_guard.is_as_deployed(observed, "lb", each) for each in (keyed, open_to_all)] == [True, False]


def test_a_new_caller_is_named():
    (note,) = review(deployed(fleet(KEYED)), fleet(KEYED, allow_from=("10.0.0.0/8",))).notes
    assert note.startswith("the firewall is widened: 10.0.0.0/8 can")


@SOURCES
def test_the_plan_names_keys_by_fingerprint(source):
    plan = review(deployed(fleet(served("a", "k1", "k2")), source), fleet(served("a", "k2", "k3")))
    assert plan.services[0].access == (("keys", f"added {fingerprint('k3')}"), ("keys", f"revoked {fingerprint('k1')}"))


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ((KeyFingerprint(""), KeyFingerprint("")), []),
        ((NOBODYS_KEY,), [f"revoked {fingerprint('k1')}, {fingerprint('k2')}"]),
        ((KeyFingerprint(""),), ["revoked 1 key that cannot be named without the secrets"]),
        ((KeyFingerprint(""), KeyFingerprint(""), KeyFingerprint("", "batch")), ["added batch"]),
    ],
)
def test_keys_that_cannot_be_read_are_still_counted(keys, says):
    before = fleet(served("a", "k1", "k2"))
    plan = review(deployed(before), before, {"a": Protection(8001, keys)})
    assert [text for _, text in plan.services[0].access] == says


@pytest.mark.parametrize(
    ("loaded", "last", "holder", "says"),
    [
        ("front-rest", "done", None, []),
        ("front-rest?", "done", None, []),
        (None, "done", None, []),
        ("other-rest", "done", None, ["revoked key"]),
        ("other-rest", "unfinished", None, ["revoked key"]),
        ("earlier-rest", "unfinished", None, []),
        ("earlier-rest", "failed", None, ["revoked key"]),
        ("other-rest", "done", Holder("timer", "heal", 0, 45), ["revoked key"]),
        ("front-other", "failed", None, ["replicas or settings"]),
        ("front-other", "unfinished", None, []),
        ("other-rest", "unfinished", Holder("ops", "deploy", 0, 45), []),
    ],
)
def test_a_balancer_is_behind_if_it_has_not_loaded_what_the_ledger_says(loaded, last, holder, says):
    observed = deployed(fleet(KEYED))
    ledger = replace(observed.ledger, balancing="front-rest", history=(Entry(1, "ops", "deploy", (), last, stamp=1),))
    ledger = replace(ledger, applied=Applied({}, (), (), (), {}, "earlier", {}))
    survey = replace(observed.surveys["lb"], balancer=Balancer("2.6", loaded), holder=holder)
    found = list(stale_balancers.problems(replace(observed.with_survey("lb", survey), remembered=ledger)))
    assert [each.where for each in found] == ["lb"] * len(says)
    assert all(words in each.what for words, each in zip(says, found, strict=True))
