"""Builds small in-memory fleets and their hosts' facts, for the tests of provisioning and of the firewall."""

from dataclasses import replace

from gaudi_fleet.agent.model.balancer import Balancer
from gaudi_fleet.agent.model.cards import Card, HostCards, SmiRow
from gaudi_fleet.agent.model.image import ImageVersions
from gaudi_fleet.agent.model.ledger import Revision
from gaudi_fleet.agent.model.replica import Phase, Replica, Status
from gaudi_fleet.agent.model.survey import Docker, Survey
from gaudi_fleet.agent.model.timers import Timers
from gaudi_fleet.plan.observed import Observed, Topology
from gaudi_fleet.plan.targets import deploy_targets
from support.spec_project import GEMMA, REF, fleet_text, load

BUS = tuple(f"0000:{n}0:00.0" for n in range(8))
CARDS = HostCards(
    on_bus=BUS,
    in_driver=BUS,
    cards=tuple(Card(n, n, address, "GAUDI2", "Operational", 0, "0-3") for n, address in enumerate(BUS)),
    smi=tuple(SmiRow(n, n, address) for n, address in enumerate(BUS)),
    driver="1.24.1-b336d5e",
)
READY = Survey(cards=CARDS, docker=Docker(runtimes=("habana", "runc"), root="/var/lib/docker"))
BALANCER = Survey(balancer=Balancer("2.6"))
REVISIONS = {"llm": Revision(GEMMA, "main", "c" * 40)}


def fleet_with(top="", *service_lines, replicas=4):
    return load(fleet_text(GEMMA, *service_lines, replicas=replicas) + top)


def observe(fleet, placement=(), *, hosts=4, balancers=("lb1",), groups=None, limit=None, **surveys):
    """Hosts g1, g2...; `placement` has a host for each serving replica; a survey of None is a host that is down."""
    gaudi = tuple(f"g{n}" for n in range(1, hosts + 1))
    addresses = {host: f"10.0.{int(host in gaudi)}.{host[-1]}" for host in (*balancers, *gaudi)}
    topology = Topology(gaudi, balancers, balancers or gaudi[:1], addresses, {"gaudi": gaudi, **(groups or {})}, limit)
    found = {**dict.fromkeys(balancers, BALANCER), **dict.fromkeys(gaudi, READY), **surveys}
    target = deploy_targets(fleet, topology, REVISIONS)["llm"]
    for number, host in enumerate(placement, 1):
        slot = len(found[host].replicas)
        current = replace(target.assignment, modules=tuple(range(4 * slot, 4 * slot + 4)), since=1)
        replica = Replica(f"llm-{number}", "llm", slot, current, None, 1, 1, Timers())
        found[host] = replace(
            found[host],
            replicas=(*found[host].replicas, Status(replica, Phase.SERVING)),
            releases={target.release.id: target.release},
            images={REF: ImageVersions(REF, gaudi_sw="1.24.1.482")},
        )
    down = {host: "down" for host, survey in found.items() if survey is None}
    return Observed(topology, {host: survey for host, survey in found.items() if survey}, down)
