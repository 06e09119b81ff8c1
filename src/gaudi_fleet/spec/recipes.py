"""Finds recipes and reads them."""

from __future__ import annotations

import difflib
import importlib.resources
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gaudi_fleet.errors import suggest
from gaudi_fleet.spec import versions, yaml_reader
from gaudi_fleet.spec.locations import Location, Report, quoted
from gaudi_fleet.spec.model import Verified
from gaudi_fleet.spec.recipe_file import RecipeFile
from gaudi_fleet.spec.validation import Section, Wrong, validate

SHIPPED = Path(str(importlib.resources.files("gaudi_fleet") / "recipes")).resolve()
FILE_NAME = "recipe.yaml"


@dataclass(frozen=True)
class Recipe:
    file: RecipeFile
    place: Location

    @property
    def shipped(self) -> bool:
        return self.place.file.resolve().is_relative_to(SHIPPED)

    @property
    def verified(self) -> Verified:
        image = self.file.gaudi.image
        return Verified(versions.parse(image.vllm_gaudi or ""), image.vllm_gaudi_commit, image.gaudi_sw)


def catalogue(folders: Sequence[Path]) -> dict[str, Path]:
    """Every recipe by id. One in `recipes/` of the user's folders hides ours."""
    found: dict[str, Path] = {}
    for shelf in (*(folder / "recipes" for folder in folders), SHIPPED):
        for path in shelf.glob(f"*/*/{FILE_NAME}"):
            found.setdefault(path.parent.relative_to(shelf).as_posix(), path)
    return dict(sorted(found.items()))


def locate(path: str, folders: Sequence[Path]) -> Path:
    """A path as the user wrote it, from the first of the folders in which it exists."""
    candidates = [Path(os.path.abspath(folder / os.path.expanduser(path))) for folder in folders]
    return next(filter(os.path.exists, candidates), candidates[0])


def find(name: str, folders: Sequence[Path]) -> Path:
    """The file for an id, or for the path of a recipe or of its folder."""
    known = catalogue(folders)
    path = known.get(name) or locate(name, folders)
    if os.path.isdir(path):
        path /= FILE_NAME
    if not os.path.isfile(path):
        raise Wrong(f"no recipe {quoted(name)}", suggest(name, known, "`gaudi-fleet recipe list` shows the ids"))
    return path


def read(path: Path, report: Report) -> Recipe | None:
    place = yaml_reader.read(path, report)
    file = validate(RecipeFile, place, report) if place else None
    if not place or not file:
        return None
    _note_near_misses(file, place, report)
    _note_near_misses(file.gaudi, place / "gaudi", report)
    return Recipe(file, place)


def _note_near_misses(section: Section, place: Location, report: Report) -> None:
    """Unknown keys are ignored, but a slip in `serve_args` or `fleet` would then go unseen."""
    absent = type(section).model_fields.keys() - section.model_fields_set
    for key, at in place.entries():
        if key not in absent and (close := difflib.get_close_matches(key.lower(), absent, n=1, cutoff=0.8)):
            report.note(at, "this key is ignored", f"did you mean {close[0]}?")
