"""Checks the vLLM flags that name a Hugging Face model, such as --tokenizer, and points them at the local weights.

The engine runs offline and only the service's own model is downloaded, so the engine could not find another.
"""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Collection
from dataclasses import replace

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.model.mounts import is_below, target_of
from gaudi_fleet.spec.environment import is_true
from gaudi_fleet.spec.flag_values import json_of
from gaudi_fleet.spec.locations import Diagnostics
from gaudi_fleet.spec.model import Word
from gaudi_fleet.spec.option_checks import json_object
from gaudi_fleet.spec.options import Option, Options
from gaudi_fleet.spec.overrides import MergedRecipe
from gaudi_fleet.spec.recipe_file import HUB_ID

# Flags whose value is a model, each with its special values that are not models.
PLAIN = {"--tokenizer": (), "--hf-config-path": (), "--generation-config": ("auto", "vllm")}
DRAFT = ("--spec-model", "--speculative-config")
ADAPTERS = ("--lora-modules", "--default-mm-loras")
# Ways to speculate that load no draft model. vLLM also accepts some of them as the model's name.
DRAFTLESS = ("ngram", "[ngram]", "ngram_gpu", "suffix", "extract_hidden_states", "custom_class")
CLASS_PATH = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)+")  # names a custom proposer's class


def resolve_hub_models(
    merged: MergedRecipe, model: str, source: Word | None, report: Diagnostics, skip: Collection[str]
) -> Options:
    """Return the options, with the weights' folder wherever a flag names the service's own model by its id.

    Any other id is refused, since the engine would stop on it. A flag is left unchanged if it is in `skip`, or if the
    recipe or the service has given the engine a way to find the id.
    """
    options = list(merged.options)
    for index, option in enumerate(merged.options):
        models = [] if option.name in skip else _models_in(option, merged.options)
        for name in filter(re.compile(HUB_ID).fullmatch, models):
            names = f"{option.name} names {name}"
            if way := _other_source(name, merged):
                report.note(option.location, f"{names}, which gaudi-fleet does not fetch for that flag", way)
            elif name.lower() == model.lower() and option.name not in ADAPTERS:
                report.note(
                    option.location, f"{names}, the model itself, so the engine is given the folder of its weights"
                )
                options[index] = with_path(option, name, source or (paths.IN_MODEL,))
            else:
                report.refuse(
                    option.location,
                    f"{names}, which is not fetched from the hub, and the engine runs offline",
                    "download it to a folder on the hosts, add that to the service's `mounts`, and name its path here",
                )
    return Options(tuple(options))


def _models_in(option: Option, options: Options) -> list[str]:
    """Return the model names and paths in an option's value."""
    if not option.resolved or not option.values:
        return []
    held = json_of(option)
    fields = held if isinstance(held, dict) else {}
    found: list[object] = []
    if option.name in PLAIN:
        found = [value for value in option.values[:1] if value not in PLAIN[option.name]]
    elif option.name in DRAFT and _speculation_method(options) not in DRAFTLESS:
        name = str(option.values[0] if option.name == "--spec-model" else fields.get("model"))
        found = [] if name in DRAFTLESS or CLASS_PATH.fullmatch(name) else [name]
    elif option.name == "--lora-modules":  # each is NAME=PATH, or JSON
        found = [(json_object(each) or {"path": each.partition("=")[2]}).get("path") for each in option.values]
    elif option.name == "--default-mm-loras":
        found = list(fields.values())
    return [name for name in found if isinstance(name, str) and name != "None"]


def _speculation_method(options: Options) -> object:
    configs = [json_of(option) for option in options if option.name == "--speculative-config"]
    methods = [config["method"] for config in configs if isinstance(config, dict) and "method" in config]
    return methods[-1] if methods else options.value("--spec-method")


def is_offline(merged: MergedRecipe) -> bool:
    """Whether the container is sure not to ask the hub."""
    may_change = "HF_HUB_OFFLINE" in merged.removed_env or "HF_HUB_OFFLINE" in "\n".join(merged.recipe.file.gaudi.setup)
    return not may_change and is_true(merged.env.get("HF_HUB_OFFLINE", "1"))


def hub_cache(merged: MergedRecipe) -> str | None:
    """Return the container's folder in which huggingface_hub looks for models, or None if `setup` chooses it."""
    if re.search(r"\bHF_(HOME|HUB_CACHE)=", "\n".join(merged.recipe.file.gaudi.setup)):
        return None
    env = merged.env
    home = env.get("HF_HOME", f"{env.get('XDG_CACHE_HOME', env.get('HOME', '/root') + '/.cache')}/huggingface")
    return posixpath.normpath(env.get("HF_HUB_CACHE") or env.get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub")


def _other_source(name: str, merged: MergedRecipe) -> str | None:
    """Say how the engine could find this model though gaudi-fleet does not fetch it, or return None."""
    if not is_offline(merged):
        return "the engine will ask the hub for it at every start"
    setup, cache = "\n".join(merged.recipe.file.gaudi.setup), hub_cache(merged)
    if name in setup or cache is None or re.search(r"\bcd\s", setup):
        return "`setup` must provide it"
    as_relative_path = (f"/{name}/", f"/{name.partition('/')[0]}/")  # vLLM tries it as a folder first
    for target in map(target_of, merged.overrides.mounts):
        if is_below(cache, target) or is_below(target, cache) or f"{target}/".endswith(as_relative_path):
            return f"the mount at {target} must hold it"
    return None


def with_path(option: Option, name: str, path: Word) -> Option:
    """Replace a name in a flag's value with a path, and keep the rest of the flag as it was written."""
    value = option.values[0]
    if option.name == "--speculative-config" and not option.key:
        field = f'"model": "{name}"'
        before, _, after = json.dumps(json_of(option)).partition(field)
        before, after = f'{before}"model": "', f'"{after}'
    else:
        before, _, after = value.partition(name)
    if len(option.words) == 1:  # --flag=value
        before = f"{option.typed}{f'.{option.key}' if option.key else ''}={before}"
    return replace(option, words=(*option.words[:-1], tuple(part for part in (before, *path, after) if part)))
