"""Refuses a deploy that would take a service's last API key, its TLS or its firewall away without consent.

It compares the protection in force with the fleet file's, and lists each change in the plan. The operator consents with
`--data expose=SERVICE`.
"""

from __future__ import annotations

import ipaddress
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.model.protection import NOBODYS_KEY, KeyFingerprint, Protection
from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.agent.text import count
from gaudi_fleet.errors import InputError, Problem
from gaudi_fleet.plan.firewall import guarded_hosts
from gaudi_fleet.plan.model import Consent, Plan, ServicePlan
from gaudi_fleet.plan.observed import Observed
from gaudi_fleet.render.haproxy import Configuration
from gaudi_fleet.spec.model import Fleet

Protections = Mapping[str, Protection]  # by service

# The largest private networks are 10.0.0.0/8 and fc00::/7. A firewall that admits a larger one keeps nobody out.
WIDEST_PREFIX = 7


def reviewed(fleet: Fleet, observed: Observed, plan: Plan, wanted: Protections, consent: Consent) -> Plan:
    """Add each change of protection to a deploy's plan. Raise InputError if a service is opened without consent."""
    before = in_force(observed)
    before |= {new: before[old] for old, new in observed.renamed.items() if old in before and new not in before}
    lost = _losses(fleet, observed, before, wanted, consent)
    _refuse_without_consent(fleet, lost, consent)

    def described(service: ServicePlan) -> ServicePlan:
        name = service.name
        access = [("keys", text) for text in _key_changes(before.get(name), wanted[name])] if name in wanted else []
        access += [("EXPOSE", f"loses {' and '.join(lost[name])}")] if name in lost else []
        return replace(service, access=tuple(access))

    notes = (*plan.notes, *_notes_on_new_callers(fleet, observed))
    return replace(plan, services=tuple(map(described, plan.services)), notes=notes)


def refuse_wide_firewall(fleet: Fleet, observed: Observed) -> None:
    """Refuse a rollback or a promotion if an undeployed `allow_from` would open a firewall to nearly everybody.

    Those commands remove no protection, but they do admit the callers in `allow_from`.
    """
    if names := _too_wide_for(fleet, observed, in_force(observed)):
        what = f"`allow_from` has not been deployed, and would open the firewall of {', '.join(names)}"
        raise InputError(Problem(str(fleet.path), what, "undo that edit for now"))


def is_as_deployed(observed: Observed, host: str, configuration: Configuration) -> bool:
    """Whether this configuration shows clients nothing new, so that a command other than a deploy may load it."""
    survey, ledger = observed.surveys[host], observed.ledger
    if survey.balancer and survey.balancer.loaded:
        return configuration.is_same_for_clients(survey.balancer.loaded)
    if fronts := [record.front for record in (ledger.deployed, ledger.applied) if record]:
        return configuration.front in fronts
    secrets = {path for path in survey.files if path.endswith((".keys", "/keys.lua", "/tls.pem"))}
    return secrets <= {file.path for file in configuration.files}


def in_force(observed: Observed) -> dict[str, Protection]:
    """Return the strongest protection that each service is known to have, from the ledger and from the balancers.

    Either source may be unreachable, or have missed a deploy. A fleet that an earlier version deployed has no record in
    the ledger.
    """
    deployed = observed.ledger.deployed
    found = dict(deployed.protections) if deployed else {}
    for host in observed.topology.balancers:
        if survey := observed.surveys.get(host):
            for name, there in _on_balancer(survey, {*found, *observed.by_service, *observed.renamed}).items():
                known = found.get(name, there)
                found[name] = replace(known, keys=known.keys or there.keys, tls=known.tls or there.tls)
    if deployed is None and _had_allow_from(observed, found):
        found |= {name: replace(found.get(name, Protection()), firewall=True) for name in observed.by_service}
    return found


def _losses(
    fleet: Fleet, observed: Observed, before: Protections, wanted: Protections, consent: Consent
) -> dict[str, list[str]]:
    """Return what each service would lose, for those that would lose anything."""
    found: dict[str, list[str]] = {}
    guarded, too_wide = guarded_hosts(fleet, observed), _too_wide_for(fleet, observed, before)
    for name in {**wanted, **before}:
        lost = found[name] = []
        if (new := wanted.get(name)) and observed.topology.balancers:
            old = [before[name]] if name in before else _predecessors(fleet, observed, before, name)
            lost += ["its last key"] if any(each.keys for each in old) and not new.keys else []
            lost += ["TLS"] if any(each.tls for each in old) and not new.tls else []
        replicas = observed.by_service.get(name, ())
        is_removed = new is None and name in consent.remove and not any(each.hold for each in replicas)
        opened = _firewalled_hosts(observed, before, name) - guarded
        lost += ["its firewall"] if (opened or name in too_wide) and not is_removed else []
    return {name: lost for name, lost in found.items() if lost}


def _too_wide_for(fleet: Fleet, observed: Observed, before: Protections) -> list[str]:
    """Name the services whose firewall `allow_from` would open to nearly everybody."""
    wanted = _vast_networks(fleet.allow_from or ())

    def widens(host: str) -> bool:
        admitted = observed.surveys[host].firewall.admitted.values()
        return bool(wanted - _vast_networks(address for addresses in admitted for address in addresses))

    return [name for name in before if any(map(widens, _firewalled_hosts(observed, before, name)))] if wanted else []


def _refuse_without_consent(fleet: Fleet, lost: Mapping[str, list[str]], consent: Consent) -> None:
    word = f"`--data expose={','.join(lost)}`"
    problems = [
        Problem(
            fleet.services[name].where if name in fleet.services else str(fleet.path),
            f"{name} would lose {' and '.join(what)}",
            f"put that back, or check that this checkout is up to date; to expose it anyway, deploy with {word}",
        )
        for name, what in lost.items()
        if name not in consent.expose
    ]
    if problems:
        raise InputError(problems)


def _key_changes(old: Protection | None, new: Protection) -> Iterator[str]:
    """Say which keys a service gains and loses. A key that could not be read matches any key of the same name."""
    before, after = (tuple(key for key in each.keys if key != NOBODYS_KEY) if each else () for each in (old, new))

    def may_be_among(key: KeyFingerprint, others: tuple[KeyFingerprint, ...]) -> bool:
        return any(
            key == each or (key.name == each.name and not (key.fingerprint and each.fingerprint)) for each in others
        )

    for verb, keys, others in (("added", after, before), ("revoked", before, after)):
        names = [str(key) for key in keys if str(key) and not may_be_among(key, others)]
        if unknown := max(len(keys) - len(others) - len(names), 0) * any(not each.fingerprint for each in after):
            names.append(f"{count(unknown, 'key')} that cannot be named without the secrets")
        if names:
            yield f"{verb} {', '.join(names)}"


def _notes_on_new_callers(fleet: Fleet, observed: Observed) -> Iterator[str]:
    tables = [survey.firewall for survey in observed.surveys.values() if survey.firewall.present]
    if new := [name for name in fleet.allow_from or () if tables and all(name not in each.admitted for each in tables)]:
        yield f"the firewall is widened: {', '.join(new)} can then reach the engines, which ask for no key"


def _on_balancer(survey: Survey, services: Iterable[str]) -> dict[str, Protection]:
    """Read from a balancer's files which services ask for a key or have TLS."""
    keys = survey.balancer.keys if survey.balancer else {}
    tls = str(paths.CONFIG / "tls.pem") in survey.files
    named = (
        (KeyFingerprint(""),) if str(paths.CONFIG / "keys.lua") in survey.files else ()
    )  # Then every service asks for one.
    return {
        name: Protection(keys=(*map(KeyFingerprint, keys.get(name, ())), *named), tls=tls)
        for name in (*services, *keys)
    }


def _had_allow_from(observed: Observed, found: Protections) -> bool:
    """Whether the hosts' firewalls show that the last deploy had `allow_from`, since keys do not explain them."""
    tables = [survey.firewall for survey in observed.surveys.values() if survey.firewall.present]
    admits_others = any(set(table.admitted) - set(observed.topology.balancers) for table in tables)
    return admits_others or (bool(tables) and not any(each.keys for each in found.values()))


def _firewalled_hosts(observed: Observed, before: Protections, name: str) -> set[str]:
    """Return the hosts on which a service has a firewall for its own settings, not for another service's keys."""
    if name not in before or not (before[name].keys or before[name].firewall):
        return set()
    hosts = {existing.host for existing in observed.by_service.get(name, ())}
    return {host for host in hosts if host in observed.surveys and observed.surveys[host].firewall.present}


def _predecessors(fleet: Fleet, observed: Observed, before: Protections, name: str) -> list[Protection]:
    """Return the protection of the departing services whose port or model a new service takes over."""
    service = fleet.services[name]
    taken = {port for survey in observed.surveys.values() if survey.balancer for port in survey.balancer.ports}

    def is_taken_over(gone: str) -> bool:
        models = {existing.replica.current.suite.subject.model for existing in observed.by_service.get(gone, ())}
        port = before[gone].port  # With no record of it, it may be any that is in use.
        return service.probes.subject.model in models or service.port in ({port} if port else taken)

    return [before[gone] for gone in before if gone not in fleet.services and is_taken_over(gone)]


def _vast_networks(entries: Iterable[str]) -> set[str]:
    networks = [ipaddress.ip_network(each, strict=False) for each in entries if "/" in each]
    v4 = ipaddress.collapse_addresses(each for each in networks if each.version == 4)
    v6 = ipaddress.collapse_addresses(each for each in networks if each.version == 6)
    return {str(each) for family in (v4, v6) for each in family if each.prefixlen < WIDEST_PREFIX}
