"""Runs the probes (test requests with known answers) against a replica on demand, from its own host.

The results are only reported, and do not decide whether the replica gets traffic.
"""

from __future__ import annotations

from .. import paths, probes
from ..errors import HostError
from ..host import references, replica_files
from ..model.probes import EngineFeatures, Result, Suite
from ..model.reference import Reference
from ..probes.builtin import drift
from ..probes.failures import failure_of
from ..probes.http import Transport
from ..probes.probe import DriftBaseline
from ..rpc.calls import query
from ..rpc.server import has_hung_up


@query
def run(slot: int, suite: Suite, live: bool, reference: Reference | None = None) -> tuple[Result, ...]:
    """Run the suite. The drift probe compares with `reference`, or else with that of the replica's release."""
    baseline = DriftBaseline(reference)
    if reference is None and suite.running("drift") and not live:
        replicas = (replica for files in replica_files.all_replicas() if (replica := files.find()))
        baseline = DriftBaseline.of(
            next((references.expected_of(each) for each in replicas if each.slot == slot), None)
        )
    return probes.run(_url(slot), suite, live=live, cancelled=has_hung_up, baseline=baseline)


@query
def record(slot: int, subject: EngineFeatures) -> Reference:
    """Record a reference for the drift probe."""
    try:
        return drift.record(Transport(_url(slot)), subject)
    except Exception as error:
        raise HostError(str(failure_of(error))) from None


def _url(slot: int) -> str:
    return f"http://127.0.0.1:{paths.engine_port(slot)}"
