"""Tests that the commands of docs/tutorial.md, run in a shell, print what the page shows."""

import os
import re
import sys
from pathlib import Path

import pytest

from gaudi_fleet.lab.lab import Lab
from lab.rig import Command
from support import REPOSITORY

# These differ from run to run. Anything else that the page leaves out is written there as "...".
VARYING = {
    "TIME": r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC|\b(?:\d+[hms])+\b",
    "ID": r"\b[0-9a-f]{12}\b",
    "USER": r"\b\w+@[\w.-]+",
}


def examples():
    """Yield each command of the page's `console` blocks, with the output that is shown below it."""
    page = (REPOSITORY / "docs/tutorial.md").read_text()
    for block in re.findall(r"(?ms)^```console\n(.*?)^```", page):
        for example in re.split(r"(?m)^\$ ", block)[1:]:
            yield re.split(r"(?<!\\)\n", example, maxsplit=1)


def lines_of(text):
    """Split a text into lines, with the varying parts masked, runs of spaces made one, and no empty line."""
    for name, pattern in VARYING.items():
        text = re.sub(pattern, name, text)
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


def matches(shown, printed):
    """Whether the output is as shown. A line of "..." stands for any lines, and "..." within a line for any text."""
    pattern = "".join(
        r"(?:.*\n)*?" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r"\n"
        for line in lines_of(shown)
    )
    return bool(re.fullmatch(pattern, "".join(f"{line}\n" for line in lines_of(printed))))


@pytest.mark.full
def test_the_tutorials_commands_print_what_the_page_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    commands, different = list(examples()), []
    assert (commands[0][0], commands[-1][0]) == ("gaudi-fleet lab up try", "gaudi-fleet lab down try")
    try:
        for command, shown in commands:
            status = 1 if shown.endswith("FAILED\n") else 0
            printed = Command(["bash", "-o", "pipefail", "-c", command]).ends(status)
            if not matches(shown, printed):
                different.append(f"$ {command}\nThe page shows:\n{shown}It printed:\n{printed}")
    finally:
        Lab(tmp_path / "try").down()
    assert not different, "\n".join(different)
