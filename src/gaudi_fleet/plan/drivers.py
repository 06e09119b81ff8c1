"""Decides which hosts get another Gaudi driver, and how many of them may reboot at once."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from gaudi_fleet.agent.model.survey import RUNTIME_PACKAGE, Survey
from gaudi_fleet.errors import Problem
from gaudi_fleet.plan.checks import iommu
from gaudi_fleet.plan.checks.check import Fault, HostFacts
from gaudi_fleet.plan.model import Budget, Consent, Plan, ServicePlan
from gaudi_fleet.plan.observed import Observed, Topology
from gaudi_fleet.spec.model import Fleet
from gaudi_fleet.spec.versions import gaudi_release

DKMS, RUNTIME, TOOLS = "habanalabs-dkms", RUNTIME_PACKAGE, "habanalabs-firmware-tools"
# The driver loads habanalabs-firmware into a card at each boot. FLASH has the images to flash, and is left alone.
PACKAGES = (DKMS, "habanalabs-firmware", TOOLS, RUNTIME)
FLASH = "habanalabs-firmware-odm"


@dataclass(frozen=True)
class DriverChange:
    """The change of one host's driver, which drains its replicas and reboots it."""

    old: str | None  # the release that is loaded now, if any
    release: str
    packages: tuple[str, ...]
    drains: tuple[str, ...]  # the names of the replicas to drain


def plan(
    fleet: Fleet, observed: Observed, hosts: Sequence[str], consent: Consent
) -> tuple[dict[str, DriverChange], tuple[Problem, ...]]:
    """Return the driver change of each host that needs one and may have it, and why the others keep their driver."""
    topology, changes, problems, not_permitted = observed.topology, {}, [], []
    allowed = consent.reboot.union(*(topology.groups.get(name, ()) for name in consent.reboot))
    for host in hosts:
        survey, release = observed.surveys[host], pinned(fleet, topology, host)
        if release is None or driver_is_current(survey, release):
            continue
        faults = [
            *iommu.faults_after_reboot(HostFacts(host, fleet, observed)),
            *_unsuited_images(fleet, survey, release),
        ]
        if faults := [*faults, *obstacles(fleet, observed, [host])]:
            problems += [Problem(host, f"the driver stays as it is: {each.what}", each.next_step) for each in faults]
        elif host not in allowed:
            not_permitted.append(host)
        else:
            drains = tuple(status.replica.name for status in survey.replicas)
            changes[host] = DriverChange(
                gaudi_release(survey.cards.driver), release, packages_to_change(survey, release), drains
            )
    if not_permitted:
        what = f"the pinned driver takes a reboot of {', '.join(not_permitted)}, which needs your permission"
        problems.append(
            Problem("provision.drivers", what, f"add `--data reboot={','.join(not_permitted)}`, or name a group")
        )
    return changes, tuple(problems)


def pinned(fleet: Fleet, topology: Topology, host: str) -> str | None:
    """Return the release that the fleet file pins for a host. Of the host's groups, the last one listed wins."""
    releases = [release for group, release in fleet.provision.drivers.items() if host in topology.groups.get(group, ())]
    return releases[-1] if releases else None


def driver_is_current(survey: Survey, release: str) -> bool:
    """Whether this driver is both installed and loaded. Only the package's version includes the build number."""
    installed = not survey.machine.driver_unfinished and DKMS not in packages_to_change(survey, release)
    return installed and gaudi_release(survey.cards.driver) == gaudi_release(release)


def packages_to_change(survey: Survey, release: str) -> tuple[str, ...]:
    """Return Intel's packages that are missing or at another release, including any that we did not install."""
    versions = {**dict.fromkeys(PACKAGES, ""), **survey.machine.intel}
    return tuple(name for name, at in versions.items() if name != FLASH and release not in (at, gaudi_release(at)))


def next_batch(fleet: Fleet, observed: Observed, waiting: Iterable[str], proven: bool) -> list[str]:
    """Choose waiting hosts that may reboot together.

    Until the new driver is `proven` by a replica that passed its probes on it, a batch has at most one serving host.
    """
    serving_hosts, batch = {existing.host for existing in observed.replicas if existing.gate_open}, list[str]()
    for host in waiting:
        second_canary = not proven and host in serving_hosts and not serving_hosts.isdisjoint(batch)
        if not second_canary and not any(obstacles(fleet, observed, [*batch, host])):
            batch.append(host)
    return batch


def with_reboots(fleet: Fleet, observed: Observed, plan: Plan, hosts: Collection[str]) -> Plan:
    """Count the reboots of these hosts in each service's lowest number of serving replicas."""
    batches: list[list[str]] = []
    waiting, proven = list(hosts), False
    while batch := next_batch(fleet, observed, waiting, proven):
        batches.append(batch)
        proven |= any(existing.host in batch and existing.serving for existing in observed.replicas)
        waiting = [host for host in waiting if host not in batch]

    def counted(service: ServicePlan) -> ServicePlan:
        serving = [existing.host for existing in observed.by_service.get(service.name, ()) if existing.serving]
        out = [sum(host in batch for host in serving) for batch in batches]
        return replace(service, reboots=sum(out), lowest=min(service.lowest, len(serving) - max(out)))

    return replace(plan, services=tuple(map(counted, plan.services))) if batches else plan


def obstacles(fleet: Fleet, observed: Observed, hosts: Sequence[str]) -> Iterator[Fault]:
    """Yield the reasons why these hosts may not reboot together, given the replicas that serve now."""
    for name, service in fleet.services.items():
        counted = [existing for existing in observed.by_service.get(name, ()) if existing.hold is None]
        in_use = [existing for existing in counted if existing.in_use]
        left = sum(existing.serving and existing.host not in hosts for existing in in_use)
        floor = Budget(service.replicas, service.max_unavailable, service.allow_downtime).floor(len(counted))
        if left < floor and any(existing.host in hosts for existing in in_use):
            yield Fault(
                f"a reboot would leave {name} with {left} serving, and it must keep {floor}",
                "repair or add replicas elsewhere, or raise `max_unavailable`"
                if left
                else "add a replica elsewhere, or set `allow_downtime: true`",
            )
        elif in_use and not service.allow_downtime and not set(hosts).isdisjoint(observed.topology.balancers):
            yield Fault(
                f"it is a balancer too, and a reboot would cut {name}'s streams through it",
                "send clients elsewhere and take it out of `balancers` for this run",
            )


def _unsuited_images(fleet: Fleet, survey: Survey, release: str) -> Iterator[Fault]:
    """Yield a fault for each running image that does not suit the new driver.

    The running images matter, not the fleet file's, because replicas come back unchanged before any rollout begins.
    """
    running = {status.replica.current.release: status.replica.current.label for status in survey.replicas}
    labels = {survey.releases[id].image: label for id, label in running.items() if id in survey.releases}
    for ref, label in labels.items():
        inside = gaudi_release(survey.images[ref].gaudi_sw) if ref in survey.images else None
        accepted = {each for image in fleet.images.values() if image.ref == ref for each in image.allow_gaudi_sw}
        if inside not in (None, gaudi_release(release), *accepted):
            yield Fault(
                f"its replicas run {label}, which is built on Gaudi software {inside}, not {gaudi_release(release)}",
                f'if that runs on the new driver, give the image `allow_gaudi_sw: ["{inside}"]`',
            )
