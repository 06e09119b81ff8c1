"""Chooses a service's probes from its final flags and its probe settings."""

from __future__ import annotations

from gaudi_fleet.agent import probes
from gaudi_fleet.agent.model.probes import Subject, Suite
from gaudi_fleet.spec.flags import parse_size
from gaudi_fleet.spec.locations import Report
from gaudi_fleet.spec.model import Launch
from gaudi_fleet.spec.option_checks import json_object
from gaudi_fleet.spec.options import Options
from gaudi_fleet.spec.overrides import MergedRecipe


def choose_suite(merged: MergedRecipe, launch: Launch, report: Report) -> Suite:
    """Choose the probes, with the service's settings over the recipe's, and report every wrong setting."""
    subject = _subject(merged, launch)
    layers = [dict(merged.recipe.file.fleet.probes), dict(merged.overrides.probes)]
    locations = [merged.recipe.location / "fleet" / "probes", merged.at("probes", "probes")]
    for name, settings in merged.recipe.file.fleet.probes.items():
        if isinstance(settings, dict) and "command" in settings:
            what = "would run as root on the host, and a recipe runs only in the container"
            report.refuse(locations[0] / name / "command", what, "put this probe in the service's `probes`")
            del layers[0][name]
    # `choose` stops at the first error. Removing that probe and trying again finds them all.
    while True:
        try:
            return probes.choose(subject, *layers)
        except probes.SettingError as error:
            layer = _first_wrong_layer(subject, layers, error.probe)
            location = locations[layer] / error.probe
            report.refuse(location / error.setting if error.setting else location, str(error))
            del layers[layer][error.probe]


def _first_wrong_layer(subject: Subject, layers: list[dict[str, object]], probe: str) -> int:
    """Return whose setting for this probe is wrong: 0 for the recipe's, or 1 for the service's."""
    recipe, service = layers
    if probe not in recipe or probe not in service:
        return int(probe in service)
    try:
        probes.choose(subject, {probe: recipe[probe]})
    except probes.SettingError:
        return 0
    return 1


def _subject(merged: MergedRecipe, launch: Launch) -> Subject:
    """Describe the engine's capabilities, which decide the probes that apply."""
    options, tasks = merged.options, merged.recipe.file.meta.tasks
    embedding = "embedding" in tasks or options.value("--runner") == "pooling" or options.value("--convert") == "embed"
    return Subject(
        model=launch.model,
        context=options.count("--max-model-len"),
        embedding=embedding,
        tools=options.is_on("--enable-auto-tool-choice"),
        reasoning=bool(options.value("--reasoning-parser")),
        images=0 if embedding else _images(options, "multimodal" in tasks),
        bos=launch.bos_tokenizer is not None,
        prefix_caching=options.is_on("--enable-prefix-caching", default=True),
        max_seqs=options.count("--max-num-seqs"),
    )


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
