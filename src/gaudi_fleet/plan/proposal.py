"""All that a run will do: the plan, and the chores around it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from gaudi_fleet.agent.model.ledger import Revision
from gaudi_fleet.agent.model.replica import Hold
from gaudi_fleet.plan import firewall, host_files, host_settings
from gaudi_fleet.plan.backends import backends
from gaudi_fleet.plan.checks.image import must_be_read
from gaudi_fleet.plan.host_files import UnitChanges
from gaudi_fleet.plan.host_settings import HostSettings
from gaudi_fleet.plan.ledger import placement, updated_ledger
from gaudi_fleet.plan.model import Consent, Plan, Target
from gaudi_fleet.plan.observed import Observed
from gaudi_fleet.plan.preflight import check_balancer
from gaudi_fleet.plan.provision import Setup
from gaudi_fleet.plan.weights import must_fetch
from gaudi_fleet.render import haproxy
from gaudi_fleet.render.firewall import FirewallTable
from gaudi_fleet.spec.model import Fleet


@dataclass(frozen=True)
class Proposal:
    """Everything but the plan and the setup is by host."""

    plan: Plan
    images: Mapping[str, tuple[Target, ...]]
    weights: Mapping[str, tuple[Target, ...]]
    releases: Mapping[str, tuple[Target, ...]]
    units: Mapping[str, UnitChanges]
    holds: Mapping[str, tuple[Hold, ...]]
    balancers: frozenset[str]
    ledgers: frozenset[str]
    setup: Setup = field(default_factory=Setup)
    settings: Mapping[str, HostSettings] = field(default_factory=dict)
    firewalls: Mapping[str, FirewallTable | None] = field(default_factory=dict)  # None removes one

    @cached_property
    def provisioned(self) -> frozenset[str]:
        return frozenset((*self.setup.needs, *self.setup.drivers, *self.settings))

    @cached_property
    def workers(self) -> frozenset[str]:
        """The Gaudi hosts that have work."""
        return self.plan.stepping_hosts | set(self.units)

    @cached_property
    def hosts(self) -> frozenset[str]:
        return self.workers | set(self.holds) | self.balancers | self.ledgers | self.provisioned | set(self.firewalls)


def propose(
    fleet: Fleet,
    observed: Observed,
    plan: Plan,
    consent: Consent,
    *,
    revisions: Mapping[str, Revision],
    credentials: haproxy.Credentials,
    agent: str,
    setup: Setup | None = None,
) -> Proposal:
    """With no `setup`, as in a rollback, hosts are not provisioned, and no table is removed or narrowed."""
    surveys, topology = observed.surveys, observed.topology
    configuration = haproxy.configuration(fleet, backends(fleet, observed, plan.steps), credentials)
    balancers = [host for host in topology.balancers if host in surveys]
    faults = [problem for host in balancers for problem in check_balancer(fleet, observed, host)]
    stale = {host for host in balancers if host_files.balancer_is_stale(surveys[host], configuration)}
    ledger = updated_ledger(observed, placement(observed, forget=consent.forget), revisions)

    changeable = plan.usable_hosts(observed)
    walls = firewall.firewalls(fleet, observed, [h for h in changeable if setup or not surveys[h].firewall.present])
    others = [host for host in balancers if host not in topology.gaudi and topology.in_limit(host)]
    floor, provisioned = fleet.provision.hugepages, [*changeable, *others] if setup else []
    setup = (setup or Setup()).without(plan.failed_hosts)

    images, weights, releases = {}, {}, {}
    for host, targets in plan.targets.items():
        survey = surveys[host]
        images[host] = tuple(each for each in targets if must_be_read(each, survey.images))
        weights[host] = tuple(each for each in targets if must_fetch(survey, each))
        releases[host] = tuple(each for each in targets if each.release.id not in survey.releases)
    return Proposal(
        plan=replace(
            plan,
            problems=(*plan.problems, *faults, *setup.problems, *walls.problems),
            notes=(*plan.notes, *host_settings.notes(floor, observed, provisioned), *walls.notes),
        ),
        setup=setup,
        settings=host_settings.changes(floor, observed, provisioned),
        firewalls=walls.changes,
        images=_with_work(images),
        weights=_with_work(weights),
        releases=_with_work(releases),
        units=host_files.unit_changes(observed, plan, agent),
        holds=host_files.missing_holds(observed),
        balancers=frozenset(stale),
        ledgers=frozenset(
            host
            for host in topology.state_hosts
            if host in surveys and surveys[host].ledger != ledger and (ledger.placed or ledger.serial)
        ),
    )


def _with_work(targets: Mapping[str, tuple[Target, ...]]) -> dict[str, tuple[Target, ...]]:
    return {host: found for host, found in targets.items() if found}
