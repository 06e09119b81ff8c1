"""Finds gaudi-fleet's files on this host that are missing or corrupt, and repairs those that the host can by itself.

Every kind of file is listed in `_findings`, beside its repair. docs/damage.md says what the loss of each one does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .. import paths, store
from ..model.applied import Blueprint
from ..model.damage import Damage, Remedy
from ..model.firewall import FirewallRecord
from ..model.image import ImageVersions
from ..model.job import JobState
from ..model.ledger import Ledger
from ..model.reference import ReleaseReferenceHead
from ..model.replica import Receipt, Replica
from ..model.swap import SwapOrder
from ..rpc.calls import change
from . import (
    blueprints,
    identity,
    images,
    ledger,
    network,
    references,
    releases,
    replica_files,
    systemd,
    truncation,
    weights,
)
from .replica_files import ReplicaFiles

STORE_SECONDS = 1  # The weights may be on a network file system that hangs, and `status` must still answer.


@dataclass(frozen=True)
class Owner:
    """The inputs of a repair that only the controller knows: the fleet's name, and the installed agent's file name."""

    fleet: str
    agent: str


Repair = Callable[[Owner], object]
Finding = tuple[Damage, Repair]


def find(replicas: Sequence[Replica], has_ledger: bool) -> tuple[Damage, ...]:
    """Return this host's damaged files. The caller has read the replicas and the ledger, so they are not read again."""
    on_host = (damage for damage, _ in _findings(replicas, has_ledger))
    in_use = sorted({replica.current.release for replica in replicas if not replica.is_lost})
    return tuple(dict.fromkeys((*on_host, *(damage for release in in_use for damage in _staged(release)))))


@change
def mend(files: tuple[str, ...], owner: Owner) -> None:
    """Mend those of these files that are still damaged. No engine is touched."""
    replicas = [replica for each in replica_files.all_replicas() if (replica := each.find())]
    for damage, repair in list(_findings(replicas, has_ledger=False)):
        if damage.path in files:
            repair(owner)


def _findings(replicas: Sequence[Replica], has_ledger: bool) -> Iterator[Finding]:
    yield from ((each, lambda owner: identity.join(owner.fleet)) for each in identity.fleet_damage())
    yield from ((each, lambda owner: systemd.switch_agent(owner.agent)) for each in identity.agent_damage())
    yield from _repaired_by(replica_files.mend_holds, replica_files.holds_record().damage())
    by_name = {replica.name: replica for replica in replicas}
    for files in replica_files.all_replicas():
        yield from _of_replica(files, by_name.get(files.name))
    for each in truncation.damage():
        # If the fleet still wants the file, the deploy writes it again, and so notes it again.
        path = Path(each.path)
        yield from _repaired_by(
            partial(truncation.forget, path) if each.remedy is Remedy.REWRITE else path.unlink, [each]
        )
    if not has_ledger:
        yield from _repaired_by(ledger.set_aside, _unreadable(Ledger, [paths.LEDGER]))
    yield from _dispensable(Blueprint, blueprints.cut_short())
    yield from _dispensable(ReleaseReferenceHead, references.files())
    yield from _dispensable(SwapOrder, paths.SWAPS.glob("*.json"))
    yield from _dispensable(JobState, paths.JOBS.glob("*.json"))
    yield from _dispensable(ImageVersions, paths.IMAGES.glob("*.json"))
    yield from _dispensable(FirewallRecord, [paths.FIREWALL_RECORD])


def _of_replica(files: ReplicaFiles, replica: Replica | None) -> Iterator[Finding]:
    for record in files.records:
        yield from _repaired_by(record.mend, record.damage())
    if replica and replica.is_lost and not files.records[0].exists():
        # There is nothing to repair here, because the deploy replaces the replica.
        yield from _repaired_by(lambda: None, [Damage(str(files.records[0].path), "is missing")])
    if replica and replica.current.since and not files.link.is_symlink():
        yield from _repaired_by(partial(files.link_to, replica), [Damage(str(files.link), "is missing")])
    # Check only the newest receipt (record of a probe run). Older ones decide nothing, and there may be 200.
    yield from _dispensable(Receipt, sorted(files.runs.glob("*.json"))[-1:])


def _staged(id: str) -> Iterator[Damage]:
    """Yield the damage to a release that a replica runs, to its image's record, and to the marker of its weights."""
    yield from releases.damage(id)
    if release := releases.find(id):
        if store.find(ImageVersions, record := images.record_of(release.image)) is None:
            yield Damage(str(record), store.fault(ImageVersions, record) or "is missing", Remedy.STAGE)
        faults = network.in_parallel(weights.marker_fault, filter(None, [release.weights]), STORE_SECONDS)
        yield from (
            Damage(f"{folder}/{weights.COMPLETE}", fault, Remedy.STAGE) for folder, fault in faults.items() if fault
        )


def _dispensable(kind: type, files: Iterable[Path]) -> Iterator[Finding]:
    """Yield the files that cannot be read, of a kind that is made again when it is needed."""
    for each in _unreadable(kind, files):
        yield from _repaired_by(partial(Path(each.path).unlink, missing_ok=True), [each])


def _unreadable(kind: type, files: Iterable[Path]) -> Iterator[Damage]:
    return (Damage(str(path), fault) for path in sorted(files) if (fault := store.fault(kind, path)))


def _repaired_by(repair: Callable[[], object], found: Iterable[Damage]) -> Iterator[Finding]:
    return ((each, lambda _: repair()) for each in found)
