"""`gaudi-fleet explain`: finds the cause of a failure in a vLLM log."""

from __future__ import annotations

import io
from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO

import click

from gaudi_fleet.agent.diagnosis.cause import Explanation, explain
from gaudi_fleet.agent.diagnosis.signatures import EngineStage
from gaudi_fleet.cli.output import print_json
from gaudi_fleet.errors import InputError, Problem

WITHOUT_A_FAILURE = {
    "serving": "the engine came up, and nothing ended it",
    "stopped": "the engine was told to stop",
    "unfinished": "the log ends before the engine was up: it is still starting, or was killed (see journalctl -k)",
    "unrecognised": "no line shows an error or a start of vLLM; if the file is compressed, unpack it first",
}


@click.command("explain")
@click.argument("log", type=click.Path(allow_dash=True, readable=False))
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(log: str, as_json: bool) -> None:
    """Give the cause and remedy of the failure in a vLLM log. LOG is a file, or - for standard input."""
    name = "standard input" if log == "-" else log
    try:
        with click.open_file(log, "rb") as file:
            found = explain(_lines(file))  # type: ignore[arg-type]
    except OSError as error:
        raise InputError(
            Problem(name, f"cannot be read: {error.strerror}", "name a log file, or - for a pipe")
        ) from None
    if found.outcome == "empty":
        raise InputError(Problem(name, "the log is empty", "save its standard error too, with 2>&1"))
    if found.outcome == "failed" and not found.cause:
        remedy = f"follow any advice in the error, and read the log above line {found.line}"
        found = replace(found, cause=found.error, remedy=remedy)
    if as_json:
        print_json(found)
    else:
        click.echo("\n".join(_report(name, found)))


def _lines(file: BinaryIO) -> io.TextIOWrapper:
    """Split at line feeds only, so that progress bars do not make line numbers differ from an editor's."""
    return io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace", newline="\n")


def _report(name: str, found: Explanation) -> Iterator[str]:
    if found.outcome != "failed":
        yield f"{name}: no failure found: {WITHOUT_A_FAILURE[found.outcome]}"
        if found.outcome == "unfinished":
            yield f"  stage   {found.stage.value}"
        return
    which = f"start {found.start} of {found.starts}" if found.starts > 1 else "the engine"
    when = "" if found.stage is EngineStage.UNKNOWN else f" while {found.stage.value}"
    yield f"{name}:{found.line}: {which} failed{when}"
    yield f"  error   {f'({found.process}) ' if found.process else ''}{found.error}"
    if found.cause != found.error:
        yield f"  cause   {found.cause}"
    yield f"  remedy  {found.remedy}"
    if found.last_outcome:
        yield f"  later   the last start has no failure: {WITHOUT_A_FAILURE[found.last_outcome]}"
