"""What `status` reads. It asks neither Docker nor hl-smi, which hang on the very hosts that one wants to hear of."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from .. import paths
from ..host import haproxy, ledger, replica_files
from ..host.replica_files import newest_receipt
from ..model.replica import Receipt
from ..model.survey import Survey
from ..rpc import job_runner, lock
from ..rpc.calls import query
from . import replicas


@dataclass(frozen=True)
class HostStatus:
    survey: Survey  # its quick parts only
    receipts: Mapping[str, Receipt]  # each replica's newest


@query
def read(is_balancer: bool) -> HostStatus:
    survey = Survey(
        fleet=paths.OWNER.read_text() if paths.OWNER.exists() else None,
        holder=lock.holder(),
        ledger=ledger.read(),
        balancer=haproxy.survey() if is_balancer else None,
        replicas=replicas.read(),
        holds=replica_files.holds(),
        jobs=tuple(job for job in job_runner.read().values() if not job.done),
    )
    return HostStatus(
        survey, {files.name: found for files in replica_files.everyone() if (found := newest_receipt(files))}
    )
