"""`gaudi-fleet bench` measures an LLM server's latency and throughput, and `bench compare` compares two results."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import click

from gaudi_fleet.agent.probes import settings as values
from gaudi_fleet.bench import compare, files, interrupts, published, report
from gaudi_fleet.bench.model import BenchTarget, Results, Settings
from gaudi_fleet.bench.progress import ProgressReporter
from gaudi_fleet.bench.sweep import Send, Sweep
from gaudi_fleet.bench.url import open_server
from gaudi_fleet.cli.output import print_json, print_table
from gaudi_fleet.cli.url_options import api_key, json_option
from gaudi_fleet.errors import FleetError, InputError, Problem

Server = AbstractContextManager[tuple[BenchTarget, Send]]


def _option_type(read: Callable[[str], object]) -> Callable[[str], object]:
    """Wrap a parser as a click type. The parser's ValueError says what was wanted."""

    def convert(text: str) -> object:
        try:
            return read(text)
        except ValueError as error:
            raise click.BadParameter(f"wanted {error}, got {text!r}") from None

    return convert


def _counts(most: int) -> Callable[[str], object]:
    def read(text: str) -> tuple[int, ...]:
        counts = sorted({values.count(each.strip()) for each in text.split(",")})
        if counts[-1] > most:
            raise ValueError(f"at most {most:,}")
        return tuple(counts)

    return _option_type(read)


def _percentage(text: str) -> float:
    if not re.fullmatch(r"([0-9]{1,2}(\.[0-9]+)?|100)%", text):
        raise ValueError("a percentage, such as 75%")
    return float(text[:-1]) / 100


def _dollars(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})?", text) or not float(text):
        raise ValueError("dollars above 0, such as 5.20")
    return float(text)


class SweepOrCompare(click.Command):
    """Dispatches `bench compare` by hand, because a click group would take the inventory for a subcommand."""

    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        if args[:1] == ["compare"]:
            return compare_command.make_context(f"{info_name} compare", args[1:], parent, **extra)
        return super().make_context(info_name, args, parent, **extra)


@click.command("bench", cls=SweepOrCompare, epilog="To compare results: gaudi-fleet bench compare --help")
@click.argument("inventory", required=False, type=click.Path(exists=True, dir_okay=False))
@click.argument("replica", required=False)
@click.option("--url", help="Any OpenAI-compatible server, in place of INVENTORY and REPLICA.")
@click.option("--model", help="With --url: the name to ask for, if not the first that it lists.")
@click.option("--api-key-env", metavar="NAME", help="With --url: the environment variable that holds its key.")
@click.option("--concurrency", type=_counts(1024), metavar="N,N", help="[default: 1, 2, 4 ... 1024, until saturated]")
@click.option(
    "--context",
    "contexts",
    type=_counts(1 << 21),
    metavar="N,N",
    help="Prompt tokens.  [default: 128,1K,8K,32K, and then the search for the limit]",
)
@click.option(
    "--output-tokens", type=click.IntRange(2, 32768), metavar="N", help="Tokens in each answer.  [default: 128]"
)
@click.option("--rounds", type=click.IntRange(1, 100), metavar="N", help="Warm rounds for each row.  [default: 3]")
@click.option(
    "--shared-prefix", type=_option_type(_percentage), metavar="N%", help="Percent of each prompt that is common."
)
@click.option(
    "--latency-target", type=_option_type(values.seconds), metavar="TIME", help="Target p95 TTFT.  [default: 2s]"
)
@click.option("--price", type=_option_type(_dollars), metavar="DOLLARS", help="The replica's cost per hour.")
@click.option("--timeout", type=_option_type(values.seconds), metavar="TIME", help="Request timeout.  [default: 15m]")
@click.option("--out", metavar="NAME", help="Write NAME.json, NAME.csv and NAME.svg.  [default: bench-DATE-TIME]")
@json_option
def command(
    inventory: str | None,
    replica: str | None,
    url: str | None,
    model: str | None,
    api_key_env: str | None,
    out: str | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Measure latency and throughput over a range of concurrencies and context lengths.

    The target is a URL, or a replica, which is held out of traffic meanwhile.
    """
    settings = Settings(**{name: value for name, value in given.items() if value is not None})
    out = out or time.strftime("bench-%Y%m%d-%H%M%S")
    files.check_free(files.paths(out))
    with interrupts.deferred():
        if url and not inventory:
            server: Server = contextlib.nullcontext(open_server(url, model, api_key(api_key_env)))
        elif inventory and replica and not (url or model or api_key_env):
            server = _hold_replica(inventory, replica, settings.timeout)
        else:
            raise click.UsageError("give either INVENTORY and REPLICA, or --url")
        results, problems = _sweep(server, settings, out)
    if as_json:
        print_json({**vars(results), "problems": problems})
    else:
        _show(results, out)
    for problem in problems:
        click.secho(str(problem), fg="red", err=True)
    sys.exit(1 if problems or any(row.errors for row in results.rows) else 0)


def _hold_replica(inventory: str, replica: str, timeout: float) -> Server:
    from gaudi_fleet.cli.connect import connect  # isort: skip (first, for gevent's patches)
    from gaudi_fleet.bench.replica import held_replica

    return held_replica(lambda: connect(inventory), replica, timeout)


def _sweep(server: Server, settings: Settings, out: str) -> tuple[Results, tuple[Problem, ...]]:
    """Run the sweep. An error after the first row is returned with the rows, so that they are still shown."""
    sweep, reporter = None, ProgressReporter(out)
    try:
        with server as (target, send), reporter.showing():
            sweep = Sweep(send, target, settings, reporter)
            sweep.run()
    except FleetError as error:
        if sweep is None or not sweep.results.rows:
            raise
        return sweep.results, error.problems
    return sweep.results, ()


def _show(results: Results, out: str) -> None:
    click.echo(f"{compare.title(results)}; {results.settings.output_tokens} tokens an answer")
    for warm, heading in ((False, "Cold: the first round of each shape"), (True, "Warm")):
        columns, rows = report.table(results, warm=warm)
        if rows:
            click.echo(f"\n{heading} (seconds, and tokens a second)")
            print_table(columns, rows)
    click.echo("\n".join(["", *report.conclusions(results)]))
    click.echo(f"{'wrote' if results.complete else 'unfinished; kept'} {', '.join(map(str, files.paths(out)))}")


@click.command("compare")
@click.argument("first", metavar="BEFORE")
@click.argument("second", metavar="AFTER", required=False)
@json_option
def compare_command(first: str, second: str | None, as_json: bool) -> None:
    """Compare the .json files of two sweeps, and say which differences are within noise.

    BEFORE may be a recipe's id, for the figures published with it. A single file is compared with the published figures
    of its model.
    """
    after = files.read(second or first)
    before = first if second else after.target.model
    if before in published.PAGES:
        comparison = published.compare_with(before, after)
    elif second and (os.path.exists(before) or before.endswith(".json")):
        comparison = compare.runs(files.read(before), after)
    else:
        hint = f"give two files, or one after {' or '.join(published.PAGES)}"
        raise InputError(Problem(before, "is neither a file nor a recipe with published figures", hint))
    if not comparison.differences:
        what = f"has no warm row in common with {before}"
        raise InputError(Problem(second or first, what, "; ".join(comparison.notes)))
    if as_json:
        print_json(comparison)
        return
    click.echo(f"before: {comparison.before}\nafter:  {comparison.after}\n")
    print_table(*report.differences(comparison))
    for note in comparison.notes:
        click.echo(f"note: {note}")
