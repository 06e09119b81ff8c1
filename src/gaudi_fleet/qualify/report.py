"""Writes the results of a model's acceptance tests (`gaudi-fleet qualify`), as Markdown for people and as JSON."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gaudi_fleet.agent import codec
from gaudi_fleet.agent.text import duration, moment
from gaudi_fleet.bench.files import write_whole
from gaudi_fleet.qualify.model import Grade, Report

LEFT_TO_A_PERSON = (
    "Evaluate the model on a task of your own.",
    "Run `gaudi-fleet restart`, to see how long the cards reset and whether the graph cache shortens the start.",
    "Reboot the host, and run the check `cards` again.",
    "Run `apply_all.py --self-test` in the image.",
    "Upgrade under load, and change the driver on one host.",
)


def paths(name: str) -> list[Path]:
    stem = re.sub(r"\.(md|json)$", "", name)
    return [Path(f"{stem}.md"), Path(f"{stem}.json")]


def write(name: str, report: Report) -> None:
    texts = "\n".join(_markdown(report)), json.dumps(codec.encode(report), indent=2)
    for path, text in zip(paths(name), texts, strict=True):
        write_whole(path, f"{text}\n")


def summary(report: Report) -> str:
    failed = ", ".join(each.check for each in report.checks if each.verdict is Grade.FAIL)
    counts = Counter(each.verdict for each in report.checks)
    totals = ", ".join(f"{counts[grade]} {grade.value}" for grade in Grade if counts[grade]) or "no check"
    verdict = f"FAILED {failed}" if failed else "passed" if report.complete else "no failure"
    return f"{verdict if report.complete else f'unfinished, {verdict}'} ({totals})"


def _markdown(report: Report) -> Iterator[str]:
    yield f"# Qualification of {_text(report.model)}\n"
    yield f"{_text(report.target)}, from {moment(report.started)}: **{_text(summary(report))}**\n"
    checks = ((each.check, each.verdict.value, duration(each.seconds), each.text) for each in report.checks)
    yield from _table(("Check", "Verdict", "Time", "Found"), checks)
    yield "\n## Versions\n"
    yield from _table(("Of", "Version"), report.versions.items())
    yield "\n## Left to a person\n"
    yield from (f"- {each}" for each in LEFT_TO_A_PERSON)


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    for row in (heading, ["---"] * len(heading), *rows):
        yield f"| {' | '.join(map(_text, row))} |"


def _text(text: str) -> str:
    """Keep what an engine wrote from being read as Markdown or HTML, or from ending a table's row."""
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))
