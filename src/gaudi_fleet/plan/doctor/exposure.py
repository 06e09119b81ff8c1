"""An engine's own port asks for no key, and does not wait for its gate."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.plan.doctor.case import Fault, HostFacts
from gaudi_fleet.plan.firewall import guarded_hosts


def check(case: HostFacts) -> Iterator[Fault]:
    what = "engines can be reached directly, past the balancers' keys and the gates"
    if case.host not in guarded_hosts(case.fleet, case.observed):
        callers = "[]" if case.observed.topology.balancers else "[YOUR-BALANCER]"
        yield Fault(what, f"set `allow_from: {callers}` in the fleet file to admit only the balancers", warning=True)
    elif case.survey.replicas and not case.survey.firewall.intact:
        yield Fault(f"{what}: the nftables table `inet gaudi_fleet` is missing or edited", "deploy again")
