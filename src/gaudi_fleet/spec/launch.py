"""From a draft to what the container runs, with every check on the way."""

from __future__ import annotations

import re
from dataclasses import dataclass

from gaudi_fleet.agent.model.probes import Suite
from gaudi_fleet.spec import release_files, rules, variables
from gaudi_fleet.spec.attention_bias import note_large_bias
from gaudi_fleet.spec.environment import check_env, note_idle
from gaudi_fleet.spec.fix_selection import Selection, select
from gaudi_fleet.spec.hub_models import with_own_folder
from gaudi_fleet.spec.locations import Report, quoted
from gaudi_fleet.spec.model import COOKBOOK, Launch, Word, spell
from gaudi_fleet.spec.option_checks import PARALLELISM, check_cards, check_options
from gaudi_fleet.spec.overrides import MergedRecipe
from gaudi_fleet.spec.packs import BOS_STEP, Pack
from gaudi_fleet.spec.probe_selection import choose_suite
from gaudi_fleet.spec.recipe_file import HUB_ID
from gaudi_fleet.spec.validation import Wrong


@dataclass(frozen=True)
class Engine:
    launch: Launch
    suite: Suite
    missing_fixes: tuple[str, ...]


def resolve(draft: MergedRecipe, pack: Pack | None, report: Report, lacking: Report) -> Engine:
    """What only another pack could supply goes to `lacking`, which `recipe show` can overlook."""
    gaudi, place = draft.recipe.file.gaudi, draft.at("fixes", "required_fixes")
    selection = select(pack, gaudi.required_fixes, draft.overrides.fixes, draft.version, place, report)
    if pack and selection.missing:
        lacking.refuse(
            place,
            f"the recipe needs {', '.join(selection.missing)}, which {pack.name} lacks",
            "give the service `fixes: {pack: PATH}`, with the path of a cookbook checkout that has them",
        )
    broken_flags = _check(draft, selection, report)
    model, source = _model(draft, report)
    # The BOS step writes to the folder of --tokenizer, so an id there has a refusal of its own.
    writes_tokenizer = BOS_STEP in selection.fixes or "--tokenizer" in broken_flags
    options = with_own_folder(draft, model, source, report, leave=("--tokenizer",) if writes_tokenizer else ())
    launch = Launch(
        model=model,
        source=source,
        cards=gaudi.cards.total,
        env=draft.env,
        setup=gaudi.setup,
        args=tuple(word for option in options for word in option.words),
        served_names=_distinct(
            model, draft.recipe.file.model.model_id, *draft.recipe_names, *draft.overrides.served_names
        ),
        mounts=draft.overrides.mounts,
        profile=selection.profile,
        fixes=selection.fixes,
        driver_args=selection.driver_args,
        bos_tokenizer=_bos_tokenizer(draft, selection, report) if "--tokenizer" not in broken_flags else None,
        files=_files(draft, pack, selection, report, lacking),
        removed_env=draft.removed_env,
    )
    return Engine(launch, choose_suite(draft, launch, report), selection.missing)


def _distinct(*names: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def _check(draft: MergedRecipe, selection: Selection, report: Report) -> set[str]:
    """A flag that broke a rule of the recipe has had the better message, and gets no second one."""
    gaudi = draft.recipe.file.gaudi
    broken = rules.enforce(draft, selection, report)
    others = Report()
    check_options(draft.options, draft.table, draft.version, others)
    spoken_for = [option.place for option in draft.options if option.name in broken]
    report.problems |= {problem: at for problem, at in others.problems.items() if at not in spoken_for}
    report.notes |= others.notes
    if broken.isdisjoint(PARALLELISM):
        check_cards(draft.options, gaudi.cards.total, draft.at("drop_args", "serve_args"), report)
    check_env(draft.env, draft.env_places, report)
    _check_variables(draft, report)
    note_large_bias(draft, selection.fixes, report)

    # An operator cannot act on what a shipped recipe sets, so a deploy does not say it.
    own = draft.overrides.env if draft.service and draft.recipe.shipped else draft.env
    note_idle(draft.env, {name: draft.env_places[name] for name in own}, report)
    if draft.table.version != draft.version:
        unchecked = f"there is no table of flags for {draft.version}, so their names are not checked"
        report.note(draft.at("image", "image"), unchecked)
    if gaudi.port:
        ported = f"this model needs an image built from the cookbook's ports/{gaudi.port}, not a stock one"
        report.note(draft.at("image", "port"), ported)
    return broken


def _check_variables(draft: MergedRecipe, report: Report) -> None:
    gaudi, in_recipe = draft.recipe.file.gaudi, draft.recipe.place / "gaudi"
    texts = [(in_recipe / "serve_args" / index, text) for index, text in enumerate(gaudi.serve_args)]
    kept = [word for option in draft.options for word in option.words]
    texts = [(place, text) for place, text in texts if variables.split(text, gaudi.env) in kept]
    defined = {"COOKBOOK", "HOME", *draft.env, *re.findall(r"\w+", "\n".join(gaudi.setup))}
    for place, text in [*texts, (in_recipe / "serve_model", gaudi.serve_model or "")]:
        if variables.has_shell_syntax(text):
            report.refuse(place, "only $NAME and ${NAME} are expanded here", "work the value out in `setup`")
        for name in variables.variables(variables.split(text, gaudi.env)):
            if name not in defined:
                report.note(place, f"neither `env` nor `setup` sets ${name}, so the image must")


def _model(draft: MergedRecipe, report: Report) -> tuple[str, Word | None]:
    """The id, and the folder to load if the weights are not the hub's."""
    model, gaudi = draft.recipe.file.model.model_id, draft.recipe.file.gaudi
    source = variables.split(gaudi.serve_model, gaudi.env) if gaudi.serve_model else (model,)
    spelt = spell(source, draft.env)
    if spelt.startswith(("/", "$")):
        return model, source
    if not re.fullmatch(HUB_ID, spelt):
        place = draft.recipe.place / "gaudi" / "serve_model"
        report.refuse(place, f"{quoted(spelt)} is neither a model's id nor a folder", "use an absolute path")
    return spelt, None


def _bos_tokenizer(draft: MergedRecipe, selection: Selection, report: Report) -> Word | None:
    if BOS_STEP not in selection.fixes:
        return None
    option = draft.options.get("--tokenizer")
    if not option or not option.values or not option.values[0].startswith(("/", "$")):
        report.refuse(
            option.place if option else draft.at("drop_args", "serve_args"),
            f"{BOS_STEP} writes a tokenizer to the folder given to --tokenizer",
            "give that flag an absolute path, or skip the fix",
        )
        return None
    if len(option.words) > 1:
        return option.words[1]
    first, *rest = option.words[0]
    return (first.partition("=")[2], *rest) if isinstance(first, str) else (option.values[0],)


def _files(
    draft: MergedRecipe, pack: Pack | None, selection: Selection, report: Report, lacking: Report
) -> dict[str, bytes]:
    gaudi, in_recipe = draft.recipe.file.gaudi, draft.recipe.place / "gaudi"
    arguments = [(option.place, value) for option in draft.options for value in option.values]
    others = [(draft.env_places[name], value) for name, value in draft.env.items()]
    others += [(in_recipe / "setup" / index, line) for index, line in enumerate(gaudi.setup)]
    others += [(in_recipe / "serve_model", gaudi.serve_model or "")]
    referred = {path for _, text in arguments + others for path in release_files.references(text)}
    try:
        files = release_files.gather(draft.recipe, pack, selection.fixes, referred)
    except Wrong as wrong:
        report.refuse(draft.service or draft.recipe.place, *wrong.args)
        return {}

    targets = tuple(mount.split(":")[1] for mount in draft.overrides.mounts)
    absent = {
        path
        for path in referred
        if not release_files.holds(files, path) and not f"{COOKBOOK}/{path}".startswith(targets)
    }
    # A missing argument stops the engine. The rest may name what `setup` makes, or may never be read.
    for tell, texts in ((lacking.refuse, arguments), (report.note, others)):
        for place, text in texts:
            for path in sorted(absent.intersection(release_files.references(text))):
                tell(
                    place,
                    f"$COOKBOOK/{path} is neither beside the recipe nor in the pack",
                    "add it, or name a checkout that has it in `fixes.pack`",
                )
    return files
