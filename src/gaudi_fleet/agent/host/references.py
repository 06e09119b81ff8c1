"""Stores the baseline tokens and logprobs ("references") with which this host's engines are checked for drift.

The controller (the machine that runs the deploy) sends one for each deployed version of a service, wrapped in a
`ReleaseReference`.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from .. import paths, store
from ..errors import HostError
from ..model.reference import Reference, ReleaseReference, ReleaseReferenceHead, key_of
from ..model.replica import Replica
from ..rpc.calls import change, query
from .replica_files import ReplicaFiles


def survey() -> Mapping[str, ReleaseReferenceHead]:
    """Return the head of each stored reference, by key. A damaged one is left out, to be sent again."""
    return {
        key_of(path.parent.name, path.stem): head
        for path in files()
        if (head := store.find(ReleaseReferenceHead, path))
    }


def files() -> list[Path]:
    return list(paths.REFERENCES.glob("*/*.json"))


@query
def read(service: str, release: str) -> ReleaseReference | None:
    return store.load(ReleaseReference, _path(service, release))


def expected_of(replica: Replica) -> ReleaseReference | None:
    return read(replica.service, replica.current.release)


@change
def put(service: str, release: str, expectation: ReleaseReference, keep: tuple[str, ...]) -> None:
    """Write a release's expectation, and delete those of the service's other releases, except the ones to `keep`."""
    path = _path(service, release)
    try:
        store.save(path, expectation)
    except OSError as error:
        raise HostError(f"{path} cannot be written: {error.strerror}") from None
    for other in path.parent.glob("*.json"):
        if other.stem not in (release, *keep):
            other.unlink()


def make_offer(replica: str, recorded: Reference) -> None:
    """Save the tokens and logprobs that a replica recorded, for the controller to fetch as a possible reference."""
    store.save(_offer_path(replica), recorded)


@query
def offer_of(replica: str) -> Reference | None:
    return store.load(Reference, _offer_path(replica))


@query
def verdict_of(replica: str) -> str:
    """Return what the drift probe measured in a replica's newest run of the probes."""
    receipt = ReplicaFiles(replica).newest_receipt()
    return next((result.measured for result in (receipt.results if receipt else ()) if result.probe == "drift"), "")


def _path(service: str, release: str) -> Path:
    return paths.REFERENCES / f"{key_of(service, release)}.json"


def _offer_path(replica: str) -> Path:
    return paths.RUN / "replicas" / replica / "recording.json"
