"""Selects the patches that a command line asks for from the pack (the fixes/ folder), and reads their code."""

import difflib
from collections.abc import Sequence
from pathlib import Path

from driver import DriverError
from fixkit import Fix

PACK = Path(__file__).resolve().parent.parent


def select(pack: Sequence[Fix], profile: str | None, ids: Sequence[str]) -> list[Fix]:
    """Return the fixes of this profile (vllm-gaudi version), the named ones and all they need, in application order."""
    by_id = {fix.id: fix for fix in pack}
    for fix_id in ids:
        if fix_id not in by_id:
            close = difflib.get_close_matches(fix_id, by_id, n=1)
            hint = f"did you mean {close[0]}?" if close else "--list shows what this pack holds"
            raise DriverError(f"unknown fix {fix_id!r}; {hint}")

    chosen = {fix.id for fix in pack if profile in fix.profiles} | set(ids)
    waiting = sorted(chosen)
    while waiting:
        fix = by_id[waiting.pop()]
        for needed in fix.needs:
            if needed not in by_id:
                raise DriverError(f"{fix.id} needs {needed}, which is not in this pack; ship both or neither")
            if needed not in chosen:
                chosen.add(needed)
                waiting.append(needed)
    if not chosen:
        raise DriverError("nothing is selected; give --profile or name a fix (--list shows them)")
    return [fix for fix in pack if fix.id in chosen]


def code_of(name: str) -> dict[str, bytes]:
    """Return, by file name, the Python files of one folder of the pack that run inside vLLM."""
    return {path.name: path.read_bytes() for path in sorted((PACK / name).glob("*.py")) if path.name != "reproduce.py"}
