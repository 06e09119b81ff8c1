"""Finds and reads recipes, the YAML files that say how vLLM serves each model, by id or by path."""

from __future__ import annotations

import difflib
import importlib.resources
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gaudi_fleet.errors import suggest
from gaudi_fleet.spec import versions, yaml_reader
from gaudi_fleet.spec.locations import Diagnostics, Location, display_path, quoted
from gaudi_fleet.spec.model import Verified
from gaudi_fleet.spec.recipe_file import RecipeFile
from gaudi_fleet.spec.validation import InvalidValue, Section, validate

SHIPPED = Path(str(importlib.resources.files("gaudi_fleet") / "recipes")).resolve()
FILE_NAME = "recipe.yaml"


@dataclass(frozen=True)
class Recipe:
    """A recipe's validated content, and its location for messages."""

    file: RecipeFile
    location: Location

    @property
    def shipped(self) -> bool:
        """Whether the recipe comes with gaudi-fleet."""
        return self.location.file.resolve().is_relative_to(SHIPPED)

    @property
    def checkout(self) -> Path | None:
        """The cookbook checkout in which the recipe lies, if it lies in one that is not gaudi-fleet's own."""
        root = self.location.file.parent.parent.parent.parent
        return root if os.path.isfile(root / "fixes/apply_all.py") and not self.shipped else None

    @property
    def verified(self) -> Verified:
        image = self.file.gaudi.image
        return Verified(versions.parse(image.vllm_gaudi or ""), image.vllm_gaudi_commit, image.gaudi_sw)


def catalogue(folders: Sequence[Path], collections: Sequence[Path] = ()) -> dict[str, Path]:
    """Return every recipe's file by id. The user's `recipes/` comes first, then the `collections`, then ours."""
    found: dict[str, Path] = {}
    for directory in (*(folder / "recipes" for folder in folders), *collections, SHIPPED):
        found = recipes_in(directory) | found
    return dict(sorted(found.items()))


def recipes_in(directory: Path) -> dict[str, Path]:
    files = sorted(directory.glob(f"*/*/{FILE_NAME}"))
    return {path.parent.relative_to(directory).as_posix(): path for path in files}


def collection(path: str, folders: Sequence[Path]) -> Path:
    """Resolve the user's path to a folder of recipes, or to the checkout that has that folder."""
    given = locate(path, folders)
    if not os.path.isdir(given):
        raise InvalidValue(f"there is no folder {quoted(display_path(given))}", "name a cookbook checkout's `recipes`")
    if not (found := next(filter(recipes_in, (given, given / "recipes")), None)):
        what = f"{quoted(display_path(given))} holds no recipe"
        raise InvalidValue(what, f"name the folder that has them as ORG/MODEL/{FILE_NAME}")
    return found


def locate(path: str, folders: Sequence[Path]) -> Path:
    """Resolve a user's path against the first of the folders in which it exists."""
    candidates = [Path(os.path.abspath(folder / os.path.expanduser(path))) for folder in folders]
    return next(filter(os.path.exists, candidates), candidates[0])


def find(name: str, folders: Sequence[Path], collections: Sequence[Path] = ()) -> Path:
    """Return the file for a recipe's id, or for the path of a recipe or of its folder."""
    known = catalogue(folders, collections)
    path = known.get(name) or locate(name, folders)
    if os.path.isdir(path):
        path /= FILE_NAME
    if not os.path.isfile(path):
        raise InvalidValue(f"no recipe {quoted(name)}", suggest(name, known, "`gaudi-fleet recipe list` shows the ids"))
    return path


def read(path: Path, report: Diagnostics) -> Recipe | None:
    """Read and validate a recipe. Return None if its problems, which go to `report`, leave nothing to check."""
    location = yaml_reader.read(path, report)
    file = validate(RecipeFile, location, report) if location else None
    if not location or not file:
        return None
    _note_typos(file, location, report)
    _note_typos(file.gaudi, location / "gaudi", report)
    return Recipe(file, location)


def _note_typos(section: Section, location: Location, report: Diagnostics) -> None:
    """Note unknown keys that resemble known ones, or a typo in `serve_args` or `fleet` would go unnoticed."""
    absent = type(section).model_fields.keys() - section.model_fields_set
    for key, at in location.entries():
        if key not in absent and (close := difflib.get_close_matches(key.lower(), absent, n=1, cutoff=0.8)):
            report.note(at, "this key is ignored", f"did you mean {close[0]}?")
