"""Decides which hosts get another Gaudi driver, and how many of them may reboot at once."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from gaudi_fleet.agent.model.image import ImageVersions
from gaudi_fleet.agent.model.survey import RUNTIME_PACKAGE, Survey
from gaudi_fleet.errors import Problem
from gaudi_fleet.plan.checks import iommu
from gaudi_fleet.plan.checks.check import Fault, HostFacts
from gaudi_fleet.plan.model import Budget, Consent, Plan, ReplicaStep, ServicePlan
from gaudi_fleet.plan.observed import Observed
from gaudi_fleet.plan.targets import pinned_driver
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
    unsuited: tuple[str, ...] = ()  # those of them whose image does not suit the new driver, and is replaced with it


def plan(
    fleet: Fleet, observed: Observed, hosts: Sequence[str], consent: Consent
) -> tuple[dict[str, DriverChange], tuple[Problem, ...]]:
    """Return the driver change of each host that needs one and may have it, and why the others keep their driver."""
    topology, changes, problems, not_permitted = observed.topology, {}, [], []
    allowed = consent.reboot.union(*(topology.groups.get(name, ()) for name in consent.reboot))
    for host in hosts:
        survey, release = observed.surveys[host], pinned_driver(fleet, topology, host)
        if release is None or driver_is_current(survey, release):
            continue
        unsuited = _unsuited_images(fleet, survey, release)
        faults = [
            *iommu.faults_after_reboot(HostFacts(host, fleet, observed)),
            *_kept_images(fleet, observed, host, unsuited, release),
        ]
        if faults := [*faults, *obstacles(fleet, observed, [host])]:
            problems += [Problem(host, f"the driver stays as it is: {each.what}", each.next_step) for each in faults]
        elif host not in allowed:
            not_permitted.append(host)
        else:
            drains = tuple(status.replica.name for status in survey.replicas)
            old, packages = gaudi_release(survey.cards.driver), packages_to_change(survey, release)
            changes[host] = DriverChange(old, release, packages, drains, tuple(unsuited))
    if not_permitted:
        what = f"the pinned driver takes a reboot of {', '.join(not_permitted)}, which needs your permission"
        problems.append(
            Problem("provision.drivers", what, f"add `--data reboot={','.join(not_permitted)}`, or name a group")
        )
    return changes, tuple(problems)


def driver_is_current(survey: Survey, release: str) -> bool:
    """Whether this driver is both installed and loaded. Only the package's version includes the build number."""
    installed = not survey.machine.driver_unfinished and DKMS not in packages_to_change(survey, release)
    return installed and gaudi_release(survey.cards.driver) == gaudi_release(release)


def packages_to_change(survey: Survey, release: str) -> tuple[str, ...]:
    """Return Intel's packages that are missing or at another release, including any that we did not install."""
    versions = {**dict.fromkeys(PACKAGES, ""), **survey.machine.intel}
    return tuple(name for name, at in versions.items() if name != FLASH and release not in (at, gaudi_release(at)))


def next_batch(
    fleet: Fleet, observed: Observed, waiting: Iterable[str], proven: bool, swaps: Sequence[ReplicaStep] = ()
) -> list[str]:
    """Choose waiting hosts that may reboot together.

    Until the new driver is `proven` by a replica that passed its probes on it, a batch has at most one serving host.
    Likewise, a release that the `swaps` bring with the driver goes to only one host until it has passed its probes.
    """
    admitted = {existing.replica.current.release for existing in observed.replicas if existing.replica.current.since}
    untried = {(step.host, step.new.current.release) for step in swaps if step.new}
    untried = {(host, release) for host, release in untried if release not in admitted}
    serving_hosts, batch = {existing.host for existing in observed.replicas if existing.gate_open}, list[str]()
    for host in waiting:
        second_canary = not proven and host in serving_hosts and not serving_hosts.isdisjoint(batch)
        second_canary |= any((host, release) in untried for other, release in untried if other in batch)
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


def with_notes(fleet: Fleet, observed: Observed, plan: Plan) -> Plan:
    """Say under each service what a pinned driver means for its new replicas."""

    def notes(service: ServicePlan) -> Iterator[str]:
        if service.driver_hosts:
            yield "its image changes with the driver, so `rollback` cannot undo this; a deploy of the old pair can"
        hosts = (step.host for step in service.steps if step.new and not step.new.current.since)
        pins = {gaudi_release(pinned_driver(fleet, observed.topology, host)) for host in hosts}
        verified = gaudi_release(service.target.service.verified.gaudi_sw) if service.target else None
        if verified and pins - {None, verified}:
            yield f"the recipe was verified on Gaudi software {verified}; only the probes check it on this driver"

    return replace(plan, services=tuple(replace(each, notes=(*each.notes, *notes(each))) for each in plan.services))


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


def _unsuited_images(fleet: Fleet, survey: Survey, release: str) -> dict[str, ImageVersions]:
    """Return the running images that do not suit the new driver, by the name of the replica."""
    found = {}
    for replica in (status.replica for status in survey.replicas):
        running = survey.releases.get(replica.current.release)
        if running and (contents := survey.images.get(running.image)):
            images = [image for image in fleet.images.values() if image.ref == running.image]
            accepted = [each for image in images for each in image.allow_gaudi_sw]
            if gaudi_release(contents.gaudi_sw) not in (None, gaudi_release(release), *accepted):
                found[replica.name] = contents
    return found


def _kept_images(
    fleet: Fleet, observed: Observed, host: str, unsuited: Mapping[str, ImageVersions], release: str
) -> list[Fault]:
    """Return a fault for each image that does not suit the new driver, and that the fleet file does not replace."""
    faults = []
    for existing in (each for each in observed.replicas if each.host == host and each.replica.name in unsuited):
        contents, service = unsuited[existing.replica.name], fleet.services.get(existing.service)
        if service and service.image.ref == contents.ref:
            label, inside, new = existing.replica.current.label, *map(gaudi_release, (contents.gaudi_sw, release))
            what = f"its replicas run {label}, which is built on Gaudi software {inside}, not {new}"
            otherwise = f'if {label} runs on the new driver, give it `allow_gaudi_sw: ["{inside}"]`'
            faults.append(Fault(what, f"give {service.name} an image for {new} in the same edit; or, {otherwise}"))
    return list(dict.fromkeys(faults))
