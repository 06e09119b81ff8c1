"""Checks that each file that a recipe's flags, environment or setup name under $COOKBOOK will exist in the container.

$COOKBOOK is the container's folder for the recipe's files and the vLLM patches. A file may be shipped by the deploy,
come from a mount, or be built into a model-specific image (which the Gaudi Cookbook calls a port).
"""

from __future__ import annotations

import os
import posixpath
import re
from dataclasses import dataclass, replace

from gaudi_fleet.agent.model.mounts import is_below, mount_of
from gaudi_fleet.spec import release_files
from gaudi_fleet.spec.fix_selection import FixSelection
from gaudi_fleet.spec.hub_models import with_path
from gaudi_fleet.spec.locations import Diagnostics, Location
from gaudi_fleet.spec.model import COOKBOOK
from gaudi_fleet.spec.options import Options
from gaudi_fleet.spec.overrides import MergedRecipe
from gaudi_fleet.spec.packs import Pack
from gaudi_fleet.spec.validation import InvalidValue

RELATIVE_FILE = re.compile(r"(\./)?\w[\w.+@/-]*\.\w+")
CHECKOUT_FILE = re.compile(r"(fixes|recipes|ports)/.+/.+")
# A line of `setup` that does nothing but run a script below $COOKBOOK, and so fails without it.
RUNS_SCRIPT = re.compile(
    rf"""\s*((python3?|bash|sh|source|\.) +)?["']?(\$\{{?COOKBOOK|{COOKBOOK})[^|;&\n]*(\|\| *exit *[1-9]\d*)?\s*"""
)


@dataclass(frozen=True)
class Files:
    """The files below $COOKBOOK that a launch needs: those that a deploy ships, and those the image must have."""

    of_release: dict[str, bytes]
    of_image: tuple[str, ...] = ()


def with_absolute_paths(merged: MergedRecipe, pack: Pack | None, report: Diagnostics) -> MergedRecipe:
    """Put $COOKBOOK before a recipe's relative paths to files of its own or of the pack.

    Recipes are written to be run from a checkout of the cookbook, but the engine starts in another directory.
    """
    if any(re.search(r"\bcd\s", line) for line in merged.recipe.file.gaudi.setup):
        return merged

    def absolute(value: str, location: Location) -> str:
        if not (path := _below_cookbook(value, merged, pack)):
            return value
        if location.file == merged.recipe.location.file:
            return f"{COOKBOOK}/{path}"
        report.note(location, f"{value} is relative, and the engine starts elsewhere", f"write {COOKBOOK}/{path}")
        return value

    options = []
    for option in merged.options:
        value = option.values[0] if option.resolved and len(option.values) == 1 else ""
        path = absolute(value, option.location)
        options.append(option if path == value else replace(with_path(option, value, (path,)), values=(path,)))
    env = {name: absolute(value, merged.env_locations[name]) for name, value in merged.env.items()}
    return replace(merged, options=Options(tuple(options)), env=env)


def _below_cookbook(value: str, merged: MergedRecipe, pack: Pack | None) -> str | None:
    """Return the path below $COOKBOOK of the file that a value names relatively, or None if it names none."""
    if not RELATIVE_FILE.fullmatch(value) or ".." in value.split("/"):
        return None
    path = posixpath.normpath(value)
    if os.path.isfile(merged.recipe.location.file.parent / path):
        return f"{release_files.home_of(merged.recipe)}/{path}"
    in_checkout = pack and not pack.builtin and os.path.isfile(pack.folder.parent / path)
    return path if in_checkout or CHECKOUT_FILE.fullmatch(path) else None


def files_of(
    merged: MergedRecipe, pack: Pack | None, selection: FixSelection, report: Diagnostics, pack_report: Diagnostics
) -> Files:
    """Collect the files to mount at $COOKBOOK, and report any reference to a file that nothing provides."""
    needed, mentioned = _references(merged)
    try:
        files = release_files.gather(merged.recipe, pack, selection.fixes, {path for _, path in needed + mentioned})
    except InvalidValue as wrong:
        report.refuse(merged.service or merged.recipe.location, *wrong.args)
        return Files({})

    of_image = set()
    for add, references in ((pack_report.refuse, needed), (report.note, mentioned)):
        for location, path in references:
            if release_files.contains(files, path) or mount_of(f"{COOKBOOK}/{path}", merged.overrides.mounts):
                continue
            if merged.recipe.file.gaudi.port and is_below(path, "ports"):
                of_image.add(path)
            else:
                what = f"$COOKBOOK/{path} is neither beside the recipe nor in the pack"
                add(location, what, "add it, or name a checkout that has it in `fixes.pack`")
    return Files(files, tuple(sorted(of_image)))


def _references(merged: MergedRecipe) -> tuple[list[tuple[Location, str]], list[tuple[Location, str]]]:
    """Return the paths without which the engine cannot start, and then those that may never be read."""
    gaudi, in_recipe = merged.recipe.file.gaudi, merged.recipe.location / "gaudi"
    paths_in = release_files.references
    needed = [(each.location, path) for each in merged.options for value in each.values for path in paths_in(value)]
    mentioned = [(merged.env_locations[name], path) for name, value in merged.env.items() for path in paths_in(value)]
    mentioned += [(in_recipe / "serve_model", path) for path in paths_in(gaudi.serve_model or "")]
    for index, line in enumerate(gaudi.setup):
        found = [(in_recipe / "setup" / index, path) for path in paths_in(line)]
        scripts = 1 if RUNS_SCRIPT.fullmatch(line) else 0
        needed += found[:scripts]
        mentioned += found[scripts:]
    return needed, mentioned
