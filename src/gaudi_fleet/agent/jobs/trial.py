"""Tests changed health-check settings (probes and timeouts) against a serving vLLM engine before they are applied.

It stores nothing, so it can be abandoned at any point.
"""

from __future__ import annotations

from collections.abc import Iterator

from .. import paths, probes
from ..drain import drain, report_streams
from ..errors import HostError
from ..host import references
from ..host.replica_files import ReplicaFiles
from ..model.replica import Replica
from ..model.swap import TrialOrder
from ..probes.http import Transport
from ..probes.probe import DriftBaseline
from ..probes.recheck import RecheckVerdict, recheck
from ..rpc import job_runner
from ..rpc.calls import job
from ..text import count


@job
def run(order: TrialOrder) -> tuple[str, ...]:
    """Run the trial, and return a line for each failure that would have taken the replica out of traffic."""
    files = ReplicaFiles(order.replica)
    replica = files.load()
    if not order.aside:
        return tuple(_failures(order, replica))
    with files.set_aside():
        if left := drain(replica, on_wait=lambda: report_streams([paths.engine_port(replica.slot)], replica)):
            raise HostError(f"{replica.name} has {count(left, 'stream')} left after the drain_timeout")
        return tuple(_failures(order, replica))


def _failures(order: TrialOrder, replica: Replica) -> Iterator[str]:
    url = f"http://127.0.0.1:{paths.engine_port(replica.slot)}"

    def report(detail: str) -> None:
        job_runner.report("trying new settings", detail, replica=replica.name)

    baseline = DriftBaseline.of(references.expected_of(replica) if order.suite.running("drift") else None)
    results = probes.run(url, order.suite, live=order.live, progress=report, baseline=baseline)
    yield from (str(result) for result in results if result.blocks)
    if order.stall_timeout:
        report("stall_timeout")
        # The watchdog takes an idle engine for stalled if this question is not answered in that time.
        if recheck(Transport(url, None), replica.current.suite, order.stall_timeout).kind is RecheckVerdict.LATE:
            yield f"stall_timeout: the watchdog's test request takes longer than {order.stall_timeout:g} s"
