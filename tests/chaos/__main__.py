"""Provides the command line of the chaos test, which injects faults into a simulated fleet and checks its guarantees.

`python -m chaos run SEED...` runs each seed's schedule and judges the result. `python -m chaos judge FOLDER` judges a
recorded run again.
"""

from __future__ import annotations

import sys
import time
from dataclasses import replace
from pathlib import Path

import click

from chaos import checker, report, schedule
from chaos.checker.history import load
from chaos.run import run


@click.group()
def main() -> None:
    """Search for faults that break the guarantees."""


@main.command("run")
@click.argument("seeds", type=int, nargs=-1, required=True)
@click.option("--round", "rounds", type=click.IntRange(1, schedule.ROUNDS), multiple=True, help="Run only this round.")
def run_seeds(seeds: tuple[int, ...], rounds: tuple[int, ...]) -> None:
    """Run the schedules of these seeds in one lab, and judge what happened."""
    schedules = [
        replace(drawn, rounds=tuple(each for each in drawn.rounds if each.number in rounds or not rounds))
        for drawn in map(schedule.draw, seeds)
    ]
    folder = Path(".chaos", f"{time.strftime('%Y%m%d-%H%M%S')}-seed-{seeds[0]}")
    try:
        run(schedules, folder)
    except BaseException:
        click.echo("\n".join([*map(str, schedules), f"The run broke off. Its records so far are in {folder}"]))
        raise
    _judge(folder)


@main.command("judge")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def judge_again(folder: Path) -> None:
    """Judge the records of an earlier run, with no lab."""
    if not (folder / "setting.json").exists():
        raise click.UsageError(f"{folder} holds no run; name one of the folders in .chaos")
    _judge(folder)


def _judge(folder: Path) -> None:
    history = load(folder)
    violations = checker.judge(history)
    (folder / "timeline.txt").write_text(report.timeline(history, violations))
    if violations:
        click.echo((folder / "schedule.txt").read_text())
    click.echo(f"{report.verdict(history, violations)}\nSee {folder / 'timeline.txt'}")
    sys.exit(1 if violations else 0)


if __name__ == "__main__":
    main()
