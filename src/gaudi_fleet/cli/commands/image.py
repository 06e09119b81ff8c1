"""`gaudi-fleet image`: resolves a container image's tag to a digest, or shows what the image contains."""

from __future__ import annotations

import base64
import re
import sys
from collections.abc import Iterator
from dataclasses import asdict

import click

from gaudi_fleet.agent.host import cards, images
from gaudi_fleet.agent.model.image import ImageVersions
from gaudi_fleet.cli.connect import json_option
from gaudi_fleet.cli.docker import DockerTarget, open_docker
from gaudi_fleet.cli.output import print_json
from gaudi_fleet.cli.recipe_options import from_option, pack_option
from gaudi_fleet.errors import InputError, Problem
from gaudi_fleet.plan.checks.image import faults, has_lazy_mode, version_of
from gaudi_fleet.spec.image_names import check_image_name
from gaudi_fleet.spec.model import Image, Verified
from gaudi_fleet.spec.preview import Sources, preview
from gaudi_fleet.spec.validation import InvalidValue

REFERENCE = r"[A-Za-z0-9][A-Za-z0-9._:/-]*(@sha256:[0-9a-f]{64})?"

host_option = click.option("--host", metavar="NAME", help="Use this host's Docker, not this machine's.")
inventory_option = click.option(
    "--inventory",
    type=click.Path(exists=True, dir_okay=False),
    help="For hosts, labels and `registry_login`. With --host, by default the only one in inventory/.",
)


def _reference(context: click.Context, parameter: click.Parameter, text: str) -> str:
    """Validate an argument that names an image."""
    if not re.fullmatch(REFERENCE, text) or "://" in text:
        raise InputError(Problem("", f"{text!r} is not the name of an image", "write REGISTRY/NAME:TAG"))
    if re.search("[/:]", text):  # A bare word may be a label of the fleet file, which need not be a valid image name.
        try:
            check_image_name(text.partition("@")[0])
        except InvalidValue as wrong:
            raise InputError(Problem("", *wrong.args)) from None
    return text


@click.group("image")
def command() -> None:
    """Pin and inspect images, through this machine's Docker or a host's."""


@command.command()
@click.argument("ref", metavar="NAME:TAG", callback=_reference)
@host_option
@inventory_option
@json_option
def pin(ref: str, host: str | None, inventory: str | None, as_json: bool) -> None:
    """Print the reference, with the digest that the tag has in its registry now. Nothing is pulled."""
    with open_docker(host, inventory) as docker:
        pinned = docker.pin(ref)
    if as_json:
        print_json({"ref": pinned})
    else:
        click.echo(pinned)


@command.command()
@click.argument("name", metavar="IMAGE", callback=_reference)
@click.option("--recipe", "recipes", multiple=True, metavar="RECIPE", help="Check that the image can run this.")
@from_option
@pack_option
@host_option
@inventory_option
@json_option
def inspect(
    name: str,
    recipes: tuple[str, ...],
    folders: tuple[str, ...],
    pack: str,
    host: str | None,
    inventory: str | None,
    as_json: bool,
) -> None:
    """Show what an image holds, pulling it if need be. IMAGE is a reference, or a label of the fleet file."""
    sources = Sources.of(pack, folders)
    for recipe in recipes:
        preview(recipe, sources=sources)  # Report a mistake in a recipe before the long pull.
    with open_docker(host, inventory) as docker:
        declared = docker.fleet.images.get(name) if docker.fleet else None
        contents = _read(docker, declared.ref if declared else name)
        image = declared or Image(name, contents.ref, version_of(contents) or "")
        driver = docker.call(cards.loaded_driver) if host else ""
        general = [fault.at(name) for fault in faults(image, Verified(), {}, contents, driver)]
        verdicts = {
            recipe: list(_recipe_problems(docker, image, contents, driver, recipe, sources)) for recipe in recipes
        }
    problems = [problem for found in verdicts.values() for problem in found] if recipes else general
    facts = {**asdict(contents), "version": version_of(contents), "lazy_mode": has_lazy_mode(contents)}
    del facts["pulled"]
    if as_json:
        runs = {recipe: not found for recipe, found in verdicts.items()}
        print_json({**facts, "driver": driver or None, "recipes": runs, "problems": problems})
    else:
        for key, value in {**facts, "ports": ", ".join(contents.ports or ()) or None}.items():
            click.echo(f"{key:12} {({True: 'yes', False: 'no', None: '-'}).get(value, value)}")
        for recipe, found in verdicts.items():
            click.echo(f"{recipe} {'cannot' if found else 'can'} run on it")
        for problem in problems:
            click.secho(str(problem), fg="red")
    sys.exit(1 if problems else 0)


def _read(docker: DockerTarget, ref: str) -> ImageVersions:
    """Read an image's versions, pulling it if Docker lacks it.

    A tag that Docker already has is not looked up in the registry, so that a build can be inspected before it is
    pushed.
    """
    if not docker.call(images.is_here, ref):
        if not re.search("[/:]", ref):  # Docker would take it for one of Docker Hub's own images
            what = "is neither a label of a fleet file nor an image that Docker has"
            raise InputError(Problem(ref, what, "give --inventory for a label, or write REGISTRY/NAME:TAG"))
        ref = docker.pin(ref)
        if not docker.call(images.is_here, ref):
            click.echo(f"pulling {ref}", err=True)
    recorded = docker.link is not None and "@" in ref  # The record lets `prune` remove the image later.
    return docker.call(images.read_and_record if recorded else images.read, ref, docker.login, docker.pull_timeout)


def _recipe_problems(
    docker: DockerTarget, image: Image, contents: ImageVersions, driver: str, recipe: str, sources: Sources
) -> Iterator[Problem]:
    """Yield the reasons why a recipe cannot run on the image."""
    try:
        found = preview(recipe, image.version or None, must_run=True, sources=sources)
    except InputError as error:
        yield from error.problems
        return
    launch = found.engine.launch
    for fault in faults(image, found.recipe.verified, launch.env, contents, driver, launch):
        yield Problem(recipe, f"the image {fault.what}", fault.next_step)
    if launch.driver_args and contents.vllm_gaudi:
        cookbook = {path: base64.b64encode(content).decode() for path, content in launch.files.items()}
        if why := docker.call(images.try_fixes, contents.ref, cookbook, launch.driver_args):
            yield Problem(recipe, f"its fixes do not fit the image: {why}")
