"""`gaudi-fleet top`: a live view of each service's and replica's load, with advice on the number of replicas."""

from __future__ import annotations

import signal
import sys
import time
from collections import deque

import click
from rich.console import Console
from rich.live import Live

from gaudi_fleet.agent.text import duration
from gaudi_fleet.cli import top_view
from gaudi_fleet.cli.connect import connect, inventory_argument, json_option
from gaudi_fleet.cli.output import print_json, print_table
from gaudi_fleet.errors import InputError, Problem
from gaudi_fleet.report.top import FleetTop, fleet_top
from gaudi_fleet.run.activity_poller import ActivityPoller
from gaudi_fleet.spec.scalars import seconds_in
from gaudi_fleet.spec.validation import InvalidValue

INTERVAL, RECENT_SECONDS, ADVICE_SECONDS = 2, 15, 300
MOST_SNAPSHOTS = 300  # A long period is read less often, so that it needs no more memory than a short one.


@click.command("top")
@inventory_argument
@click.option("--for", "period", metavar="DURATION", help="Watch for this long, and print one report of it all.")
@json_option
def command(inventory: str, period: str | None, as_json: bool) -> None:
    """Show the load of each service and replica, live until Ctrl-C. Without a terminal, print it once.

    A single report exits 1 when a Gaudi host does not answer.
    """
    seconds, console = _seconds(period) if period is not None else None, Console(highlight=False, markup=False)
    with connect(inventory) as hosts:
        watch = ActivityPoller(hosts, hosts.status()[0])
        if sys.stdout.isatty() and console.is_interactive and not as_json and seconds is None:
            _show_live(hosts.fleet.name, watch, console)
            return
        report = _watch_for(hosts.fleet.name, watch, seconds or INTERVAL)
    if as_json:
        print_json(report)
    else:
        print_table(top_view.HEADING, (cells for cells, _ in top_view.rows(report)))
        for line, _ in top_view.notes(report):
            click.echo(line)
    sys.exit(1 if report.problems else 0)


def _show_live(fleet: str, watch: ActivityPoller, console: Console) -> None:
    history = deque([watch.read_all()], maxlen=ADVICE_SECONDS // INTERVAL + 1)
    stopping: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):  # The terminal must get its cursor back.
        signal.signal(number, lambda received, _: stopping.append(received))
    with watch.every(INTERVAL), Live(console=console, auto_refresh=False) as live:
        while not stopping:
            live.update(top_view.screen(fleet_top(fleet, history, watch.last_known, RECENT_SECONDS)), refresh=True)
            while not stopping and time.monotonic() < history[-1].at + INTERVAL:
                time.sleep(0.1)
            history.append(watch.snapshot())


def _watch_for(fleet: str, watch: ActivityPoller, seconds: float) -> FleetTop:
    steps = min(max(round(seconds / INTERVAL), 1), MOST_SNAPSHOTS)
    if steps > 1:
        click.echo(f"watching for {duration(seconds)}", err=True)
    history = [watch.read_all()]
    for step in range(1, steps + 1):
        time.sleep(max(history[0].at + seconds * step / steps - time.monotonic(), 0))
        history.append(watch.read_all())
    return fleet_top(fleet, history, watch.last_known, recent_seconds=float("inf"))


def _seconds(typed: str) -> float:
    try:
        seconds = seconds_in(typed)
    except InvalidValue as wrong:
        raise InputError(Problem("--for", *wrong.args)) from None
    if not 1 <= seconds <= 7 * 86400:
        raise InputError(Problem("--for", f"{typed} is out of range", "use 1s to 7d"))
    return seconds
