"""Shortens what pyinfra prints during a deploy, and makes its confirmation prompt safe in scripts.

pyinfra prints a line for every host in every operation, and two tables of all operations. For our operations, these
repeat the plan and the summary at ten times the length, so they are shown only with `-v` or `--debug`. The user's own
operations, `--json`, and every warning or error that names a cause are printed as pyinfra prints them.

pyinfra has no setting for any of this, so the code here depends on the internals of version 3.10.
"""

from __future__ import annotations

import logging
import select
import sys
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, cast

import click
from pyinfra import logger
from pyinfra.api.state import BaseStateCallback, State
from pyinfra.context import state

from gaudi_fleet.errors import InputError, Problem

# The functions of pyinfra's that log routine lines: "Connected", "Loading: deploy.py", "Ready: deploy.py", and so on.
ROUTINE_SOURCES = {
    ("host", "connect"),
    ("util", "load_file"),
    ("cli", "_handle_commands"),
    ("cli", "_prepare_deploy_operations"),
}
OPERATION_SOURCES = {"log_operation_start", "run_host_op", "_run_host_op"}
FAILURE_SOURCE = "log_error_or_warning"  # It logs "Error: executed 0 commands" after a step has reported the cause.
ROUTINE_HEADINGS = {
    "--> Skipping change detection",
    "--> Beginning operation run...",
    "--> Disconnecting from hosts...",
}
TABLE_HEADINGS = {"--> Detected changes:", "--> Results:"}
FLAGS_THAT_SKIP_THE_PROMPT = ("yes", "dry", "json_output", "debug_facts", "debug_operations")
NO_TERMINAL = Problem("pyinfra", "there is no terminal on which to confirm the deploy", "add -y to go ahead, or --dry")

_our_operations: set[str] = set()  # pyinfra's hash of each.


def install(flags: Mapping[str, Any], exit_with: Callable[[InputError], NoReturn]) -> None:
    """Take over pyinfra's output and prompt. `flags` are those of its command line."""
    from pyinfra_cli import cli  # Not at the top, because importing it patches the standard library for gevent.

    if not any(flags.get(flag) for flag in FLAGS_THAT_SKIP_THE_PROMPT) and _stdin_is_empty():
        exit_with(InputError(NO_TERMINAL))
    replacements: dict[str, object] = {"input": lambda: _read_confirmation(exit_with)}
    if not is_verbose(flags):
        logger.addFilter(_quiet_filter)
        replacements |= {"print_meta": _print_users_changes, "print_results": _print_users_results}
    vars(cli).update(replacements)


def is_verbose(flags: Mapping[str, Any]) -> bool:
    return any(flags.get(flag) for flag in ("verbosity", "debug", "debug_all"))


def mark_as_ours(op_hash: str) -> None:
    """Record that this operation is a step of ours, which reports its own progress."""
    if _quiet_filter not in state.callback_handlers:  # pyinfra has no such list yet when `install` runs.
        state.add_callback_handler(_quiet_filter)
    _our_operations.add(op_hash)


class _QuietFilter(logging.Filter, BaseStateCallback):
    """Drops the routine lines from pyinfra's log, and the heading and each host's result of our operations."""

    _running: str | None = None  # The hash of the current operation.

    def operation_start(self, state: State, op_hash: str) -> None:  # type: ignore[override]
        self._running = op_hash

    def filter(self, record: logging.LogRecord) -> bool:
        in_our_operation = self._running in _our_operations
        if record.levelno > logging.INFO:
            return not (in_our_operation and record.funcName == FAILURE_SOURCE)
        message = str(record.msg)
        if (record.module, record.funcName) in ROUTINE_SOURCES or message in ROUTINE_HEADINGS:
            return False
        if message in TABLE_HEADINGS:
            return _users_part(state) is not None
        return not (in_our_operation and record.funcName in OPERATION_SOURCES)


_quiet_filter = _QuietFilter()


class _UsersOperations:
    """A view of pyinfra's state that lists only the user's own operations, for pyinfra's tables."""

    def __init__(self, whole: State) -> None:
        self._whole = whole

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole, name)

    def get_op_order(self) -> list[str]:
        return [op_hash for op_hash in self._whole.get_op_order() if op_hash not in _our_operations]


def _users_part(whole: State) -> State | None:
    """Return the state without our operations, or None if the user has none of their own."""
    return cast(State, _UsersOperations(whole)) if whole.op_meta.keys() - _our_operations else None


def _print_users_changes(whole: State) -> None:
    from pyinfra_cli.prints import print_meta

    if part := _users_part(whole):
        print_meta(part)
    else:
        _skip_next_echo()  # pyinfra follows the table with a paragraph on how to read it.


def _print_users_results(whole: State) -> None:
    from pyinfra_cli.prints import print_results

    if part := _users_part(whole):
        print_results(part)


def _skip_next_echo() -> None:
    echo = click.echo
    click.echo = lambda *_, **__: setattr(click, "echo", echo)


def _stdin_is_empty() -> bool:
    """Whether it is certain that no answer will come. A pipe that is still open may yet bring one."""
    if sys.stdin is None:
        return True
    if sys.stdin.isatty() or not select.select([sys.stdin], [], [], 0)[0]:
        return False
    try:
        return not cast(Any, sys.stdin.buffer).peek(1)
    except OSError:  # `nohup` leaves a stdin that cannot be read.
        return True


def _read_confirmation(exit_with: Callable[[InputError], NoReturn]) -> str:
    """Read the answer to pyinfra's prompt. pyinfra goes ahead on an empty answer, and stops on any other."""
    try:
        answer = input().strip()
    except EOFError:
        click.echo(err=True)
        if sys.stdin.isatty() or state.is_executing:  # Ctrl-D, or the question that `--fail-percent` asks mid-run.
            return "end of input"
        exit_with(InputError(NO_TERMINAL))
    return "" if answer.lower() in ("y", "yes") else answer
