"""Builds a `Proposal`, the complete plan of one run: the replica steps, and the work that each host needs for them.

That work includes packages, drivers, images, weights, systemd units, firewalls and HAProxy's configuration.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

from gaudi_fleet.agent.model.applied import Applied, Blueprint
from gaudi_fleet.agent.model.ledger import Deployed, Placed, Revision
from gaudi_fleet.agent.model.replica import Holds
from gaudi_fleet.agent.model.swap import StepKind
from gaudi_fleet.errors import Problem
from gaudi_fleet.plan import (
    canaries,
    damage,
    deployed,
    drivers,
    exposure_guard,
    firewall,
    host_files,
    host_settings,
    planner,
    provision,
    renames,
    routes,
    schedule,
    targets,
)
from gaudi_fleet.plan.backends import backends
from gaudi_fleet.plan.checks.image import must_be_read
from gaudi_fleet.plan.host_files import UnitChanges
from gaudi_fleet.plan.host_settings import HostSettings
from gaudi_fleet.plan.ledger import placement, updated_ledger
from gaudi_fleet.plan.model import Consent, Plan, Target
from gaudi_fleet.plan.observed import Observed
from gaudi_fleet.plan.preflight import check_balancer
from gaudi_fleet.plan.provision import Setup
from gaudi_fleet.plan.references import ReferencePlan, plan_references, with_notes
from gaudi_fleet.plan.weights import must_fetch
from gaudi_fleet.render import haproxy
from gaudi_fleet.render.firewall import FirewallTable
from gaudi_fleet.render.protection import protections
from gaudi_fleet.spec.model import Fleet

T = TypeVar("T")


@dataclass(frozen=True)
class Proposal:
    """The work of one run. Each mapping is by host, and has an entry only for the hosts with such work."""

    plan: Plan
    images: Mapping[str, tuple[Target, ...]]  # to pull or to inspect
    weights: Mapping[str, tuple[Target, ...]]  # to download
    releases: Mapping[str, tuple[Target, ...]]  # to write
    units: Mapping[str, UnitChanges]
    holds: Mapping[str, Holds]  # the holds that changed while the host could not be reached
    balancers: frozenset[str]  # the balancers whose configuration is outdated
    ledgers: frozenset[str]  # the state hosts whose copy of the ledger is outdated
    setup: Setup = field(default_factory=Setup)
    settings: Mapping[str, HostSettings] = field(default_factory=dict)
    firewalls: Mapping[str, FirewallTable | None] = field(default_factory=dict)  # None removes the host's table
    deployed: Deployed | None = None  # for the ledger; None in a run that does not deploy the fleet file
    balancing: str = ""  # for the ledger: the description of the balancers' configuration, in a deploy
    applied: Applied | None = None  # for the ledger, as far as the run brings it about
    blueprints: Mapping[str, tuple[Blueprint, ...]] = field(default_factory=dict)  # those that each state host lacks
    repairs: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # damaged files that the host mends
    references: Mapping[str, ReferencePlan] = field(default_factory=dict)  # for the drift probe, by service
    tasks: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # all of the above, in the plan's wording

    @cached_property
    def provisioned(self) -> frozenset[str]:
        """The hosts that get packages, settings or a driver."""
        return frozenset((*self.setup.needs, *self.setup.drivers, *self.settings))

    @cached_property
    def workers(self) -> frozenset[str]:
        """The Gaudi hosts whose replicas or units change."""
        return self.plan.hosts_with_steps | set(self.units)

    @cached_property
    def hosts(self) -> frozenset[str]:
        """Every host that the run changes. If there is none, the run does not take the lock."""
        return self.plan.hosts_with_steps | set(self.tasks)


Describer = Callable[[Proposal, str], Iterable[str]]  # says what one step of a deploy will do on a host


def propose(
    fleet: Fleet,
    observed: Observed,
    consent: Consent,
    *,
    revisions: Mapping[str, Revision],
    credentials: haproxy.Credentials,
    agent: str,
    describers: Sequence[Describer],
    only: Target | None = None,
    problems: Sequence[Problem] = (),
) -> Proposal:
    """Decide all the work of a deploy, or that for `only` one service's target, as in a rollback or a promotion.

    `agent` is the file name of this version of the agent. `problems` were found earlier, and join the plan's.
    """
    observed = routes.expected(fleet, observed)
    if only:
        wanted, setup = {only.service.name: only}, None
    else:
        wanted = targets.deploy_targets(fleet, observed.topology, targets.with_usable_sizes(fleet, revisions))
        setup = provision.plan(fleet, observed, consent)
        observed = setup.expected(observed)
    plan = planner.plan(fleet, observed, wanted, consent, removing=not only, unsuited=setup.unsuited if setup else ())
    plan = renames.with_notes(fleet, observed, replace(plan, problems=(*plan.problems, *problems)))
    proposal = with_host_work(
        fleet, observed, plan, consent, revisions=revisions, credentials=credentials, agent=agent, setup=setup
    )
    if proposal.deployed:
        reviewed = exposure_guard.reviewed(fleet, observed, proposal.plan, proposal.deployed.protections, consent)
        reviewed = drivers.with_reboots(fleet, observed, reviewed, proposal.setup.drivers)
        proposal = replace(proposal, plan=drivers.with_notes(fleet, observed, reviewed))
        if credentials.kept and any(service.access for service in reviewed.services):  # Placeholders hide a key change.
            answering = frozenset(observed.topology.balancers).intersection(observed.surveys)
            proposal = replace(proposal, balancers=answering)
    else:
        exposure_guard.refuse_wide_firewall(fleet, observed)
    tasks = {
        host: tuple(task for describe in describers for task in describe(proposal, host))
        for host in sorted(observed.surveys)
    }
    return replace(proposal, tasks=_non_empty(tasks))


def head_start_hosts(proposal: Proposal, observed: Observed, failed_hosts: Container[str]) -> frozenset[str]:
    """Return the hosts of the rollout's first steps if staging them before the others saves time, and otherwise none.

    A download of weights can take longer than an engine's start, so all hosts begin that together. A change of driver
    reboots hosts, and must be over before any replica is swapped. A removal may free cards for a replica that cannot
    start until all hosts have staged, so an early one would only leave those cards idle for longer.
    """
    steps = schedule.first_steps(proposal.plan, observed, failed_hosts)
    if proposal.weights or proposal.setup.drivers or any(step.kind is StepKind.REMOVE for step in steps):
        return frozenset()
    first = frozenset(step.host for step in steps)
    return first if {*proposal.images, *proposal.releases} - first else frozenset()


def with_host_work(
    fleet: Fleet,
    observed: Observed,
    plan: Plan,
    consent: Consent,
    *,
    revisions: Mapping[str, Revision],
    credentials: haproxy.Credentials,
    agent: str,
    setup: Setup | None,
) -> Proposal:
    """Return a proposal that adds to the replica steps all the other work that each host needs.

    With no `setup`, as in a rollback, no host is provisioned and no firewall is removed or narrowed.
    """
    surveys, topology = observed.surveys, observed.topology
    configuration = haproxy.configuration(fleet, servers_of(fleet, observed, plan), credentials)
    balancers = observed.balancers_to_configure
    faults = [problem for host in balancers for problem in check_balancer(fleet, observed, host)]
    stale = {host for host in balancers if host_files.balancer_is_stale(surveys[host], configuration)}
    record = Deployed(protections(fleet, credentials), configuration.front) if setup else None
    balancing = configuration.description if setup else ""
    asked = deployed.asked_for(fleet, observed, configuration) if setup else None
    applied = deployed.achieved(asked, observed) if asked else None
    known = None if credentials.kept else record  # Without the secrets, the ledger's record is taken to be right.
    ledger = updated_ledger(observed, placement(observed, forget=consent.forget), revisions, known, balancing, applied)
    blueprints = _non_empty(deployed.missing_blueprints(observed, plan)) if setup else {}

    references = plan_references(observed, plan, consent.accept_drift, setup.drivers if setup else (), bool(setup))
    plan = with_notes(plan, observed, references)

    changeable = plan.usable_hosts(observed)
    firewalls = firewall.firewalls(fleet, observed, [h for h in changeable if setup or not surveys[h].firewall.present])
    others = [host for host in balancers if host not in topology.gaudi and topology.in_limit(host)]
    floor, provisioned = fleet.provision.hugepages, [*changeable, *others] if setup else []
    setup = (setup or Setup()).without(plan.failed_hosts)

    images, weights, releases = {}, {}, {}
    again = damage.to_stage_again(observed, plan)
    for host in {**plan.targets, **again}:
        survey = surveys[host]
        to_stage = {each.release.id: each for each in (*again.get(host, ()), *plan.targets.get(host, ()))}.values()
        images[host] = tuple(each for each in to_stage if must_be_read(each, survey.images))
        weights[host] = tuple(each for each in to_stage if must_fetch(survey, each))
        releases[host] = tuple(each for each in to_stage if each.release.id not in survey.releases)
    return Proposal(
        plan=replace(
            plan,
            problems=(*plan.problems, *faults, *setup.problems, *firewalls.problems),
            notes=(*plan.notes, *host_settings.notes(floor, observed, provisioned), *firewalls.notes),
        ),
        setup=setup,
        settings=host_settings.changes(floor, observed, provisioned),
        firewalls=firewalls.changes,
        repairs=damage.repairs(observed, plan),
        references=references,
        images=_non_empty(images),
        weights=_non_empty(weights),
        releases=_non_empty(releases),
        units=host_files.unit_changes(observed, plan, agent),
        holds=host_files.missing_holds(observed),
        balancers=frozenset(stale),
        deployed=record,
        balancing=balancing,
        applied=asked,
        blueprints=blueprints,
        ledgers=frozenset(
            host
            for host in topology.state_hosts
            if host in surveys and (ledger.placed or ledger.serial)
            if surveys[host].ledger != ledger or host in blueprints
        ),
    )


def servers_of(fleet: Fleet, observed: Observed, plan: Plan) -> tuple[Placed, ...]:
    """Return the replicas that the balancers are to list when the plan's rollout begins."""
    return backends(fleet, canaries.with_marks_of(plan.records, observed), plan.steps)


def _non_empty(by_host: Mapping[str, tuple[T, ...]]) -> dict[str, tuple[T, ...]]:
    return {host: items for host, items in by_host.items() if items}
