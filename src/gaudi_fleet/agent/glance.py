"""What `status` reads. It asks neither Docker nor hl-smi, which hang on the very hosts that one wants to hear of."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from . import balancer, jobs, ledger, lock, paths, replicas, status
from .metrics import newest_receipt
from .model import Receipt
from .survey import Survey


@dataclass(frozen=True)
class Glance:
    survey: Survey  # its quick parts only
    receipts: Mapping[str, Receipt]  # each replica's newest


def read(is_balancer: bool) -> Glance:
    survey = Survey(
        fleet=paths.OWNER.read_text() if paths.OWNER.exists() else None,
        holder=lock.holder(),
        ledger=ledger.read(),
        balancer=balancer.survey() if is_balancer else None,
        replicas=status.read(),
        holds=replicas.holds(),
        jobs=tuple(job for job in jobs.read().values() if not job.done),
    )
    return Glance(survey, {files.name: found for files in replicas.everyone() if (found := newest_receipt(files))})
