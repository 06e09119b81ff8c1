"""Turns the steps of each role into pyinfra operations, and keeps our list of failed hosts in sync with pyinfra's.

pyinfra runs deploy.py once for each host to collect operations, and then executes each operation on all hosts before
the next. Every host emits every step, which keeps pyinfra's order the same as ours. A step yields a command only where
it has work, so that pyinfra's tables of changes and results are accurate.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping

from pyinfra.api.command import FunctionCommand
from pyinfra.api.exceptions import PyinfraError
from pyinfra.api.host import Host
from pyinfra.api.operation import operation
from pyinfra.api.state import BaseStateCallback, State
from pyinfra.context import host, state

from gaudi_fleet.errors import FleetError, InputError, Problem
from gaudi_fleet.remote import pyinfra_output, pyinfra_setup
from gaudi_fleet.remote.pyinfra_setup import Invocation
from gaudi_fleet.roles import deploy_file, early_canary
from gaudi_fleet.roles.deploy_file import RoleCall
from gaudi_fleet.roles.sequence import ROLES, STEPS
from gaudi_fleet.roles.step import FleetStep, Step
from gaudi_fleet.roles.steps.rollout import roll_out
from gaudi_fleet.run.finish import conclude
from gaudi_fleet.run.state import Run


def begin(plan: Callable[[Invocation], Run]) -> None:
    """Plan the deploy for the first host that calls `roles.plan()`. The other hosts wait, and share the result."""
    try:
        invocation = pyinfra_setup.required("the inventory")
        with invocation.planning:
            deploy = _find_deploy() or Deploy(invocation, plan(invocation), RoleCall("plan", _calling_line()))
    except FleetError as error:
        pyinfra_setup.exit_with(error)
    deploy.planned_hosts.add(host.name)


def add_role(role: str) -> None:
    """Emit the role's operations for the host that is running deploy.py."""
    enclosing: Mapping[str, object] = host.current_deploy_kwargs or {}
    call = RoleCall(role, _calling_line(), skippable=bool(enclosing.get("_if") or enclosing.get("_run_once")))
    _required_deploy(call.where).add(call)


def may_change() -> bool:
    return _required_deploy(_calling_line()).run.may_change(host.name)


class Deploy(BaseStateCallback):
    """Tracks one deploy under pyinfra. It checks deploy.py once that is loaded, and runs before each operation."""

    def __init__(self, invocation: Invocation, run: Run, plan_call: RoleCall) -> None:
        self.run = run
        self.planned_hosts: set[str] = set()  # the hosts for which deploy.py has called roles.plan()
        self._plan_call = plan_call
        self._calls: defaultdict[str, list[RoleCall]] = defaultdict(list)  # by host
        self._operations: dict[str, tuple[RoleCall, Step]] = {}  # gaudi-fleet's operations, by pyinfra's hash
        self._checked_proposal = run.proposal
        self._has_work = any(step.hosts(run.proposal) for step in STEPS)
        self._head_start_before: str | None = None  # the hash of the operation before which the canary may start
        # pyinfra would exit 1 for an unreachable host, but a held (cordoned) host is expected to be down.
        state.failed_hosts -= {each for each in state.failed_hosts if each.name in run.observed.held_hosts}
        state.add_callback_handler(self)
        invocation.after_loading.append(self._check_deploy_file)
        invocation.context.call_on_close(self._close)

    def add(self, call: RoleCall) -> None:
        """Note that the current host has called a role, and emit an operation for each of the role's steps."""
        self._calls[host.name].append(call)
        # pyinfra reads the whole call stack for each operation on each host, which a run with no work need not pay for.
        # It must be all steps or none, because the plan is made again under the lock and may then have other work.
        for step in ROLES[call.role] if self._has_work else ():
            _operation(step=step, run=self.run, name=step.title, _retries=0)
            self._operations[host.op_hash_order[-1]] = call, step
            pyinfra_output.mark_as_ours(host.op_hash_order[-1])

    def operation_start(self, state: State, op_hash: str) -> None:  # type: ignore[override]
        """Bring the run up to date with pyinfra before each operation, ours or the user's, begins on any host."""
        run = self.run
        self._adopt_failed_hosts()
        if run.proposal is not self._checked_proposal:  # The plan was made again under the lock.
            self._checked_proposal = run.proposal
            if problems := list(self._missing_roles()):
                run.abort(problems)
        if op_hash not in self._operations:
            if run.aborted:
                raise PyinfraError("The deploy was aborted, so the remaining operations of deploy.py are not run")
            return
        # Run any earlier fleet-wide step that pyinfra skipped because every host that called its role has failed.
        for earlier in STEPS[: STEPS.index(self._operations[op_hash][1])]:
            if isinstance(earlier, FleetStep):
                earlier.run_everywhere(run)
        if op_hash == self._head_start_before:
            early_canary.start_early(run)

    def _check_deploy_file(self) -> None:
        """Refuse a deploy.py that would not do what the plan says. Nothing has been locked or changed yet."""
        calls = self._calls.values()
        _refuse([problem for own in calls for problem in deploy_file.repeated(own)])
        _refuse([problem for own in calls for problem in deploy_file.out_of_order(own)] + list(self._missing_roles()))
        order = state.get_op_order()  # Hosts that take different branches may each be in order, but not together.
        _refuse(list(deploy_file.out_of_order([self._operations[op][0] for op in order if op in self._operations])))
        self._adopt_failed_hosts()
        self._head_start_before = self._place_of_head_start(order)
        for note in self._notes_on([op for op in order if op not in self._operations]):
            self.run.display.say(f"note: {note}")

    def _missing_roles(self) -> Iterator[Problem]:
        calls = {each.name: self._calls[each.name] for each in state.active_hosts}
        return deploy_file.missing(calls, self.run.proposal, self._plan_call)

    def _place_of_head_start(self, order: list[str]) -> str | None:
        """Find the operation before which the canary may start, or None if it has to wait for `roles.rollout()`.

        An early start must not run ahead of an operation of the user's own, nor of a failure at which `--fail-percent`
        would stop the deploy.
        """
        steps = (*early_canary.OVERTAKEN, roll_out)
        places = [
            index for index, op in enumerate(order) if op in self._operations and self._operations[op][1] in steps
        ]
        if not places or state.config.FAIL_PERCENT is not None:
            return None
        overtaken = order[places[0] : places[-1]]
        return order[places[0]] if all(op in self._operations for op in overtaken) else None

    def _notes_on(self, own_operations: list[str]) -> Iterator[str]:
        """Tell the operator which operations the plan says nothing about, and which of them reach held hosts."""
        if own_operations:
            names = ", ".join(dict.fromkeys(map(_name_of, own_operations)))
            yield f"the plan does not cover your own operations: {names}"
        held = [each for each in state.active_hosts if each.name in self.run.observed.held_hosts]
        for op in own_operations:
            on_held = {each.name: state.ops[each][op] for each in held if op in state.ops[each]}
            if unguarded := sorted(name for name, data in on_held.items() if not data.global_arguments["_if"]):
                hosts = ", ".join(unguarded)
                yield f"{_name_of(op)} also runs on held hosts ({hosts}); `_if=roles.may_change` would leave them out"

    def _adopt_failed_hosts(self) -> None:
        """Exclude from the deploy each host on which an operation or a fact of the user's own has failed.

        pyinfra skips such a host's staging, so a rollout would drain its replicas for a release that it never got.
        """
        if self.run.aborted:
            return
        for failed in sorted(state.failed_hosts & state.activated_hosts, key=lambda each: each.name):
            if failed.name not in self.run.failed:
                what = f"{self._what_failed_on(failed)} failed, so the deploy changes nothing more on this host"
                self.run.exclude(Problem(failed.name, what, "see pyinfra's error above, and deploy again"), failed.name)

    def _what_failed_on(self, failed: Host) -> str:
        for op, data in state.ops[failed].items():
            result = data.operation_meta
            if result.is_complete() and result.did_error() and not data.global_arguments["_ignore_errors"]:
                return f"your operation {_name_of(op)}"
        return "a pyinfra fact"

    def _close(self) -> None:
        """End the run however pyinfra has ended, and correct its exit status, which ignores hosts outside `--limit`."""
        run, ended_normally = self.run, isinstance(sys.exc_info()[1], SystemExit | None)
        self._adopt_failed_hosts()
        if not ended_normally and state.active_hosts and run.locked and not (run.finished or run.aborted):
            # pyinfra has stopped early, as for `--fail-percent`. The balancers are tidied only if the rollout has run.
            stop = run.fail if roll_out.is_done(run) else run.abort
            stop([Problem("pyinfra", "it stopped the deploy before the last role", "deploy again")])
        conclude(run)
        # Exiting here hides the error that pyinfra was about to show, which is right only for "No hosts remaining!".
        if run.problems and (ended_normally or not state.active_hosts):
            sys.exit(1)


@operation()
def _operation(step: Step, run: Run) -> Generator[FunctionCommand, None, None]:
    if step.has_work(run, host.name) or _has_work_only_elsewhere(step, run):
        yield FunctionCommand(_run_step, (step, run), {})


def _has_work_only_elsewhere(step: Step, run: Run) -> bool:
    """Whether a step for the whole fleet has work only on hosts that pyinfra does not run, as outside `--limit`.

    The active hosts must then run it, or nobody would.
    """
    if run.aborted or not isinstance(step, FleetStep):
        return False
    hosts = step.hosts(run.proposal)
    return bool(hosts) and not any(each.name in hosts for each in state.active_hosts)


def _run_step(state: State, host: Host, step: Step, run: Run) -> bool:
    """Run a step for one host. pyinfra uses the result only because two parameters are named `state` and `host`."""
    return step.run_on(run, host.name)


def _find_deploy() -> Deploy | None:
    return next((handler for handler in state.callback_handlers if isinstance(handler, Deploy)), None)


def _required_deploy(where: str) -> Deploy:
    deploy = _find_deploy()
    if deploy is None or host.name not in deploy.planned_hosts:
        problem = Problem(
            where, "roles.plan() has not been called", "add the line `roles.plan()` before any other role"
        )
        pyinfra_setup.exit_with(InputError(problem))
    return deploy


def _calling_line() -> str:
    """Return the file and line that called the public function in `roles`, which in turn called this module."""
    frame = sys._getframe(3)
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _name_of(op_hash: str) -> str:
    """Return an operation's name without the arguments that pyinfra shows beside it, which may hold secrets."""
    return f'"{", ".join(sorted(state.get_op_meta(op_hash).names))}"'


def _refuse(problems: list[Problem]) -> None:
    """If there are any problems, print each once and exit with the status for wrong input."""
    if problems:
        pyinfra_setup.exit_with(InputError(dict.fromkeys(problems)))
