"""Gathers the hosts' facts, resolves model revisions, computes what a run will change, and prints that plan."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from gaudi_fleet.agent.host import weights
from gaudi_fleet.agent.jobs import swap
from gaudi_fleet.agent.model.job import Holder
from gaudi_fleet.agent.model.ledger import Revision
from gaudi_fleet.errors import FleetError, InputError, Problem, suggest
from gaudi_fleet.plan import promotion, renames, targets
from gaudi_fleet.plan.model import Target
from gaudi_fleet.plan.proposal import propose
from gaudi_fleet.plan.weights import choice_of
from gaudi_fleet.remote import zipapp
from gaudi_fleet.remote.hosts import locked_by
from gaudi_fleet.report.plan import lines
from gaudi_fleet.run import checkout, ledger, saved_plan
from gaudi_fleet.run.state import Run, RunKind
from gaudi_fleet.spec.locations import quoted
from gaudi_fleet.spec.model import Service

HOSTS_TO_ASK = 3  # how many hosts try to resolve a revision before the hub itself is taken to be at fault
UNKNOWN_COMMIT = "unknown"  # stands for the weights' commit in a plan that lacks the token to ask for it
SWAP_JOB = swap.job_name("")  # the prefix of a swap's job name


def read_and_plan(run: Run, wait: bool) -> None:
    read_fleet(run, wait)
    make_plan(run)


def read_fleet(run: Run, wait: bool) -> None:
    """Survey every host. With `wait`, first let the swaps finish that a dead controller has left running."""
    run.update(run.hosts.observe())
    while wait and not lock_holders(run) and (swaps := _running_swaps(run)):
        names = ", ".join(f"{host} {job}" for host, jobs in swaps.items() for job in jobs)
        run.display.say(f"waiting for {names}, left by an earlier run")
        run.hosts.each(swaps, partial(_follow_swaps, run, swaps))
        run.update(run.hosts.observe())


def make_plan(run: Run) -> None:
    """Set `run.proposal` from the fleet as it was last read."""
    _check_accepted_drifts(run)
    only = _only_target(run)
    if not only:
        run.update(replace(run.observed, renamed=renames.find(run.fleet, run.observed, run.consent)))
    unresolved = [] if only else _resolve_revisions(run)
    if run.kind is RunKind.PLAN and run.secrets.credentials_unread:  # They are taken to be as they were deployed.
        run.secrets.credentials = replace(run.secrets.credentials, kept=run.observed.ledger.applied)
    run.proposal = propose(
        run.fleet,
        run.observed,
        run.consent,
        revisions=run.revisions,
        credentials=run.secrets.credentials,
        agent=zipapp.build().name,
        describers=run.describers,
        only=only,
        problems=unresolved,
    )
    if run.kind is RunKind.PROMOTE:
        run.proposal = promotion.completed(run.proposal, run.observed, run.subject)
    if not only:
        plan, older = run.proposal.plan, checkout.notes(run.fleet.path, run.observed.ledger)
        run.proposal = replace(run.proposal, plan=replace(plan, notes=(*plan.notes, *older, *not_compared(run))))
    saved_plan.check(run)


def _check_accepted_drifts(run: Run) -> None:
    """Refuse an unknown service in `--data accept-drift`.

    The planner notices a misspelt name in the other `--data` options. This one would show only after a replica had
    stopped.
    """
    if unknown := sorted(run.consent.accept_drift.difference(run.fleet.services, [""])):
        raise InputError(
            Problem("--data accept-drift", f"{quoted(name)} is not a service", suggest(name, run.fleet.services))
            for name in unknown
        )


def _only_target(run: Run) -> Target | None:
    """Return the one service's target of a rollback or a promotion, or None for a deploy of the fleet file."""
    if run.kind is RunKind.ROLLBACK:
        return targets.rollback_target(run.fleet.services[run.subject], run.observed)
    if run.kind is not RunKind.PROMOTE:
        return None
    leader = promotion.leader(run.fleet, run.observed, run.subject)
    return promotion.target(run.observed, run.subject, leader, ledger.read_blueprint(run, leader.current.release))


def not_compared(run: Run) -> list[str]:
    """Say what a plan that lacks some secrets cannot know."""
    lines = [f"not compared with what is deployed: {each.where} ({each.what})" for each in run.secrets.unread.values()]
    return lines + [
        f"not compared: the weights of {name}, which need `weights.token`" for name in unresolved_services(run)
    ]


def unresolved_services(run: Run) -> list[str]:
    return [name for name, revision in run.revisions.items() if revision.commit == UNKNOWN_COMMIT]


def show(run: Run) -> None:
    """Print the plan, and report its problems, which make the run end with status 1."""
    if lock_holders(run) or _running_swaps(run):
        run.display.say("note: another run is under way, so this plan will not last")
    for line in lines(run.proposal):
        run.display.say(line)
    if not run.proposal.hosts:
        run.display.say("Nothing can be done." if run.proposal.plan.problems else "Nothing to do.")
    run.fail(run.proposal.plan.problems)


def lock_holders(run: Run) -> dict[str, Holder]:
    """Return the other runs that held a host's lock when it was read, by host.

    `heal` yields its lock, so is left out.
    """
    holders = {host: survey.holder for host, survey in run.observed.surveys.items()}
    return {host: holder for host, holder in holders.items() if holder and not holder.gives_way}


def refuse_if_locked(run: Run) -> None:
    for host, holder in lock_holders(run).items():
        raise locked_by(host, holder)


def _running_swaps(run: Run) -> dict[str, list[str]]:
    """The names of the swap jobs that have not finished, by host."""
    return {
        host: jobs
        for host, survey in run.observed.surveys.items()
        if (jobs := [job.name for job in survey.jobs if job.name.startswith(SWAP_JOB)])
    }


def _follow_swaps(run: Run, swaps: Mapping[str, list[str]], host: str) -> None:
    for job in swaps[host]:
        with run.display.progress(host, job.removeprefix(SWAP_JOB)) as watch:
            run.hosts[host].follow(job, watch)


def _resolve_revisions(run: Run) -> list[Problem]:
    """Fill `run.revisions` with the commit of each service's weights, and return a problem for each unknown one."""
    problems = []
    for service in run.fleet.services.values():
        if service.launch.source:  # Its weights are a folder on the host, and have no revision.
            continue
        known = targets.known_revision(service, run.observed) or run.revisions.get(service.name)
        found = known or _ask_hub(run, service)
        if isinstance(found, Problem):
            problems.append(found)
        else:
            run.revisions[service.name] = found
    return problems


def _ask_hub(run: Run, service: Service) -> Revision | Problem:
    """Have one of the service's hosts resolve its revision, because the controller may have no way to the hub."""
    why, hub, timeout = "no host of its own answers", run.secrets.hub, run.fleet.timers.ssh_timeout / 2
    model, choice = service.launch.model, choice_of(service)
    reachable = [host for host in targets.hosts_of(service, run.topology) if host in run.observed.surveys]
    for host in reachable[:HOSTS_TO_ASK]:
        try:
            return run.hosts[host].call(weights.resolve, hub, model, service.revision, timeout, choice)
        except FleetError as error:
            why = str(error)
    if hub.token == "":
        return Revision(model, service.revision, UNKNOWN_COMMIT)
    return Problem(service.name, f"left as it is, since its revision is unknown: {why}")
