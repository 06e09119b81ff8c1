"""Works out the vLLM flags, environment and patches that a recipe (one model's serving settings) gives an engine.

It needs no fleet file, and serves commands such as `gaudi-fleet recipe`, `probe` and `image`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from gaudi_fleet.agent.model.probes import Suite
from gaudi_fleet.errors import InputError, Problem
from gaudi_fleet.spec import flags, options, packs, recipes, variables, versions
from gaudi_fleet.spec.fleet_file import Overrides
from gaudi_fleet.spec.launch import Engine, resolve
from gaudi_fleet.spec.locations import Diagnostics, quoted
from gaudi_fleet.spec.model import Word
from gaudi_fleet.spec.overrides import overlay
from gaudi_fleet.spec.packs import Pack
from gaudi_fleet.spec.recipes import Recipe
from gaudi_fleet.spec.validation import InvalidValue

T = TypeVar("T")


@dataclass(frozen=True)
class Sources:
    """Where a command takes its fixes from, and the folders of recipes that it reads before all others."""

    pack: Pack | None = field(default_factory=packs.builtin)
    collections: tuple[Path, ...] = ()

    @classmethod
    def of(cls, pack: str, folders: Sequence[str]) -> Sources:
        """Read the values of --pack and --from."""
        here = [Path.cwd()]
        collections = tuple(_at("--from", lambda typed: recipes.collection(typed, here), each) for each in folders)
        return cls(_at("--pack", lambda typed: packs.named(typed, here), pack), collections)

    def find(self, name: str) -> Path:
        return self.listed().get(name) or recipes.find(name, [Path.cwd()], self.collections)

    def listed(self) -> dict[str, Path]:
        """Return the recipes of the collections by id. With no collection, return the user's and the shipped ones."""
        if not self.collections:
            return recipes.catalogue([Path.cwd()])
        return {name: path for each in reversed(self.collections) for name, path in recipes.recipes_in(each).items()}


def _at(flag: str, read: Callable[[str], T], typed: str) -> T:
    """Read what the user typed, and report a mistake in it under the flag's name."""
    try:
        return read(typed)
    except InvalidValue as error:
        raise InputError(Problem(flag, *error.args)) from None


@dataclass(frozen=True)
class Preview:
    """What a recipe would run on one image version."""

    recipe: Recipe
    version: str
    engine: Engine
    notes: tuple[str, ...]

    @property
    def args(self) -> list[Word]:
        """The launch's arguments, with the recipe's --served-model-name back in its place."""
        gaudi, launch = self.recipe.file.gaudi, self.engine.launch
        written = [variables.split(text, gaudi.env) for text in gaudi.serve_args]
        parsed = options.parse(
            written, launch.env, flags.nearest_table(self.version), self.recipe.location / "gaudi" / "serve_args"
        )
        launched = iter(launch.args)
        return [
            word if option.name == "--served-model-name" else next(launched)
            for option in parsed
            for word in option.words
        ]


def preview(
    name: str, image_version: str | None = None, *, must_run: bool = False, sources: Sources | None = None
) -> Preview:
    """Resolve a recipe, by default for the version on which it was verified.

    Fixes and files that the pack lacks are errors only with `must_run`.
    """
    version = versions.parse(image_version or "")
    if image_version is not None and not version:
        wrong = f"{quoted(image_version)} is not a vllm-gaudi version"
        raise InputError(Problem("--image-version", wrong, "write it like v0.30.0"))
    sources = sources or Sources()
    path = _at("", sources.find, name)

    report = Diagnostics()
    recipe = recipes.read(path, report)
    if not recipe:
        raise report.error()
    version = version or recipe.verified.version or flags.VERSIONS[-1]
    merged = overlay(recipe, Overrides.model_construct(), None, version, report)
    engine = resolve(merged, sources.pack, report, pack_report=report if must_run else Diagnostics())
    if report.problems:
        raise report.error()
    return Preview(recipe, version, engine, tuple(report.notes))


def recipe_suite(recipe: str, image_version: str | None = None) -> Suite:
    """Return the probes that a service with this recipe and no overrides would have."""
    return preview(recipe, image_version).engine.suite
