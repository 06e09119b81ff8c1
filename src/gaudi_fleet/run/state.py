"""Defines `Run`, the state of one command such as a deploy: what it has read, what it plans, and what has failed."""

from __future__ import annotations

import enum
import getpass
import os
import socket
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

from gevent import Greenlet
from gevent.lock import Semaphore

from gaudi_fleet.agent.model.applied import Applied
from gaudi_fleet.agent.model.ledger import Deployed, Revision
from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.errors import Problem
from gaudi_fleet.plan.bake import BakeConclusion
from gaudi_fleet.plan.model import Bake, Consent, ReplicaStep
from gaudi_fleet.plan.observed import Observed, ReplicaKey, Topology
from gaudi_fleet.plan.proposal import Describer, Proposal
from gaudi_fleet.plan.references import ReferencePlan
from gaudi_fleet.plan.schedule import StepResult
from gaudi_fleet.remote.hosts import Hosts
from gaudi_fleet.report.saved_plan import SavedPlan
from gaudi_fleet.run.display import Display
from gaudi_fleet.run.secrets import Secrets


class RunKind(enum.Enum):
    """The command that started a run, as the lock and the history name it."""

    DEPLOY = "deploy"
    PLAN = "plan"
    ROLLBACK = "rollback"
    PROMOTE = "promote"
    RESTART = "restart"
    UNINSTALL = "uninstall"
    HOLD = "hold"
    UNHOLD = "unhold"
    HEAL = "heal"
    BENCH = "bench"
    QUALIFY = "qualify"
    PRUNE = "prune"
    DOCTOR = "doctor"


class Run:
    """The state that all steps and actions of one command share."""

    proposal: Proposal  # set by `planning.make_plan`; commands such as `hold` make no plan

    def __init__(
        self,
        hosts: Hosts,
        display: Display,
        kind: RunKind,
        subject: str = "",
        consent: Consent | None = None,
        describers: Sequence[Describer] = (),
    ) -> None:
        """`subject` is the service, replica or host that the command names. `describers` come from a deploy's steps."""
        self.hosts, self.fleet, self.display = hosts, hosts.fleet, display
        self.kind, self.subject = kind, subject
        self.consent, self.describers = consent or Consent(), describers
        self.secrets = Secrets(self.fleet, optional=kind is RunKind.PLAN)
        self.owner = operator()
        self.began = time.time()
        self._observed = Observed(hosts.topology, {})  # no host has been read yet
        self.revisions: dict[str, Revision] = {}  # of each service's weights
        self.deployed: Deployed | None = None  # what a deploy asks for, once it has the lock
        self.applied: Applied | None = None  # what this run has put into effect
        self.commit: str | None = None  # the git commit of the checkout that a deploy is made from
        self.dirty = False  # that checkout has changes that are not committed
        self.balancing = ""  # the description of the configuration that this run last had for the balancers

        self.saved_plan: tuple[str, SavedPlan] | None = None  # the file of `--data plan=FILE`, and what it holds
        self.confirmed = False  # a person approves the plan as it was shown, so it must not change afterwards
        self.locked = False  # the lock role has succeeded, so the run may have changed something
        self.aborted = False  # no further step may run on any host
        self.finished = False  # the balancers have been tidied and the result is in the ledger
        self.completed: set[tuple[str, str | None]] = set()  # a step's title, and its host or None for the fleet
        self.in_flight: dict[Greenlet[..., StepResult], ReplicaStep] = {}  # by the greenlet that follows each
        self.baking: dict[Greenlet[..., BakeConclusion], Bake] = {}  # by the greenlet that watches each
        self.driver_swaps: list[StepResult] = []  # the results of the swaps made during driver changes
        self.awaiting_offers: dict[str, ReferencePlan] = {}  # by service, until a replica has recorded its reference
        self.reporters: set[ReplicaKey] = set()  # the replicas that recorded one, and compared it with the one before
        self.downloads = Semaphore(self.fleet.downloads.parallel)
        self.mutexes: defaultdict[str, Semaphore] = defaultdict(Semaphore)  # by the name of what each guards

        self.failed: set[str] = set()  # hosts that get no more staging and no rollout
        self.excluded: set[str] = set()  # failed hosts whose firewall and HAProxy are left alone too
        self.problems: list[Problem] = []
        self.warnings: list[str] = []
        self.changes: list[str] = []  # the lines of this run's entry in the history

    @property
    def command(self) -> str:
        return f"{self.kind.value} {self.subject}".rstrip()

    @property
    def topology(self) -> Topology:
        return self.hosts.topology

    @property
    def observed(self) -> Observed:
        """The fleet as this run last read or changed it."""
        return self._observed

    def update(self, observed: Observed) -> None:
        self._observed = observed

    def update_survey(self, host: str, survey: Survey) -> None:
        self.update(self.observed.with_survey(host, survey))

    def refresh(self) -> None:
        """Read the state of every replica again, which costs far less than a whole survey."""
        self.update(self.hosts.refresh(self.observed))

    def may_change(self, host: str) -> bool:
        """Whether the host is neither held nor failed, in a run that is still going on."""
        left_alone = (self.observed.held_hosts, self.proposal.plan.failed_hosts, self.failed)
        return not self.aborted and not any(host in hosts for hosts in left_alone)

    def fail(self, problems: Iterable[Problem], host: str | None = None) -> None:
        """Report problems, each only once, and mark their host as failed. The run goes on, and ends with status 1."""
        for problem in problems:
            if problem not in self.problems:
                self.problems.append(problem)
                self.display.say(str(problem), style="red")
        if host:
            self.failed.add(host)

    def exclude(self, problem: Problem, host: str) -> None:
        """Fail a host for a cause outside our steps. We cannot tell what is still safe to change there."""
        self.excluded.add(host)
        self.fail([problem], host)

    def abort(self, problems: Iterable[Problem]) -> None:
        """Report problems after which no further step may run on any host."""
        self.aborted = True
        self.fail(problems)

    def warn(self, text: str) -> None:
        self.warnings.append(text)
        self.display.say(f"warning: {text}", style="yellow")


def operator() -> str:
    """The user and machine that locks, holds and the history are attributed to."""
    return f"{os.environ.get('SUDO_USER') or getpass.getuser()}@{socket.gethostname()}"
