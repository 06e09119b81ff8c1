"""Decides which unused images, weights, caches and releases (launch files) `gaudi-fleet prune` deletes from hosts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from gaudi_fleet.agent.model.image import digest_of
from gaudi_fleet.agent.model.prune import Artifact, ArtifactKind
from gaudi_fleet.agent.model.replica import Release
from gaudi_fleet.agent.paths import weights_folder
from gaudi_fleet.plan.observed import Observed
from gaudi_fleet.plan.release import release_of
from gaudi_fleet.plan.targets import known_revision
from gaudi_fleet.spec.model import Fleet


@dataclass(frozen=True)
class Removals:
    """What to remove from each host, and notes on what is deliberately kept."""

    items: Mapping[str, tuple[Artifact, ...]]  # by host, in the order of removal
    notes: tuple[str, ...]


@dataclass(frozen=True)
class NeededArtifacts:
    """The releases, image digests and folders that must be kept."""

    releases: frozenset[str]
    digests: frozenset[str]
    folders: frozenset[PurePosixPath]
    unknown: frozenset[str]  # the releases in use whose record is on no reachable host

    def include(self, item: Artifact) -> bool:
        path = PurePosixPath(item.name)
        if item.kind is ArtifactKind.IMAGE:
            return digest_of(item.name) in self.digests
        if item.kind is ArtifactKind.WEIGHTS:
            return any(path.is_relative_to(folder) or folder.is_relative_to(path) for folder in self.folders)
        return item.kind is not ArtifactKind.AGENT and path.name in self.releases


def plan_prune(fleet: Fleet, observed: Observed, artifacts: Mapping[str, Sequence[Artifact]]) -> Removals:
    """Choose what to remove from the artifacts that each host has.

    What one host needs is kept on all, because a rollback looks for its release wherever the service has run.
    """
    needs, keep_shared = needed_artifacts(fleet, observed), ""
    skipped = {host: why for host in artifacts if (why := _why_skipped(host, observed, needs))}
    notes = [f"{host} is left alone: {why}" for host, why in skipped.items()]
    if fleet.weights.shared and (keep_shared := next(_reasons_to_keep_shared_weights(observed, needs), "")):
        notes.append(f"the shared weights are left alone: {keep_shared}")

    ours, handled = {release.weights for release in observed.releases.values()}, set()
    items: dict[str, list[Artifact]] = {}
    for host in (host for host in artifacts if host not in skipped):
        for item in sorted(artifacts[host], key=lambda item: list(ArtifactKind).index(item.kind)):
            # While shared weights are kept, so are releases, whose records mark those weights as this fleet's.
            if needs.include(item) or (keep_shared and item.kind is ArtifactKind.RELEASE):
                continue
            if is_shared(item, fleet):
                if keep_shared or item.name in handled:
                    continue
                handled.add(item.name)
                if item.name not in ours:
                    notes.append(f"{item.name} stays: no release of this fleet names it, so it may be another fleet's")
                    continue
            items.setdefault(host, []).append(item)
    return Removals({host: tuple(found) for host, found in items.items()}, tuple(notes))


def needed_artifacts(fleet: Fleet, observed: Observed) -> NeededArtifacts:
    """Return what each replica's current and previous release use, and the fleet file's, which may be staged."""
    replicas = [existing.replica for existing in (*observed.replicas, *observed.departed)]
    replicas += [status.replica for survey in observed.surveys.values() for status in survey.replicas]
    used = {each.release for replica in replicas for each in (replica.current, replica.previous) if each}
    releases = [observed.releases[id] for id in used if id in observed.releases]
    unresolved = []
    for service in fleet.services.values():
        revision = None if service.launch.source else known_revision(service, observed)
        releases.append(release_of(service, fleet.weights, revision.commit if revision else None))
        if not revision and not service.launch.source:  # It may resolve to any commit, so all of them are kept.
            unresolved.append(weights_folder(fleet.weights.path, service.launch.model, ""))
    return NeededArtifacts(
        releases=frozenset(used | {release.id for release in releases}),
        digests=frozenset(digest_of(release.image) for release in releases),
        folders=frozenset(map(PurePosixPath, (*unresolved, *(path for each in releases for path in _folders(each))))),
        unknown=frozenset(used - set(observed.releases)),
    )


def is_shared(item: Artifact, fleet: Fleet) -> bool:
    """Whether these are weights in a store that other hosts use too."""
    in_store = PurePosixPath(item.name).is_relative_to(fleet.weights.path)
    return fleet.weights.shared and item.kind is ArtifactKind.WEIGHTS and in_store


def _folders(release: Release) -> Iterator[str]:
    yield from (mount.partition(":")[0] for mount in release.mounts)
    if release.weights:
        yield release.weights


def _why_skipped(host: str, observed: Observed, needs: NeededArtifacts) -> str:
    """Return why nothing may be removed from a host, or an empty string."""
    if host in observed.held_hosts:
        return "it is held"
    for replica in (status.replica for status in observed.surveys[host].replicas):
        if replica.current.release in needs.unknown:
            return f"a damaged file hides which weights and image {replica.name} uses; a deploy mends that"
    jobs = observed.surveys[host].jobs
    return f"{jobs[0].name} of an earlier run is still going" if jobs else ""


def _reasons_to_keep_shared_weights(observed: Observed, needs: NeededArtifacts) -> Iterator[str]:
    """Yield each reason why some host may be using weights that we do not know of."""
    for host in observed.topology.gaudi:
        if host in observed.unreachable and host not in observed.held_hosts:  # It may have finished a swap since.
            yield f"{host} does not answer; hold it, so that prune uses the ledger's record of it"
        elif host in observed.surveys and observed.surveys[host].jobs:
            yield f"an earlier run's work is still going on {host}"
    for release in sorted(needs.unknown):
        yield f"no host that answers knows which weights the release {release} uses"
