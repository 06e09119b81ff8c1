"""Gathers the host facts that `gaudi-fleet status` shows.

It asks neither Docker nor hl-smi, because they hang on exactly the hosts whose status matters most.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ..host import damage, deaths, disks, identity, ledger, network, replica_files
from ..model.balancer import Balancer
from ..model.replica import Receipt
from ..model.survey import Survey
from ..rpc import job_runner, lock
from ..rpc.calls import query
from . import replicas


@dataclass(frozen=True)
class HostStatus:
    """The host facts that are quick to read, and the newest probe results of each of the host's replicas."""

    survey: Survey
    receipts: Mapping[str, Receipt]


@query
def read(is_balancer: bool) -> HostStatus:
    receipts = {files.name: receipt for files in replica_files.all_replicas() if (receipt := files.newest_receipt())}
    return HostStatus(quick_survey(is_balancer), receipts)


def quick_survey(is_balancer: bool) -> Survey:
    """Return the part of the survey that cannot hang. A deploy's survey begins with this, and adds the rest."""
    # Jobs come first. One that ends while the rest is read then counts as running, and the controller reads again.
    running = tuple(job for job in job_runner.read().values() if not job.done)
    sockets, holds = network.TcpTable(), replica_files.stored_holds()
    statuses, copy = replicas.statuses(sockets), ledger.read()
    return Survey(
        jobs=running,
        fleet=identity.fleet(),
        holder=lock.holder(),
        ledger=copy,
        listening=tuple(sorted(sockets.listening)),
        balancer=_balancer() if is_balancer else None,
        replicas=statuses,
        intervals={files.name: files.recent_intervals() for files in replica_files.all_replicas()},
        deaths=deaths.recent(),
        holds=holds.holds,
        ended_holds=holds.ended,
        holds_survive_reboot=replica_files.holds_survive_reboot(),
        damage=damage.find([status.replica for status in statuses], has_ledger=copy is not None),
        unwritable=disks.unwritable(disks.needed_folders(is_balancer)),
    )


def _balancer() -> Balancer:
    from ..host import haproxy

    return haproxy.survey()
