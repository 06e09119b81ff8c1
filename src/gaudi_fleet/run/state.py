"""One run against a fleet: what it saw, what it means to do, and what has gone wrong."""

from __future__ import annotations

import getpass
import os
import socket
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from gevent.lock import Semaphore

from gaudi_fleet.agent.host import weights
from gaudi_fleet.agent.model.job import JobState
from gaudi_fleet.agent.model.ledger import Revision
from gaudi_fleet.errors import FleetError, Problem
from gaudi_fleet.plan import planner, provision, targets
from gaudi_fleet.plan.model import Consent
from gaudi_fleet.plan.observed import Observed
from gaudi_fleet.plan.proposal import Proposal, propose
from gaudi_fleet.plan.weights import choice_of
from gaudi_fleet.remote import zipapp
from gaudi_fleet.remote.hosts import Hosts
from gaudi_fleet.run.display import Display
from gaudi_fleet.run.secrets import Secrets

HOSTS_TO_ASK = 3  # for a revision, before the hub is taken to be at fault


class Run:
    observed: Observed
    proposal: Proposal

    def __init__(
        self, hosts: Hosts, display: Display, command: str, consent: Consent | None = None, rollback: str | None = None
    ) -> None:
        self.hosts, self.display, self.command = hosts, display, command
        self.consent, self.rollback = consent or Consent(), rollback
        self.fleet, self.topology = hosts.fleet, hosts.topology
        self.secrets = Secrets(self.fleet)
        self.owner = operator()
        self.began = time.time()
        self.revisions: dict[str, Revision] = {}
        self.confirmed = False  # a person has said yes to the plan as it was shown
        self.locked = self.aborted = self.finished = False
        self.downloads = Semaphore(self.fleet.downloads.parallel)
        self.turns: defaultdict[str, Semaphore] = defaultdict(Semaphore)
        self.failed: set[str] = set()  # hosts
        self.problems: list[Problem] = []
        self.warnings: list[str] = []
        self.changes: list[str] = []  # for the history

    def look(self, wait: bool) -> None:
        self.observe(wait)
        self.proposal = self._propose()

    def observe(self, wait: bool) -> None:
        """Swaps that a dead controller left running come first, if we may wait."""
        self.observed = self.hosts.observe()
        while wait and not self.holders() and (swaps := self.swaps()):
            self.display.say(f"waiting for {', '.join(' '.join(each) for each in swaps)}, left by an earlier run")
            self.hosts.each(dict(swaps), lambda host: [self._follow(*each) for each in swaps if each[0] == host])
            self.observed = self.hosts.observe()

    def holders(self) -> list[str]:
        return [host for host, survey in self.observed.surveys.items() if survey.holder]

    def swaps(self) -> list[tuple[str, str]]:
        surveys = self.observed.surveys.items()
        return [(host, job.name) for host, survey in surveys for job in survey.jobs if job.name.startswith("swap-")]

    def fail(self, problems: Iterable[Problem], host: str | None = None) -> None:
        for problem in problems:
            if problem not in self.problems:
                self.problems.append(problem)
                self.display.say(str(problem), style="red")
        self.failed |= {host} if host else set()

    def warn(self, text: str) -> None:
        self.warnings.append(text)
        self.display.say(f"warning: {text}", style="yellow")

    def _follow(self, host: str, job: str) -> JobState:
        return self.hosts[host].follow(job, partial(self.display.job, f"{host} {job.removeprefix('swap-')}"))

    def _propose(self) -> Proposal:
        problems: list[Problem] = []
        if self.rollback:
            wanted = {self.rollback: targets.rollback_target(self.fleet.services[self.rollback], self.observed)}
        else:
            problems = self._resolve_revisions()
            revisions = targets.with_usable_sizes(self.fleet, self.revisions)
            wanted = targets.deploy_targets(self.fleet, self.topology, revisions)
        setup = None if self.rollback else provision.plan(self.fleet, self.observed, self.consent)
        expected = setup.expected(self.observed) if setup else self.observed
        plan = planner.plan(self.fleet, expected, wanted, self.consent, removing=not self.rollback)
        return propose(
            self.fleet,
            expected,
            replace(plan, problems=(*plan.problems, *problems)),
            self.consent,
            revisions=self.revisions,
            credentials=self.secrets.credentials,
            agent=zipapp.build().name,
            setup=setup,
        )

    def _resolve_revisions(self) -> list[Problem]:
        problems = []
        for service in self.fleet.services.values():
            if service.launch.source:
                continue
            if known := targets.known_revision(service, self.observed) or self.revisions.get(service.name):
                self.revisions[service.name] = known
                continue
            why, hub, timeout = "no host of its own answers", self.secrets.hub, self.fleet.timers.ssh_timeout / 2
            model, choice = service.launch.model, choice_of(service)
            for host in [h for h in targets.hosts_of(service, self.topology) if h in self.observed.surveys][
                :HOSTS_TO_ASK
            ]:
                try:
                    found = self.hosts[host].call(weights.resolve, hub, model, service.revision, timeout, choice)
                except FleetError as error:
                    why = str(error)
                else:
                    self.revisions[service.name] = found
                    break
            else:
                problems.append(Problem(service.name, f"left as it is, since its revision is unknown: {why}"))
        return problems


def operator() -> str:
    return f"{os.environ.get('SUDO_USER') or getpass.getuser()}@{socket.gethostname()}"
