"""Which of the things that we put on hosts nobody needs any more."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from gaudi_fleet.agent.model.image import digest_of
from gaudi_fleet.agent.model.prune import Artifact, ArtifactKind
from gaudi_fleet.agent.model.replica import Release
from gaudi_fleet.agent.paths import folder_of
from gaudi_fleet.plan.observed import Observed
from gaudi_fleet.plan.release import release_of
from gaudi_fleet.plan.targets import known_revision
from gaudi_fleet.spec.model import Fleet


@dataclass(frozen=True)
class Pruning:
    items: Mapping[str, tuple[Artifact, ...]]  # by host, in the order of removal
    notes: tuple[str, ...]


@dataclass(frozen=True)
class NeededArtifacts:
    releases: frozenset[str]
    digests: frozenset[str]
    folders: frozenset[PurePosixPath]
    unknown: frozenset[str]  # releases in use, of which no host that answers has the record

    def cover(self, item: Artifact) -> bool:
        path = PurePosixPath(item.name)
        if item.kind is ArtifactKind.IMAGE:
            return digest_of(item.name) in self.digests
        if item.kind is ArtifactKind.WEIGHTS:
            return any(path.is_relative_to(folder) or folder.is_relative_to(path) for folder in self.folders)
        return item.kind is not ArtifactKind.AGENT and path.name in self.releases


def pruning(fleet: Fleet, observed: Observed, stock: Mapping[str, Sequence[Artifact]]) -> Pruning:
    """What one host needs is kept on all: a rollback looks for its release wherever the service has been."""
    needs, doubt = needs_of(fleet, observed), ""
    alone = {host: why for host in stock if (why := _left_alone(host, observed))}
    notes = [f"{host} is left alone: {why}" for host, why in alone.items()]
    if fleet.weights.shared and (doubt := next(_doubts(observed, needs), "")):
        notes.append(f"the shared weights are left alone: {doubt}")

    ours, taken = {release.weights for release in observed.releases.values()}, set()
    items: dict[str, list[Artifact]] = {}
    for host in (host for host in stock if host not in alone):
        for item in sorted(stock[host], key=lambda item: list(ArtifactKind).index(item.kind)):
            if needs.cover(item) or (doubt and item.kind is ArtifactKind.RELEASE):  # whose record claims its weights
                continue
            if fleet.weights.shared and item.kind is ArtifactKind.WEIGHTS and _in_store(item, fleet):
                if doubt or item.name in taken:
                    continue
                taken.add(item.name)
                if item.name not in ours:
                    notes.append(f"{item.name} stays: no release of this fleet names it, so it may be another fleet's")
                    continue
            items.setdefault(host, []).append(item)
    return Pruning({host: tuple(found) for host, found in items.items()}, tuple(notes))


def needs_of(fleet: Fleet, observed: Observed) -> NeededArtifacts:
    """Each replica's current and previous release, and what the fleet file asks for, which may be staged already."""
    replicas = [existing.replica for existing in (*observed.replicas, *observed.strays)]
    replicas += [status.replica for survey in observed.surveys.values() for status in survey.replicas]
    used = {each.release for replica in replicas for each in (replica.current, replica.previous) if each}
    releases = [observed.releases[id] for id in used if id in observed.releases]
    unresolved = []
    for service in fleet.services.values():
        revision = None if service.launch.source else known_revision(service, observed)
        releases.append(release_of(service, fleet.weights, revision.commit if revision else None))
        if not revision and not service.launch.source:  # any of the model's commits may turn out to be the one
            unresolved.append(folder_of(fleet.weights.path, service.launch.model, ""))
    return NeededArtifacts(
        releases=frozenset(used | {release.id for release in releases}),
        digests=frozenset(digest_of(release.image) for release in releases),
        folders=frozenset(map(PurePosixPath, (*unresolved, *(path for each in releases for path in _folders(each))))),
        unknown=frozenset(used - set(observed.releases)),
    )


def _folders(release: Release) -> Iterator[str]:
    yield from (mount.partition(":")[0] for mount in release.mounts)
    if release.weights:
        yield release.weights


def _in_store(item: Artifact, fleet: Fleet) -> bool:
    return PurePosixPath(item.name).is_relative_to(fleet.weights.path)


def _left_alone(host: str, observed: Observed) -> str:
    if host in observed.held_hosts:
        return "it is held"
    jobs = observed.surveys[host].jobs
    return f"{jobs[0].name} of an earlier run is still going" if jobs else ""


def _doubts(observed: Observed, needs: NeededArtifacts) -> Iterator[str]:
    """Why some host may be using weights that we do not know of."""
    for host in observed.topology.gaudi:
        if host in observed.unreachable and host not in observed.held_hosts:  # it may have finished a swap unseen
            yield f"{host} does not answer; hold it to have the ledger speak for it"
        elif host in observed.surveys and observed.surveys[host].jobs:
            yield f"an earlier run's work is still going on {host}"
    for release in sorted(needs.unknown):
        yield f"no host that answers knows which weights the release {release} uses"
