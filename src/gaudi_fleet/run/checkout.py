"""Reads the git commit of the user's fleet configuration, and warns if that checkout lacks the last deployed commit.

A deploy records the commit, and whether there were uncommitted changes. The configuration need not be in git.
"""

from __future__ import annotations

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from gaudi_fleet.agent.model.ledger import Ledger
from gaudi_fleet.agent.text import moment

GIT_TIMEOUT = 20


def commit_of(fleet_file: Path) -> str | None:
    return _git(fleet_file, "rev-parse", "--verify", "HEAD")


def is_dirty(fleet_file: Path) -> bool:
    """Whether a tracked file has changes that are not committed, or the fleet file is not tracked at all."""
    changed = _git(fleet_file, "status", "--porcelain", "--untracked-files=no")
    return changed != "" or not _git(fleet_file, "ls-files", "--", fleet_file.name)


def notes(fleet_file: Path, ledger: Ledger) -> Iterator[str]:
    """Yield a note if the checkout lacks the commit that was last deployed, since a deploy may then undo it."""
    last = next((entry for entry in reversed(ledger.history) if entry.commit and entry.command == "deploy"), None)
    theirs = last.commit if last else None
    if not (last and theirs and re.fullmatch("[0-9a-f]+", theirs)) or (ours := commit_of(fleet_file)) in (None, theirs):
        return
    common = _git(fleet_file, "merge-base", "HEAD", theirs)
    deployed = f"{theirs[:12]}, which {last.owner} deployed on {moment(last.at)}"
    if common == ours:
        yield f"this checkout is older than the fleet: its commit {str(ours)[:12]} is an ancestor of {deployed}"
    elif common != theirs:
        yield f"this checkout may be older than the fleet: its history does not have the commit {deployed}"


def _git(fleet_file: Path, *arguments: str) -> str | None:
    """Return what git printed, or None if it failed or is not installed."""
    command = ["git", "--no-optional-locks", "--literal-pathspecs", "-C", str(fleet_file.parent), *arguments]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=GIT_TIMEOUT, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip()
