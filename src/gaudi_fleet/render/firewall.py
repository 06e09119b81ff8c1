"""Each host's nftables table, and which hosts do not have it yet."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.model.file import File
from gaudi_fleet.agent.model.firewall import Addresses
from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.errors import Problem
from gaudi_fleet.plan import exposure
from gaudi_fleet.plan.observed import Observed
from gaudi_fleet.render.chores import differs
from gaudi_fleet.render.templates import render
from gaudi_fleet.spec.model import Fleet

PORTS = [(port(0), port(paths.SLOTS) - 1) for port in (paths.engine_port, paths.gate_port, paths.internal_port)]


@dataclass(frozen=True)
class Table:
    admitted: Addresses
    files: tuple[File, ...]


@dataclass(frozen=True)
class Firewalls:
    changes: Mapping[str, Table | None] = field(default_factory=dict)  # by host; None removes it
    problems: tuple[Problem, ...] = ()
    notes: tuple[str, ...] = ()


def table(admitted: Addresses) -> Table:
    rules = File(str(paths.FIREWALL_RULES), render("firewall.nft", ports=PORTS, networks=exposure.networks(admitted)))
    return Table(admitted, (rules, File(str(paths.UNITS / paths.FIREWALL_UNIT), render("firewall.service"))))


def firewalls(fleet: Fleet, observed: Observed, changeable: Collection[str]) -> Firewalls:
    """A host that is otherwise left alone still lets a new balancer in, or that balancer would lack its replicas."""
    guarded = exposure.guarded_hosts(fleet, observed)
    changes: dict[str, Table | None] = {}
    unresolved: dict[str, list[str]] = {}
    behind = []
    for host in (host for host in observed.site.gaudi if host in observed.surveys):
        survey, wanted = observed.surveys[host], None
        if host in guarded:
            callers = exposure.callers(fleet, observed, host)
            for name in callers.unresolved:
                unresolved.setdefault(name, []).append(host)
            if not callers.admitted:
                continue  # it would lock everybody out
            wanted = table(callers.admitted)
        if host not in changeable:
            goal, wanted = wanted, _widened(survey, wanted)
            behind += [host] if goal != wanted or (wanted is None and survey.firewall.present) else []
        if (wanted or host in changeable) and not _stands(survey, wanted):
            changes[host] = wanted
    notes = [f"the firewall of {', '.join(behind)} is not as the fleet file says, and is left for another run"]
    return Firewalls(
        changes,
        tuple(exposure.unresolved(name, hosts) for name, hosts in unresolved.items()),
        (*exposure.notes(fleet, observed.site), *(notes if behind else ())),
    )


def _widened(survey: Survey, wanted: Table | None) -> Table | None:
    if wanted is None or not survey.firewall.present:
        return None
    return table(exposure.widened(survey.firewall.admitted, wanted.admitted))


def _stands(survey: Survey, wanted: Table | None) -> bool:
    found = survey.firewall
    if wanted is None:
        return not found.present
    return found.intact and found.admitted == wanted.admitted and not any(differs(f, survey) for f in wanted.files)
