"""Collects the vLLM patches and recipe files that a deploy ships to hosts and mounts in the container at $COOKBOOK.

They are hashed into the release id, and a new id restarts the engines. So documentation is left out: editing it must
not cause a restart.
"""

from __future__ import annotations

import fnmatch
import os
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from gaudi_fleet.spec.locations import display_path
from gaudi_fleet.spec.model import COOKBOOK
from gaudi_fleet.spec.packs import Pack
from gaudi_fleet.spec.recipes import FILE_NAME, Recipe
from gaudi_fleet.spec.validation import InvalidValue

MAX_BYTES = 32 * 1024**2
EXCLUDED = re.compile(
    "|".join(map(fnmatch.translate, (".*", "*~", "*.md", "*.rst", "*.pyc", "__pycache__", FILE_NAME)))
)
REFERENCE = re.compile(rf"""(?:\$COOKBOOK|\$\{{COOKBOOK\}}|{COOKBOOK})["']?/([\w.+@/-]+)([$*?{{\[])?""")
WHOLE_FILE = re.compile(rf"{COOKBOOK}/((?:[\w.+@-]+/)*[\w ()+@-]+\.\w+)")  # its name may hold spaces


def references(text: str) -> list[str]:
    """Return the paths below $COOKBOOK in a text. For a path with a wildcard or a variable, return its folder."""
    paths = [posixpath.dirname(path) if cut else path for path, cut in REFERENCE.findall(text)]
    if whole := WHOLE_FILE.fullmatch(text):
        paths = [whole[1]]
    return [path for each in paths if not (path := posixpath.normpath(each.lstrip("/"))).startswith(".")]


def contains(files: Collection[str], path: str) -> bool:
    """Whether the path is one of these files, or a folder that contains one."""
    return any(f"{name}/".startswith(f"{path}/") for name in files)


def gather(recipe: Recipe, pack: Pack | None, fixes: Collection[str], referred: Collection[str]) -> dict[str, bytes]:
    """Read the pack's and the recipe's files, and return their contents by path below $COOKBOOK."""
    try:
        paths = {**_of_pack(pack, fixes, referred), **_of_recipe(recipe, referred)}
        if sum(path.stat().st_size for path in paths.values()) > MAX_BYTES:
            largest = max(paths.values(), key=lambda path: path.stat().st_size)
            raise InvalidValue(
                f"the files for $COOKBOOK are over the limit of {MAX_BYTES // 1024**2} MiB",
                f"move large ones, such as {display_path(largest)}, to a folder under `mounts`",
            )
        return {name: paths[name].read_bytes() for name in sorted(paths)}
    except OSError as error:
        raise InvalidValue(f"{error.filename} cannot be read: {error.strerror}", "repair or remove it") from None


def _of_pack(pack: Pack | None, fixes: Collection[str], referred: Collection[str]) -> Mapping[str, Path]:
    if pack is None:
        return {}
    if pack.builtin:
        unused = [each for each in pack.fixes if each not in fixes]
        return dict(_walk(pack.folder, "fixes", ("reproduce.py", "selftest", *unused))) if fixes else {}
    wanted = ["fixes", *referred] if fixes else referred
    return {name: path for each in wanted for name, path in _walk(pack.folder.parent / each, each)}


def home_of(recipe: Recipe) -> str:
    """Return the folder below $COOKBOOK that has the files beside a recipe."""
    model = recipe.file.model.model_id
    return _as_filed(recipe) if model.startswith("/") else f"recipes/{model}"


def _as_filed(recipe: Recipe) -> str:
    folder = recipe.location.file.parent
    return f"recipes/{folder.parent.name}/{folder.name}"


def _of_recipe(recipe: Recipe, referred: Collection[str]) -> Mapping[str, Path]:
    folder, model, home = recipe.location.file.parent, recipe.file.model.model_id, home_of(recipe)
    # A recipe given by path may share its folder with anything, even keys. Then only the files that it names are taken.
    has_own_folder = folder.name == posixpath.basename(model) or folder.parent.parent.name == "recipes"
    paths = dict(_walk(folder, home)) if has_own_folder else {}
    for each in referred:
        for prefix in (home, _as_filed(recipe)):
            if each.startswith(f"{prefix}/"):
                paths.update(_walk(folder / each.removeprefix(f"{prefix}/"), each))
    return {name: path for name, path in paths.items() if path != recipe.location.file}


def _walk(path: Path, name: str, unwanted: Collection[str] = ()) -> Iterator[tuple[str, Path]]:
    if os.path.isfile(path):
        yield name, path
    elif os.path.isdir(path):
        for child in path.iterdir():
            is_loop = child.is_symlink() and path.resolve().is_relative_to(os.path.realpath(child))
            if not is_loop and child.name not in unwanted and not EXCLUDED.match(child.name):
                yield from _walk(child, f"{name}/{child.name}", unwanted)
