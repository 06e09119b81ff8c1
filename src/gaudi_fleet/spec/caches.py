"""Finds the cache folders that a model's recipe sets inside the container, so that they can be kept on the host.

The container is removed at every start, and compiled graphs and other caches would be lost with it. They go to a folder
that the host keeps for each release (one version of what the engine runs) and set of cards.
"""

from __future__ import annotations

import posixpath
import re

from gaudi_fleet.agent.model.mounts import is_below, mount_of
from gaudi_fleet.agent.paths import IN_GRAPHS
from gaudi_fleet.spec.environment import is_true
from gaudi_fleet.spec.locations import Diagnostics
from gaudi_fleet.spec.overrides import MergedRecipe

GRAPH_CACHE = "PT_HPU_RECIPE_CACHE_CONFIG"  # FOLDER,WIPE_AT_START,MEGABYTES
CACHE_FOLDER = re.compile(r"\w*CACHE_(DIR|ROOT)")
VOCABULARY_CACHE = "TIKTOKEN_RS_CACHE_DIR"
NEVER_KEPT = ("/tmp", "/dev", IN_GRAPHS)


def moved_graph_cache(merged: MergedRecipe, report: Diagnostics) -> str | None:
    """Return the value that replaces the recipe's setting of the graph cache, or None if the setting stands."""
    folder, comma, rest = merged.env.get(GRAPH_CACHE, "").partition(",")
    if not folder or is_below(folder, IN_GRAPHS) or is_true(rest.partition(",")[0].strip()):
        return None
    location, ours = merged.env_locations[GRAPH_CACHE], f"{IN_GRAPHS}/{comma}{rest}"
    if mount_of(folder, merged.overrides.mounts):
        what = f"{folder} is in a mount, where releases share it, and stale graphs can crash an engine"
        report.note(location, what, f"set it to {ours}, which each release has to itself")
    elif GRAPH_CACHE in merged.overrides.env:
        report.note(location, f"{folder} is lost at every start, with its compiled graphs", f"set it to {ours}")
    else:
        report.note(location, f"{folder} would be lost at every start, so the graphs go to {IN_GRAPHS}, which is kept")
        return ours
    return None


def kept_caches(merged: MergedRecipe, report: Diagnostics) -> dict[str, str]:
    """Return the other cache folders of the recipe that no mount covers, by the variable that names each."""
    kept = {
        name: posixpath.normpath(folder)
        for name, folder in merged.env.items()
        if CACHE_FOLDER.fullmatch(name) and name not in merged.overrides.env and folder.startswith("/")
        if not mount_of(folder, merged.overrides.mounts) and not any(is_below(folder, top) for top in NEVER_KEPT)
    }
    if folder := kept.get(VOCABULARY_CACHE, ""):
        report.note(
            merged.env_locations[VOCABULARY_CACHE],
            "the engine downloads a vocabulary at a release's first start, and stops if it cannot",
            f"set https_proxy in the service's `env` if hosts need one, or mount a folder that has it at {folder}",
        )
    return kept
