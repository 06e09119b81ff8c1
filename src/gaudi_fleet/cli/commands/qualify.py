"""`gaudi-fleet qualify`: runs the automated acceptance tests against one replica or a URL, and writes a report."""

from __future__ import annotations

import contextlib
import math
import sys
import time
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from importlib import metadata

import click

from gaudi_fleet.bench import interrupts
from gaudi_fleet.bench.files import check_free
from gaudi_fleet.cli.output import print_json
from gaudi_fleet.cli.url_options import api_key, json_option
from gaudi_fleet.errors import FleetError, InputError, Problem, suggest
from gaudi_fleet.qualify import report
from gaudi_fleet.qualify.checklist import NAMES, Checklist
from gaudi_fleet.qualify.model import Candidate, Report
from gaudi_fleet.qualify.url import candidate_at


@click.command("qualify")
@click.argument("inventory", required=False, type=click.Path(exists=True, dir_okay=False))
@click.argument("replica", required=False)
@click.option("--url", help="A vLLM server, in place of INVENTORY and REPLICA. Checks that need a host are skipped.")
@click.option("--recipe", help="With --url: what the server is meant to run, if not the recipe of its model's name.")
@click.option("--model", help="With --url: the name to ask for.")
@click.option("--api-key-env", metavar="NAME", help="With --url: the environment variable that holds its key.")
@click.option("--minutes", type=float, default=10, metavar="N", show_default=True, help="How long the soak lasts.")
@click.option("--only", metavar="A,B", help=f"Run only these of: {', '.join(NAMES)}.")
@click.option("--out", metavar="NAME", help="Write NAME.md and NAME.json.  [default: qualify-DATE-TIME]")
@json_option
def command(
    inventory: str | None,
    replica: str | None,
    url: str | None,
    recipe: str | None,
    model: str | None,
    api_key_env: str | None,
    minutes: float,
    only: str | None,
    out: str | None,
    as_json: bool,
) -> None:
    """Put one replica through every check, as the first thing on real cards. It is held out of traffic meanwhile.

    Some checks can kill an engine that lacks a fix.
    """
    names = [name.strip() for name in only.split(",")] if only else NAMES
    if unknown := [name for name in names if name not in NAMES]:
        raise InputError(Problem("--only", f"{name!r} is not a check", suggest(name, NAMES)) for name in unknown)
    if not 0 < minutes < math.inf:
        raise InputError(Problem("--minutes", f"{minutes:g} is no length for a soak", "give a number above 0"))
    if not out or out.endswith("/"):
        out = (out or "") + time.strftime("qualify-%Y%m%d-%H%M%S")
    check_free(report.paths(out))
    with interrupts.deferred():
        if url and not inventory:
            source = contextlib.nullcontext(candidate_at(url, recipe, model, api_key(api_key_env)))
            found, problems = _qualify(source, names, minutes, out)
        elif inventory and replica and not (url or recipe or model or api_key_env):
            found, problems = _qualify(_hold(inventory, replica), names, minutes, out)
        else:
            raise click.UsageError("give either INVENTORY and REPLICA, or --url")
    if as_json:
        print_json({**vars(found), "problems": problems})
    else:
        click.secho(f"{found.target}: {report.summary(found)}", fg="green" if found.passed else "red")
        click.echo(f"wrote {' and '.join(map(str, report.paths(out)))}")
    for problem in problems:
        click.secho(str(problem), fg="red", err=True)
    sys.exit(0 if found.passed and not problems else 1)


def _hold(inventory: str, replica: str) -> AbstractContextManager[Candidate]:
    from gaudi_fleet.cli.connect import connect  # isort: skip (first, for gevent's patches)
    from gaudi_fleet.qualify.replica import held_candidate

    return held_candidate(lambda: connect(inventory), replica)


def _qualify(
    source: AbstractContextManager[Candidate], names: list[str] | tuple[str, ...], minutes: float, out: str
) -> tuple[Report, tuple[Problem, ...]]:
    """Run the checks. An error after they have begun is returned with the report, so that the report is still shown."""
    checklist = None
    try:
        with source as candidate:
            ours = replace(candidate, versions={"gaudi-fleet": metadata.version("gaudi-fleet"), **candidate.versions})
            checklist = Checklist(ours, 60 * minutes, partial(click.echo, err=True), partial(report.write, out))
            checklist.run(names)
    except FleetError as error:
        if checklist is None:
            raise
        return checklist.report, error.problems
    return checklist.report, ()
