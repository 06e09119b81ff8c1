"""An engine's own port asks for no key, and does not wait for its gate."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.plan.doctor.case import Case, Fault


def check(case: Case) -> Iterator[Fault]:
    if case.examination.firewall or not case.survey.replicas:
        return
    what = "engines can be reached directly, past the balancers' keys and the gates"
    if case.fleet.allow_from is not None or any(service.api_keys for service in case.fleet.services.values()):
        yield Fault(f"{what}: the nftables table `inet gaudi_fleet` is gone", "deploy again")
    else:
        yield Fault(what, "set `allow_from: []` in the fleet file to admit only the balancers", warning=True)
