"""Saves a deploy's plan to a file for review, and stops a later deploy that would differ from that plan.

`gaudi-fleet plan --out FILE` writes the file, and `--data plan=FILE` binds a run to it.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from gaudi_fleet.agent import codec
from gaudi_fleet.errors import FleetError, InputError, Problem
from gaudi_fleet.plan.model import Consent
from gaudi_fleet.remote import zipapp
from gaudi_fleet.report import plan
from gaudi_fleet.report.saved_plan import FORMAT, SavedPlan, differences, facts
from gaudi_fleet.run.state import Run


def write(run: Run, path: str) -> None:
    """Save the run's plan. An earlier plan is replaced, but no other file is."""
    if Path(path).is_file() and Path(path).stat().st_size:
        try:
            read(path)
        except InputError:
            raise InputError(Problem(path, "exists, and is not a saved plan", "choose another --out")) from None
    without_secrets = run.secrets.credentials_unread
    saved = SavedPlan(
        FORMAT,
        run.fleet.name,
        _facts(run, without_secrets),
        {word.replace("_", "-"): tuple(sorted(names)) for word, names in asdict(run.consent).items() if names},
        without_secrets,
        tuple(plan.lines(run.proposal)),
    )
    try:
        Path(path).write_text(json.dumps(codec.encode(saved), indent=1) + "\n")
    except OSError as error:
        raise InputError(Problem(path, f"cannot be written: {error.strerror}", "choose another --out")) from None


def read(path: str) -> SavedPlan:
    next_step = "give a file that `gaudi-fleet plan --out` wrote"
    try:
        data = json.loads(Path(path).expanduser().read_bytes())
        if data["format"] > FORMAT:
            what = f"has format {data['format']}, and this version reads up to {FORMAT}"
            raise InputError(Problem(path, what, "upgrade gaudi-fleet"))
        return codec.decode(SavedPlan, data)
    except OSError as error:
        raise InputError(Problem(path, f"cannot be read: {error.strerror}", next_step)) from None
    except (ValueError, KeyError, TypeError, RuntimeError):
        raise InputError(Problem(path, "is not a saved plan, or not a whole one", next_step)) from None


def adopt(run: Run, data: Sequence[str]) -> None:
    """If these `--data` arguments name a plan, bind the run to it, and give the run the consent that it records."""
    paths = list(dict.fromkeys(value for key, _, value in (entry.partition("=") for entry in data) if key == "plan"))
    if not paths:
        return
    if len(paths) > 1 or not paths[0]:
        raise InputError(Problem("--data plan", "needs the name of one file", "write `--data plan=FILE` once"))
    saved = read(paths[0])
    if saved.fleet != run.fleet.name:
        what = f"is a plan for the fleet {saved.fleet}, not for {run.fleet.name}"
        raise InputError(Problem(paths[0], what, "give that fleet's inventory, or another plan"))
    run.saved_plan = paths[0], saved
    run.consent = Consent.parse([*data, *(f"{word}={','.join(names)}" for word, names in saved.consent.items())])


def check(run: Run) -> None:
    """Raise FleetError if the run is bound to a saved plan, and would now do anything else."""
    if run.saved_plan is None:
        return
    path, saved = run.saved_plan
    if run.secrets.credentials_unread and not saved.without_secrets:
        raise InputError(Problem(path, "was made with the fleet's secrets, and cannot be checked without them"))
    if changed := [Problem(path, line) for line in differences(saved.facts, _facts(run, saved.without_secrets))]:
        next_step = f"review a new one: gaudi-fleet plan {run.topology.name} --out {path}"
        raise FleetError([*changed, Problem(path, "this plan no longer holds, so nothing was changed", next_step)])


def _facts(run: Run, without_secrets: bool) -> dict[str, str]:
    found = facts(run.proposal, run.describers, zipapp.build().name, without_secrets)
    # Every other consent shows in the planned work. `forget` changes only the ledger, so it is listed separately.
    if forgotten := run.consent.forget.intersection(existing.host for existing in run.observed.departed):
        found["the hosts to forget"] = ", ".join(sorted(forgotten))
    return found
