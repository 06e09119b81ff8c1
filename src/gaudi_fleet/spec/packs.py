"""Lists the fixes (patches to vLLM and its Gaudi plugin) in a pack, which is a folder of such patches.

The built-in pack is listed by importing its declarations, and any other by running its own `apply_all.py --list`.
"""

from __future__ import annotations

import functools
import importlib.resources
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gaudi_fleet.spec.locations import display_path
from gaudi_fleet.spec.recipes import locate
from gaudi_fleet.spec.validation import InvalidValue

BOS_STEP = "gemma4-bos-tokenizer"
LIST_TIMEOUT = 30
# The cookbook's `apply_all.py --list` does not show what a fix depends on. These come from its README.
COOKBOOK_NEEDS = {
    "prompt-order": ("sampling-rows-refresh",),
    "so-row-owners": ("structured-output-rows",),
    "gdn-prefix-cache": ("hybrid-decode-pad",),
}


@dataclass(frozen=True)
class PackedFix:
    id: str
    profiles: Sequence[str]
    kind: str  # profile, opt-in or standalone
    needs: Sequence[str] = ()


@dataclass(frozen=True)
class Pack:
    """A folder of engine fixes, with the `apply_all.py` script that applies them."""

    name: str  # for messages
    folder: Path  # fixes/
    fixes: Mapping[str, PackedFix]  # in application order
    builtin: bool


@functools.cache
def builtin() -> Pack:
    """List the pack that comes with gaudi-fleet."""
    folder = Path(str(importlib.resources.files("gaudi_fleet") / "fixes")).resolve()
    sys.path.insert(0, str(folder))  # The fixes import `fixkit` as a top-level module, as they do in an engine.
    try:
        declared = importlib.import_module("fixkit").load_pack(folder)
    except Exception as error:  # Somebody may have added a fix to this checkout.
        what = f"the builtin pack cannot be listed: {type(error).__name__}: {error}"
        raise InvalidValue(what, f"run {display_path(folder)}/apply_all.py --list to see where") from None
    finally:
        sys.path.remove(str(folder))
    fixes = {fix.id: PackedFix(fix.id, fix.profiles, fix.kind, fix.needs) for fix in declared}
    return Pack("the builtin pack", folder, fixes, builtin=True)


def named(name: str, folders: Sequence[Path]) -> Pack | None:
    """List the pack that a user names: `builtin`, `none`, or the path of a checkout from one of these folders."""
    if name.lower() == "none":
        return None
    return builtin() if name == "builtin" else external(locate(name, folders))


def external(checkout: Path) -> Pack:
    """List the pack in the operator's own checkout of the cookbook."""
    folder = checkout / "fixes"
    fixes = {}
    for fix_id, rest in re.findall(r"^(\S+) +(opt-in|standalone|v[0-9].*)", _list(folder), re.MULTILINE):
        profiles = re.findall(r"v[0-9]+\.[0-9]+\.[0-9]+", rest)
        fixes[fix_id] = PackedFix(fix_id, profiles, "profile" if profiles else rest, COOKBOOK_NEEDS.get(fix_id, ()))
    if not fixes:
        raise InvalidValue(
            f"{display_path(folder)}/apply_all.py --list names no fix", "check that this is a cookbook checkout"
        )
    return Pack(f"the pack in {display_path(checkout)}", folder, fixes, builtin=False)


def _list(folder: Path) -> str:
    driver = folder / "apply_all.py"
    try:
        driver.stat()
    except OSError:
        raise InvalidValue(
            f"there is no {display_path(driver)}", "use builtin, none, or the path of a cookbook checkout"
        ) from None
    command = [sys.executable, "-B", str(driver), "--list"]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=LIST_TIMEOUT)
    except subprocess.TimeoutExpired:
        raise InvalidValue(
            f"{display_path(driver)} --list did not end in {LIST_TIMEOUT} s", "run it to see why"
        ) from None
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise InvalidValue(f"{display_path(driver)} --list failed: {reason}", "run it to see why")
    return done.stdout.decode(errors="replace")
