"""Chooses a service's probes (health checks with known answers) from its final vLLM flags and its probe settings."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from gaudi_fleet.agent import probes
from gaudi_fleet.agent.model.probes import EngineFeatures, Suite
from gaudi_fleet.spec import recipes, reference_file
from gaudi_fleet.spec.flags import parse_size
from gaudi_fleet.spec.locations import Diagnostics
from gaudi_fleet.spec.model import Launch, PinnedReference
from gaudi_fleet.spec.option_checks import json_object
from gaudi_fleet.spec.options import Options
from gaudi_fleet.spec.overrides import MergedRecipe
from gaudi_fleet.spec.validation import InvalidValue

NO_PROMPT_LOGPROBS = "--kv-sharing-fast-prefill"  # With this flag, vLLM refuses prompt_logprobs.
# A fleet file may use these built-in names for an operator's own probe, which is then renamed to own-NAME.
LATER_PROBES = ("drift", "cache", "padding", "scoring", "image-embedding")
# No flag shows that a model is a hybrid, but its recipe requires these fixes.
HYBRID_FIXES = {"gdn-prefix-cache", "hybrid-decode-pad"}
STEP_TIMEOUT = "VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS"


def choose_suite(merged: MergedRecipe, launch: Launch, report: Diagnostics) -> Suite:
    """Choose the probes, with the service's settings over the recipe's, and report every wrong setting."""
    subject = _subject(merged, launch)
    layers = [dict(merged.recipe.file.fleet.probes), dict(merged.overrides.probes)]
    locations = [merged.recipe.location / "fleet" / "probes", merged.at("probes", "probes")]
    for name, settings in merged.recipe.file.fleet.probes.items():
        if isinstance(settings, dict) and "command" in settings:
            what = "would run as root on the host, and a recipe runs only in the container"
            report.refuse(locations[0] / name / "command", what, "put this probe in the service's `probes`")
            del layers[0][name]
    for entries, name in itertools.product(layers, LATER_PROBES):
        if isinstance(entry := entries.get(name), dict) and entry.keys() & {"question", "command"}:
            entries[f"own-{name}"] = entries.pop(name)
    # The drift probe needs prompt_logprobs. Where that may kill the engine or is refused, it runs only if it is named.
    scores_prompts = "prompt-logprobs" in launch.fixes and not merged.options.is_on(NO_PROMPT_LOGPROBS)
    defaults = {} if scores_prompts or any("drift" in entries for entries in layers) else {"drift": "off"}
    # `choose` stops at the first error. Removing that probe and trying again finds them all.
    while True:
        try:
            return probes.choose(subject, defaults, *layers)
        except probes.SettingError as error:
            layer = _first_wrong_layer(subject, layers, error.probe)
            location = locations[layer] / error.probe
            report.refuse(location / error.setting if error.setting else location, str(error))
            del layers[layer][error.probe]


def pin_reference(suite: Suite, merged: MergedRecipe, report: Diagnostics) -> tuple[Suite, PinnedReference | None]:
    """Check the drift probe's entry, and move the file that it names out of the suite, since hosts cannot read it."""
    drift = suite.running("drift")
    own = merged.overrides.probes.get("drift")
    in_recipe = merged.recipe.location / "fleet" / "probes" / "drift"
    in_service = merged.at("probes", "probes") / "drift"
    if drift and merged.options.is_on(NO_PROMPT_LOGPROBS):
        what = f"needs prompt_logprobs, which vLLM refuses with {NO_PROMPT_LOGPROBS}"
        report.refuse(in_recipe if own is None else in_service, what, "set it to `off`, or drop that flag")
    pinned = None
    if drift and "reference" in drift.settings:
        location = (in_service if isinstance(own, dict) and "reference" in own else in_recipe) / "reference"
        path = recipes.locate(drift.settings["reference"], [location.file.parent, location.file.parent.parent])
        try:
            pinned = PinnedReference(path, reference_file.digest(reference_file.read(path, suite.subject.model)))
        except InvalidValue as wrong:
            report.refuse(location, *wrong.args)
    choices = (
        replace(choice, settings={key: value for key, value in choice.settings.items() if key != "reference"})
        for choice in suite.choices
    )
    return replace(suite, choices=tuple(choices)), pinned


def _first_wrong_layer(subject: EngineFeatures, layers: list[dict[str, object]], probe: str) -> int:
    """Return whose setting for this probe is wrong: 0 for the recipe's, or 1 for the service's."""
    recipe, service = layers
    if probe not in recipe or probe not in service:
        return int(probe in service)
    try:
        probes.choose(subject, {probe: recipe[probe]})
    except probes.SettingError:
        return 0
    return 1


def _subject(merged: MergedRecipe, launch: Launch) -> EngineFeatures:
    """Describe the engine's capabilities, which decide the probes that apply."""
    options, tasks = merged.options, merged.recipe.file.meta.tasks
    scoring = _scores(options, tasks)
    pools = "embedding" in tasks or options.value("--runner") == "pooling" or options.value("--convert") == "embed"
    step_timeout = launch.env.get(STEP_TIMEOUT, "")
    return EngineFeatures(
        model=launch.model,
        context=options.count("--max-model-len"),
        embedding=pools and not scoring,
        tools=options.is_on("--enable-auto-tool-choice"),
        reasoning=bool(options.value("--reasoning-parser")),
        images=_images(options, "multimodal" in tasks),
        bos=launch.bos_tokenizer is not None,
        prefix_caching=options.is_on("--enable-prefix-caching", default=True),
        max_seqs=options.count("--max-num-seqs"),
        chunk=options.count("--max-num-batched-tokens"),
        scoring=scoring,
        hybrid=not HYBRID_FIXES.isdisjoint(merged.recipe.file.gaudi.required_fixes or ()),
        unsupported=tuple(_unsupported(options)),
        step_seconds=int(step_timeout) if step_timeout.isdecimal() else 0,
        max_output=merged.overrides.max_output_tokens,
    )


def _scores(options: Options, tasks: tuple[str, ...]) -> bool:
    """Whether the model is a reranker. One that embeds can score too, and is probed as an embedder."""
    if (convert := options.value("--convert")) in ("embed", "classify"):
        return convert == "classify"
    overrides = (value for option in options if option.name == "--hf-overrides" for value in option.values)
    if any("ForSequenceClassification" in value for value in overrides):
        return True
    return "embedding" not in tasks and any(task.startswith(("rerank", "scor")) for task in tasks)


def _unsupported(options: Options) -> Iterator[str]:
    """Name the parameters of a request that vLLM refuses or ignores with these flags, however healthy it is."""
    if options.is_on(NO_PROMPT_LOGPROBS):
        yield "prompt_logprobs"
    if any(map(options.get, ("--speculative-config", "--spec-method", "--spec-model"))):
        yield from ("logit_bias", "seed")
    if options.value("--reasoning-parser") == "muse_glimmer":
        yield "response_format"  # A grammar applies once reasoning has ended, which for this parser takes a tool call.


def _images(options: Options, multimodal: bool) -> int:
    """Return how many images a prompt may hold."""
    if options.is_on("--language-model-only"):
        return 0
    given = [option for option in options if option.name == "--limit-mm-per-prompt" and option.values]
    limit: object = None
    if any(option.key for option in given):  # vLLM then ignores the JSON form
        limit = next((each.values[0] for each in reversed(given) if each.key in ("image", "image.count")), None)
    elif given:
        limit = (json_object(given[-1].values[0]) or {}).get("image")
    count = parse_size(str(limit.get("count") if isinstance(limit, dict) else limit))
    # With no limit given, the model's own applies, and that may be one.
    return int(multimodal if count is None else count)
