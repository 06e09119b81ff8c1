"""The probes for a service, chosen from its final flags."""

from __future__ import annotations

from gaudi_fleet.agent import probes
from gaudi_fleet.agent.model.probes import Subject, Suite
from gaudi_fleet.spec.flags import size
from gaudi_fleet.spec.locations import Report
from gaudi_fleet.spec.model import Launch
from gaudi_fleet.spec.option_checks import json_object
from gaudi_fleet.spec.options import Options
from gaudi_fleet.spec.overrides import MergedRecipe


def choose_suite(draft: MergedRecipe, launch: Launch, report: Report) -> Suite:
    subject = _subject(draft, launch)
    layers = [dict(draft.recipe.file.fleet.probes), dict(draft.overrides.probes)]
    places = [draft.recipe.place / "fleet" / "probes", draft.at("probes", "probes")]
    for name, settings in draft.recipe.file.fleet.probes.items():
        if isinstance(settings, dict) and "command" in settings:
            what = "would run as root on the host, and a recipe runs only in the container"
            report.refuse(places[0] / name / "command", what, "put this probe in the service's `probes`")
            del layers[0][name]
    # `choose` stops at its first complaint: take that probe out and ask again, to hear them all.
    while True:
        try:
            return probes.choose(subject, *layers)
        except probes.SettingError as error:
            culprit = _first_wrong_layer(subject, layers, error.probe)
            place = places[culprit] / error.probe
            report.refuse(place / error.setting if error.setting else place, str(error))
            del layers[culprit][error.probe]


def _first_wrong_layer(subject: Subject, layers: list[dict[str, object]], probe: str) -> int:
    recipe, service = layers
    if probe not in recipe or probe not in service:
        return int(probe in service)
    try:
        probes.choose(subject, {probe: recipe[probe]})
    except probes.SettingError:
        return 0
    return 1


def _subject(draft: MergedRecipe, launch: Launch) -> Subject:
    options, tasks = draft.options, draft.recipe.file.meta.tasks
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
    if options.is_on("--language-model-only"):
        return 0
    given = [option for option in options if option.name == "--limit-mm-per-prompt" and option.values]
    limit: object = None
    if any(option.key for option in given):  # vLLM then ignores the JSON form
        limit = next((each.values[0] for each in reversed(given) if each.key in ("image", "image.count")), None)
    elif given:
        limit = (json_object(given[-1].values[0]) or {}).get("image")
    count = size(str(limit.get("count") if isinstance(limit, dict) else limit))
    # With no limit given, the model's own applies, and that may be one.
    return int(multimodal if count is None else count)
