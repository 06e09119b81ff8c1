"""Works out where hosts must have the weights when a recipe loads a local folder in place of a Hugging Face model.

gaudi-fleet downloads nothing for such a recipe, so the operator or the recipe's `setup` must prepare the weights.
"""

from __future__ import annotations

import re

from gaudi_fleet.agent.model.mounts import is_below, mount_of
from gaudi_fleet.spec import variables
from gaudi_fleet.spec.hub_models import hub_cache, is_offline
from gaudi_fleet.spec.locations import Diagnostics
from gaudi_fleet.spec.model import Word, expand
from gaudi_fleet.spec.overrides import MergedRecipe

# A line of `setup` that is one test, or runs one program that is named as a check, and at most exits if that fails.
ONLY_CHECKS = re.compile(
    r"\s*(test|\[\[?|ls|((python3?|bash|sh) +)?(\S*/)?[\w-]*(check(?!point)|verify|validate)[^\s/]*)\s"
    r"[^|;&\n]*(\|\| *exit *\d*)?\s*"
)
PATH = re.compile(r"(?<![\w.])/[\w.+@/-]+")
COMMIT = re.compile(r"\b[0-9a-f]{40}\b")


def folder_to_check(merged: MergedRecipe, source: Word | None, report: Diagnostics) -> str | None:
    """Return the container's folder in which each host must have the weights before a start, and add a note of it.

    That is the folder that the engine loads, or the hub's cache if `setup` makes the folder from there. It is None if
    the weights come from the hub, or if only the container's shell can tell.
    """
    folder, model = expand(source or (), merged.env), merged.recipe.file.model.model_id
    if not source or not set(variables.variables(source)) <= {"COOKBOOK", *merged.env}:
        return None
    if folder == model:  # The id is a folder on the hosts, which is mounted without being asked for.
        return folder
    location = merged.recipe.location / "gaudi" / "serve_model"
    making = _lines_that_may_make(folder, merged)
    from_cache = next((line for line in making if model in line.split()), None)
    if not making:
        how, to_mount, wanted = f"they are prepared by hand, and loaded from {folder}", folder, folder
    elif from_cache and is_offline(merged) and (cache := hub_cache(merged)):
        commit = "".join(COMMIT.findall(from_cache)[:1])
        how = f"`setup` makes {folder} from the hub's cache, which must hold {model}{commit and f' at {commit}'}"
        to_mount, wanted = cache, f"{cache}/models--{model.replace('/', '--')}/snapshots/{commit}".rstrip("/")
    else:
        report.note(location, f"the weights are not downloaded, so `setup` must make {folder} at every start")
        return None

    what = f"the weights are not downloaded: {how}"
    give = f'put them on each host, and give the service `mounts: ["HOST_FOLDER:{to_mount}:ro"]`'
    if mount_of(wanted, merged.overrides.mounts):
        report.note(location, what, "a deploy checks them on each host before it stops anything")
    # A model-specific image (a port) has no weights. Any other image may have them.
    elif merged.service and merged.recipe.file.gaudi.port:
        report.refuse(merged.service / "mounts", what, give)
    else:
        report.note(location, what, give)
    return wanted


def _lines_that_may_make(folder: str, merged: MergedRecipe) -> list[str]:
    """Return the lines of `setup` that name the folder, or one above or below it, and that may write there."""
    if (mount_of(folder, merged.overrides.mounts) or "").endswith(":ro"):
        return []
    lines = (expand(variables.split(line, merged.env), merged.env) for line in merged.recipe.file.gaudi.setup)
    return [
        line
        for line in (re.sub("[\"']", "", each) for each in lines)
        if not ONLY_CHECKS.fullmatch(line)
        and (folder in line or any(is_below(folder, path) for path in PATH.findall(line)))
    ]
