"""Builds a small made-up fleet as plain data, for tests that need no running host.

It has host facts (surveys), replicas, and releases (the image, weights and flags that an engine runs). None is a
reading from a real host.
"""

import functools
from dataclasses import replace

from gaudi_fleet.agent.model.balancer import Balancer
from gaudi_fleet.agent.model.cards import Card, HostCards, SmiRow
from gaudi_fleet.agent.model.firewall import Firewall
from gaudi_fleet.agent.model.ledger import Ledger, Placed, Revision
from gaudi_fleet.agent.model.replica import Assignment, Phase, Replica, Status
from gaudi_fleet.agent.model.survey import Docker, Survey
from gaudi_fleet.plan.observed import Observed, Topology
from gaudi_fleet.plan.release import release_of
from gaudi_fleet.render.haproxy import server_name
from support.spec_project import GEMMA, fleet_text, load

ADDRESSES = tuple(f"0000:{bus}:00.0" for bus in ("19", "1a", "33", "34", "9a", "9b", "b3", "b4"))
TOPOLOGY = Topology(
    ("g1", "g2"), ("lb",), ("lb",), {"g1": "10.0.0.1", "g2": "10.0.0.2", "lb": "10.0.0.9"}, name="prod.py"
)
COMMIT = "c" * 40


@functools.cache
def fleet_of(*lines, top="", replicas=2):
    return load(fleet_text(GEMMA, *lines, image="v0.26.0", replicas=replicas) + top)


def release(fleet, commit=COMMIT, **changes):
    return replace(release_of(fleet.services["llm"], fleet.weights, commit), **changes)


def replica(fleet, number, current=None, previous=None):
    def assignment(each):
        return Assignment(each.id, "v0.26.0", "main", (0, 1, 2, 3), fleet.services["llm"].probes)

    before = assignment(previous) if previous else None
    return Replica(f"llm-{number}", "llm", 0, assignment(current or release(fleet)), before, 60, 60, fleet.timers)


def gaudi(*replicas, releases=(), **changes):
    """Card indexes run against module ids, as they may on a real board."""
    cards = tuple(Card(7 - n, n, address, "GAUDI2", "Operational", 0, "") for n, address in enumerate(ADDRESSES))
    smi = tuple(SmiRow(card.index, card.module, card.address, "HL-225", "1.24.1-abc", 768) for card in cards)
    healthy = Survey(
        cards=HostCards(ADDRESSES, ADDRESSES, cards, smi, driver="1.24.1-abc"),
        docker=Docker(runtimes=("habana",), root="/var/lib/docker"),
        replicas=tuple(each if isinstance(each, Status) else Status(each, Phase.SERVING) for each in replicas),
        firewall=Firewall(present=True, intact=True),
        releases={each.id: each for each in releases},
    )
    return replace(healthy, **changes)


def observe(down=(), holds=(), seen_as="UP", **surveys):
    """The balancer and its ledger know every replica, also of the hosts that are down."""
    placed = [
        Placed(host, TOPOLOGY.addresses[host], each.replica) for host in surveys for each in surveys[host].replicas
    ]
    ledger = Ledger(1, tuple(placed), tuple(holds), {"llm": Revision(GEMMA, "main", COMMIT)})
    balancer = Balancer("2.6", "loaded", {server_name(each): seen_as for each in placed}, (8001,))
    surveys = {"lb": Survey(ledger=ledger, balancer=balancer), "g1": gaudi(), "g2": gaudi(), **surveys}
    answering = {host: survey for host, survey in surveys.items() if host not in down}
    return Observed(TOPOLOGY, answering, dict.fromkeys(down, "cannot be reached"))
