"""Decides how a deploy repairs gaudi-fleet's missing or corrupt files on hosts, and words the advice about them.

It also words the advice about disks that are full or read-only.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.model.damage import Remedy, Unwritable
from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.errors import Problem
from gaudi_fleet.plan.model import Plan, Target
from gaudi_fleet.plan.observed import Observed

OUR_FOLDERS = frozenset(map(str, (paths.STATE, paths.CONFIG, paths.RUN.parent, paths.RUN)))


def repairs(observed: Observed, plan: Plan) -> Mapping[str, tuple[str, ...]]:
    """Return the damaged files that each host must repair before anything is staged.

    A host that is held or has failed a check gets only the repairs that it can make alone, since later steps skip it.
    """
    usable, topology, found = set(plan.usable_hosts(observed)), observed.topology, {}
    for host, survey in observed.surveys.items():
        is_rewritten = host in usable or host not in topology.gaudi
        remedies = (Remedy.ON_HOST, Remedy.REWRITE) if is_rewritten else (Remedy.ON_HOST,)
        files = tuple(dict.fromkeys(each.path for each in survey.damage if each.remedy in remedies))
        if files and topology.in_limit(host) and can_write(survey):
            found[host] = files
    return found


def to_stage_again(observed: Observed, plan: Plan) -> Mapping[str, tuple[Target, ...]]:
    """Return the running targets to stage again on each host whose image, weights or release is damaged.

    No engine restarts for this.
    """
    found = {}
    for host in plan.usable_hosts(observed):
        survey = observed.surveys[host]
        if can_write(survey) and any(each.remedy is Remedy.STAGE for each in survey.damage):
            running = {status.replica.current.release for status in survey.replicas}
            targets = (service.target for service in plan.services if service.target)
            found[host] = tuple(each for each in targets if each.release.id in running and not each.rollback)
    return found


def can_write(survey: Survey) -> bool:
    return all(OUR_FOLDERS.isdisjoint(disk.folders) for disk in survey.unwritable)


def problems(observed: Observed, hosts: Iterable[str]) -> Iterator[Problem]:
    """Yield these hosts' damaged files and unwritable disks, for `status`."""
    for host in hosts:
        yield from (Problem(host, *each) for each in (*disk_faults(observed, host), *file_faults(observed, host)))


def disk_faults(observed: Observed, host: str) -> Iterator[tuple[str, str]]:
    """Yield what is wrong with each disk, and the next step."""
    for disk in observed.surveys[host].unwritable:
        yield str(disk), _advice_on(disk, observed.topology.name)


def file_faults(observed: Observed, host: str) -> Iterator[tuple[str, str]]:
    """Yield what is wrong with each file, and the next step, which is never to edit the file by hand."""
    survey, deploy = observed.surveys[host], f"`pyinfra {observed.topology.name} deploy.py` mends it"
    found = {each.path: each for each in survey.damage}  # A file with two remedies is named once, with the later.
    for each in found.values():
        if not can_write(survey):
            yield str(each), f"once the disk can be written, {deploy}"
        elif host in observed.held_hosts and each.remedy is not Remedy.ON_HOST:
            yield str(each), f"once the hold has ended, {deploy}"
        else:
            yield str(each), deploy
    is_ours = survey.fleet is not None and bool(observed.replicas)
    if is_ours and host in observed.topology.state_hosts and not survey.ledger and str(paths.LEDGER) not in found:
        yield f"{paths.LEDGER} is missing", deploy


def _advice_on(disk: Unwritable, inventory: str) -> str:
    if not disk.is_full:
        return "read `journalctl -k` there, and hold the host before you repair or reboot it"
    prune = f"`gaudi-fleet prune {inventory}` removes what is unused; otherwise "
    by_hand = f"free space there, but not in a folder of gaudi-fleet or Docker; see `du -xh -d2 {disk.folders[0]}`"
    return f"{prune if str(paths.STATE) in disk.folders else ''}{by_hand}"
