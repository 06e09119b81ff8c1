"""Checks that a firewall keeps clients from reaching the vLLM engines directly, past the load balancers.

An engine's own port asks for no API key, and answers even while its gate (health-check sidecar) reports it unready.
"""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.plan.checks.check import Check, Fault, Group, HostFacts, When
from gaudi_fleet.plan.firewall import guarded_hosts


def check(facts: HostFacts) -> Iterator[Fault]:
    what = "engines can be reached directly, past the balancers' keys and the gates"
    if facts.host not in guarded_hosts(facts.fleet, facts.observed):
        callers = "[]" if facts.observed.topology.balancers else "[YOUR-BALANCER]"
        yield Fault(what, f"set `allow_from: {callers}` in the fleet file to admit only the balancers", warning=True)
    elif facts.survey.replicas and not facts.survey.firewall.intact:
        yield Fault(f"{what}: the nftables table `inet gaudi_fleet` is missing or edited", "deploy again")


CHECKS = (Check("exposure", Group.GAUDI, When.DOCTOR_ONLY, check),)
