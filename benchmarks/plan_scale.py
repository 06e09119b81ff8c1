"""Measures the time and memory to plan an upgrade and render its files, for 50 and for 500 simulated hosts."""

import resource
import time

from gaudi_fleet.agent.model.ledger import Revision
from gaudi_fleet.plan.model import Consent
from gaudi_fleet.plan.proposal import propose
from gaudi_fleet.render.haproxy import Credentials
from gaudi_fleet.report.plan import lines
from gaudi_fleet.roles.sequence import DESCRIBERS
from support.simulated import World, fleet_of, service

SERVICES, REPEATS = 4, 5


def fleet(hosts, version):
    return fleet_of(*(service(f"s{n}", hosts, cards=2, version=version, max_unavailable=4) for n in range(SERVICES)))


def seconds_to_plan(world, upgrade):
    began = time.process_time()
    revisions = {name: Revision("org/model", "main", "c" * 40) for name in upgrade.services}
    given = {"revisions": revisions, "credentials": Credentials(), "agent": "agent", "describers": DESCRIBERS}
    proposal = propose(upgrade, world.observe(), Consent(), **given)
    assert len(list(lines(proposal))) > len(proposal.plan.steps) == SERVICES * len(world.hosts)
    return time.process_time() - began


def main():
    worlds = {hosts: World.of(hosts) for hosts in (50, 500)}
    for hosts, world in worlds.items():
        world.settle(fleet(hosts, "v0.26.0"))
    runs = [
        [seconds_to_plan(world, fleet(hosts, "v0.30.0")) for hosts, world in worlds.items()] for _ in range(REPEATS)
    ]
    small, large = map(min, zip(*runs, strict=True))
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"plan: 200 replicas {small:.3f} s, 2,000 replicas {large:.3f} s: {large / small:.1f} times, {megabytes:.0f} MB"
    )


if __name__ == "__main__":
    main()
