"""Decides which packages and drivers each host needs, and predicts the host's facts (its survey) once it has them."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gaudi_fleet.agent.model.balancer import Balancer
from gaudi_fleet.agent.model.cards import OPERATIONAL, Card, HostCards, SmiRow
from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.errors import Problem
from gaudi_fleet.plan import drivers, firewall
from gaudi_fleet.plan.drivers import RUNTIME, DriverChange
from gaudi_fleet.plan.model import Consent
from gaudi_fleet.plan.observed import Observed, ReplicaKey
from gaudi_fleet.plan.targets import pinned_driver
from gaudi_fleet.spec.model import Fleet
from gaudi_fleet.spec.versions import gaudi_release


@dataclass(frozen=True)
class HostNeeds:
    """What one host needs that can be installed while its replicas go on serving."""

    packages: tuple[str, ...] = ()
    release: str | None = None  # the release at which to install those packages that are Intel's
    docker: bool = False  # True if Docker must be started, or given the `habana` runtime


@dataclass(frozen=True)
class Setup:
    """The provisioning of a run: packages and driver changes by host, and why any driver cannot be changed."""

    needs: Mapping[str, HostNeeds] = field(default_factory=dict)
    drivers: Mapping[str, DriverChange] = field(default_factory=dict)
    problems: tuple[Problem, ...] = ()

    def expected(self, observed: Observed) -> Observed:
        """Return the fleet as it should be after provisioning, which is what the planner works from.

        Each host is surveyed and checked again once it has been provisioned, in case the prediction was wrong.
        """
        surveys = dict(observed.surveys)
        for host, needs in self.needs.items():
            surveys[host] = _after_install(surveys[host], needs)
        for host, change in self.drivers.items():
            surveys[host] = replace(surveys[host], cards=_after_driver_change(surveys[host].cards, change.release))
        return replace(observed, surveys=surveys)

    @property
    def unsuited(self) -> frozenset[ReplicaKey]:
        """The replicas that must get their new release during the reboot of their host."""
        return frozenset(ReplicaKey(host, name) for host, change in self.drivers.items() for name in change.unsuited)

    def without(self, hosts: frozenset[str]) -> Setup:
        return replace(
            self,
            needs={host: needs for host, needs in self.needs.items() if host not in hosts},
            drivers={host: change for host, change in self.drivers.items() if host not in hosts},
        )


def plan(fleet: Fleet, observed: Observed, consent: Consent) -> Setup:
    """Decide the provisioning of every reachable host that is inside `--limit` and not held."""
    topology, guarded = observed.topology, firewall.guarded_hosts(fleet, observed)
    hosts = [
        h for h in topology.hosts if h in observed.surveys and topology.in_limit(h) and h not in observed.held_hosts
    ]
    changes, problems = drivers.plan(fleet, observed, [host for host in hosts if host in topology.gaudi], consent)
    needs = {}
    for host in hosts:
        survey = observed.surveys[host]
        wanted = [*(["haproxy"] if host in topology.balancers else ()), *(["nftables"] if host in guarded else ())]
        found = HostNeeds(tuple(package for package in wanted if package in survey.machine.missing))
        if host in topology.gaudi:
            found = _with_gaudi_needs(found, survey, pinned_driver(fleet, topology, host), changes.get(host))
        if found != HostNeeds():
            needs[host] = found
    return Setup(needs, changes, problems)


def _with_gaudi_needs(needs: HostNeeds, survey: Survey, pinned: str | None, change: DriverChange | None) -> HostNeeds:
    """Add what a Gaudi host needs to run engines: Docker, logrotate, and Intel's packages at its driver's release."""
    machine = survey.machine
    packages = [package for package in ("docker.io", "logrotate") if package in machine.missing]
    loaded = gaudi_release(survey.cards.driver)
    release = pinned if change or gaudi_release(pinned) == loaded else loaded
    intel = (
        list(drivers.packages_to_change(survey, pinned)) if pinned and drivers.driver_is_current(survey, pinned) else []
    )
    if release and RUNTIME in machine.missing and RUNTIME not in intel:
        intel.append(RUNTIME)
    docker = machine.docker_stopped or not (survey.docker.error or "habana" in survey.docker.runtimes)
    docker &= not machine.daemon_json_error  # The `runtime` check reports a broken daemon.json.
    return HostNeeds((*packages, *intel, *needs.packages), release if intel else None, docker)


def _after_install(survey: Survey, needs: HostNeeds) -> Survey:
    """Return the survey as it should be once these needs have been met."""
    missing = tuple(package for package in survey.machine.missing if package not in needs.packages)
    survey = replace(survey, machine=replace(survey.machine, missing=missing))
    if needs.docker:
        survey = replace(survey, docker=replace(survey.docker, error="", runtimes=("habana",)))
    if "haproxy" in needs.packages:
        survey = replace(survey, balancer=Balancer(version="the distribution's"))
    if drivers.TOOLS in needs.packages and survey.cards.smi_error:
        survey = replace(survey, cards=_with_smi_rows(survey.cards))
    return survey


def _after_driver_change(cards: HostCards, release: str) -> HostCards:
    """Return the cards as they should be after a change of driver.

    Faults of the old driver are assumed to be gone. So are IOMMU faults, since a driver is changed only where the
    reboot leaves the IOMMU right. A card that the old driver does not show gets a free module id, counted from 0 as on
    a board.
    """
    known = {card.address: card for card in cards.cards if card.module is not None}
    free = (n for n in itertools.count() if all(card.module != n for card in known.values()))
    found = (known.get(at) or Card(n, next(free), at, "GAUDI2", "", None, "") for n, at in enumerate(cards.on_bus))
    assumed = tuple(replace(card, status=OPERATIONAL, verbs=True) for card in found)
    return _with_smi_rows(replace(cards, in_driver=cards.on_bus, cards=assumed, driver=release, iommu={}))


def _with_smi_rows(cards: HostCards) -> HostCards:
    """Return the cards as a working hl-smi would list them."""
    return replace(cards, smi=tuple(SmiRow(address=address) for address in cards.in_driver), smi_error="")
