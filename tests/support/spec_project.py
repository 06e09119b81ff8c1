"""Writes and loads a user's fleet file and recipes in the working directory, for the tests of `gaudi_fleet.spec`."""

import json
from pathlib import Path

import pytest

from gaudi_fleet.errors import InputError
from gaudi_fleet.spec import load_fleet

REF = "registry.example.com/vllm-gaudi@sha256:" + "ab" * 32
GEMMA, LAGUNA, TINY = "google/gemma-4-31B-it", "poolside/Laguna-S-2.1", "acme/tiny"
HEAD = f"""\
name: prod
images: {{v0.20.0: {REF}, v0.26.0: {REF}, v0.30.0: {REF}, v0.31.0: {REF}}}
"""


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def fleet_text(recipe=GEMMA, *lines, image="v0.30.0", replicas=4, port=8001):
    """One service, `llm`, on line 4. The lines that are given begin on line 9."""
    keys = [f"recipe: {recipe}", f"image: {image}", f"replicas: {replicas}", f"port: {port}", *lines]
    return HEAD + "services:\n  llm:\n" + "".join(f"    {line}\n" for line in keys)


def load(content):
    return load_fleet(write("inventory/prod.yaml", content))


def service(*args, **kwargs):
    return load(fleet_text(*args, **kwargs)).services["llm"]


def problems(content):
    with pytest.raises(InputError) as caught:
        load(content)
    return [str(problem) for problem in caught.value.problems]


def refusal(*args, **kwargs):
    (only,) = problems(fleet_text(*args, **kwargs))
    return only


def tiny(*, model=TINY, tasks=(), fleet=None, path=f"recipes/{TINY}/recipe.yaml", **gaudi):
    """Writes a one-card recipe of the user's own, and returns its id."""
    recipe = {"meta": {"tasks": tasks}, "model": {"model_id": model}, "gaudi": {"cards": {"total": 1}, **gaudi}}
    write(path, json.dumps({**recipe, "fleet": fleet}, indent=1))
    return TINY


def their_pack(*fixes):
    """Writes a checkout whose pack has these fixes in every profile, and returns the service's line that names it."""
    listing = "\n".join(f"{name:38} v0.26.0, v0.30.0" for name in fixes)
    write("cookbook/fixes/apply_all.py", f"print({listing!r})")
    return "fixes: {pack: cookbook}"


@pytest.fixture(autouse=True)
def in_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
