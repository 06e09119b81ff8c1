"""`gaudi-fleet recipe`: lists, checks and shows recipes, the YAML files that say how vLLM serves each model."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from gaudi_fleet.cli.recipe_options import from_option, pack_option
from gaudi_fleet.errors import InputError, Problem
from gaudi_fleet.spec import recipes, variables
from gaudi_fleet.spec.locations import Diagnostics, display_path
from gaudi_fleet.spec.model import Word, expand
from gaudi_fleet.spec.packs import BOS_STEP
from gaudi_fleet.spec.preview import Preview, Sources, preview


def _complete(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return [name for name in recipes.catalogue([Path.cwd()]) if name.startswith(typed)]


recipe_argument = click.argument("recipe", shell_complete=_complete)
version_option = click.option(
    "--image-version", metavar="V", help="By default, the version that the recipe was verified on."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.group("recipe")
def command() -> None:
    """List, check and show recipes. RECIPE is an id under recipes/ (yours, then ours) or a path."""


@command.command("list")
@from_option
@pack_option
@json_option
def list_recipes(folders: tuple[str, ...], pack: str, as_json: bool) -> None:
    """List recipes, and whether each can be deployed: those in --from, or else those in ./recipes and ours."""
    sources = Sources.of(pack, folders)
    rows = [_row(name, path, sources) for name, path in sorted(sources.listed().items())]
    click.echo(json.dumps({"recipes": rows}, indent=2) if as_json else "\n".join(_table(rows)))


@command.command()
@recipe_argument
@version_option
@from_option
@pack_option
@json_option
def check(recipe: str, image_version: str | None, folders: tuple[str, ...], pack: str, as_json: bool) -> None:
    """Check a recipe's flags, rules, probes and fixes, with no network."""
    found = preview(recipe, image_version, must_run=True, sources=Sources.of(pack, folders))
    if as_json:
        click.echo(json.dumps({"image_version": found.version, "problems": [], "notes": found.notes}, indent=2))
        return
    for note in found.notes:
        click.echo(f"note  {note}")
    click.echo(f"{recipe}: no problems on {found.version}")


@command.command()
@recipe_argument
@version_option
@from_option
@pack_option
@json_option
def show(recipe: str, image_version: str | None, folders: tuple[str, ...], pack: str, as_json: bool) -> None:
    """Print the launch: environment, setup, fixes and flags."""
    found = preview(recipe, image_version, sources=Sources.of(pack, folders))
    click.echo(json.dumps(_as_json(found), indent=2) if as_json else "\n".join(_script(found)))


def _row(name: str, path: Path, sources: Sources) -> dict[str, Any]:
    report = Diagnostics()
    recipe = recipes.read(path, report)
    launch, problems = None, []
    try:
        launch = preview(name, sources=sources).engine.launch
        preview(name, must_run=True, sources=sources)
    except InputError as error:
        problems = [asdict(problem) for problem in error.problems]
    return {
        "id": name,
        "path": display_path(path),
        "shipped": path.is_relative_to(recipes.SHIPPED) or bool(recipe and recipe.shipped),
        "readable": not report.problems,
        "cards": recipe.file.gaudi.cards.total if recipe else None,
        "verified_on": recipe.verified.version if recipe else None,
        "port": recipe.file.gaudi.port if recipe else None,
        "prepared_weights": launch.prepared if launch else None,
        "deployable": not problems,
        "problems": problems,
    }


def _table(rows: list[dict[str, Any]]) -> Iterator[str]:
    """Yield a line for each recipe, and below one that cannot be deployed, a line for each reason."""
    images = [" + port ".join(filter(None, (row["verified_on"] or "any", row["port"]))) for row in rows]
    width, image_width = max(len(row["id"]) for row in rows), max(map(len, ("IMAGE", *images)))
    yield f"{'RECIPE':{width}}  CARDS  {'IMAGE':{image_width}}  DEPLOYABLE"
    for row, image in zip(rows, images, strict=True):
        start = f"{row['id']:{width}}  {row['cards'] or '-':<5}  {image if row['cards'] else '-':{image_width}}"
        yield f"{start}  {_verdict(row)}{' (comes with gaudi-fleet)' if row['shipped'] else ''}"
        yield from (f"    {Problem('', each['what'], each['next_step'])}" for each in row["problems"])


def _verdict(row: dict[str, Any]) -> str:
    if not row["deployable"]:
        return "no" if row["readable"] else f"no, it has errors: gaudi-fleet recipe check {row['id']}"
    needs = {"an image of its port": row["port"], "weights that you prepare": row["prepared_weights"]}
    wanted = " and ".join(need for need, applies in needs.items() if applies)
    return f"yes, with {wanted}" if wanted else "yes"


def _as_json(found: Preview) -> dict[str, Any]:
    launch = found.engine.launch
    return {
        "model": launch.model,
        "source": expand(launch.source, launch.env) if launch.source else None,
        "served_names": launch.served_names,
        "cards": launch.cards,
        "image_version": found.version,
        "port": launch.port,
        "prepared_weights": launch.prepared,
        "env": launch.env,
        "setup": launch.setup,
        "args": [expand(word, launch.env) for word in found.args],
        "profile": launch.profile,
        "fixes": launch.fixes,
        "missing_fixes": found.engine.missing_fixes,
        "probes": {choice.name: choice.mode.value for choice in found.engine.suite.choices},
    }


def _script(found: Preview) -> Iterator[str]:
    """Yield the launch as a shell script for people to read. A deploy adds the port, cards and weights' folder."""
    launch = found.engine.launch

    def written(word: Word) -> str:
        unknown = set(variables.variables(word)) - {"COOKBOOK", *launch.env}
        if not unknown:
            return shlex.quote(expand(word, launch.env))
        return "".join(shlex.quote(part) if isinstance(part, str) else f'"${{{part.name}}}"' for part in word)

    model = written(launch.source or (launch.model,))
    yield f"# {launch.model}: {launch.cards} of a host's cards, vllm-gaudi {found.version}"
    yield f"# probes: {', '.join(f'{each.name} ({each.mode.value})' for each in found.engine.suite.choices)}"
    if launch.port:
        yield f"# needs an image with the cookbook's port {launch.port!r}"
    if launch.prepared:
        yield f"# needs weights that you prepare, at {launch.prepared!r}"
    if found.engine.missing_fixes:
        yield f"# needs fixes that the pack lacks: {', '.join(found.engine.missing_fixes)}"
    yield from (f"export {name}={shlex.quote(value)}" for name, value in launch.env.items())
    yield from launch.setup
    if launch.driver_args:
        yield _continued(
            'python3 "$COOKBOOK/fixes/apply_all.py"', re.findall(r"--\S+ \S+|\S+", " ".join(launch.driver_args))
        )
    if launch.bos_tokenizer:
        yield f'python3 "$COOKBOOK/fixes/{BOS_STEP}/apply.py" {model} {written(launch.bos_tokenizer)}'
    lines = (
        [f"--served-model-name {shlex.join(launch.served_names)}"] if launch.source or launch.served_names[1:] else []
    )
    for text in map(written, launch.args):
        if text.startswith("-") or not lines:
            lines.append(text)
        else:
            lines[-1] += f" {text}"
    yield _continued(f"vllm serve {model}", lines)


def _continued(first: str, rest: list[str]) -> str:
    return " \\\n  ".join([first, *rest])
