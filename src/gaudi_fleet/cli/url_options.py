"""Handles the options shared by the commands that test a server at a `--url`: JSON output, API key and baseline file.

The options are `--json`, `--api-key-env` and `--reference`, which names a file of baseline logprobs.
"""

from __future__ import annotations

import os
from pathlib import Path

import click

from gaudi_fleet.agent.model.reference import Reference
from gaudi_fleet.errors import InputError, Problem
from gaudi_fleet.spec import reference_file
from gaudi_fleet.spec.validation import InvalidValue

# This repeats cli.connect's option, because importing that module makes gevent patch the threads that time a URL.
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def api_key(variable: str | None) -> str | None:
    """Return the key that `--api-key-env` names, if it was given."""
    if variable and variable not in os.environ:
        raise InputError(Problem("--api-key-env", f"{variable} is not set"))
    return os.environ.get(variable or "")


def read_reference(path: Path | None, model: str) -> Reference | None:
    """Return the baseline logprobs in the file that `--reference` names, if it was given."""
    try:
        return reference_file.read(path, model) if path else None
    except InvalidValue as wrong:
        raise InputError(Problem("--reference", *wrong.args)) from None
