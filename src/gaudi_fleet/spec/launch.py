"""Builds and checks a launch: the environment, setup, patches and `vllm serve` flags that an engine's container runs.

The input is a model's recipe with a service's overrides applied. The engine's probes (health checks) are chosen too.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from gaudi_fleet.agent.model.probes import Suite
from gaudi_fleet.spec import (
    caches,
    cookbook_paths,
    model_ports,
    override_checks,
    prepared_weights,
    rules,
    variables,
    warm_ups,
)
from gaudi_fleet.spec.attention_bias import note_large_bias
from gaudi_fleet.spec.environment import check_env, note_unused
from gaudi_fleet.spec.fix_selection import FixSelection, select
from gaudi_fleet.spec.hub_models import resolve_hub_models
from gaudi_fleet.spec.locations import Diagnostics, quoted
from gaudi_fleet.spec.model import Launch, PinnedReference, Word, expand
from gaudi_fleet.spec.option_checks import PARALLELISM, check_cards, check_options, json_object
from gaudi_fleet.spec.overrides import MergedRecipe
from gaudi_fleet.spec.packs import BOS_STEP, Pack
from gaudi_fleet.spec.probe_selection import choose_suite, pin_reference
from gaudi_fleet.spec.recipe_file import HUB_ID


@dataclass(frozen=True)
class Engine:
    """What an engine runs, and the probes that it must pass."""

    launch: Launch
    suite: Suite
    missing_fixes: tuple[str, ...]
    reference: PinnedReference | None = None


def resolve(merged: MergedRecipe, pack: Pack | None, report: Diagnostics, pack_report: Diagnostics) -> Engine:
    """Build and check the launch and its probes.

    A fix or a file that only another pack could supply is reported to `pack_report`, so that `recipe show` can ignore
    it.
    """
    gaudi, location = merged.recipe.file.gaudi, merged.at("fixes", "required_fixes")
    selection = select(pack, gaudi.required_fixes, merged.overrides.fixes, merged.version, location, report)
    if pack:
        model_ports.check_pack(merged, pack, selection, pack_report)
    merged = cookbook_paths.with_absolute_paths(merged, pack, report)
    broken_flags = _check(merged, selection, report)
    model, source = _model(merged, report)
    # The fix that adds a BOS token writes to the folder of --tokenizer, so `_bos_tokenizer` refuses a model id there.
    writes_tokenizer = BOS_STEP in selection.fixes or "--tokenizer" in broken_flags
    options = resolve_hub_models(merged, model, source, report, skip=("--tokenizer",) if writes_tokenizer else ())
    bos_tokenizer = _bos_tokenizer(merged, selection, report) if "--tokenizer" not in broken_flags else None
    files = cookbook_paths.files_of(merged, pack, selection, report, pack_report)
    launch = Launch(
        model=model,
        source=source,
        cards=gaudi.cards.total,
        env=merged.env,
        setup=gaudi.setup,
        args=tuple(word for option in options for word in option.words),
        served_names=_distinct(
            model, merged.recipe.file.model.model_id, *merged.recipe_names, *merged.overrides.served_names
        ),
        mounts=merged.overrides.mounts,
        profile=selection.profile,
        fixes=selection.fixes,
        driver_args=selection.driver_args,
        bos_tokenizer=bos_tokenizer,
        files=files.of_release,
        removed_env=merged.removed_env,
        versioned_fixes=_versioned_fixes(pack) if pack else (),
        adapters=_adapters(merged),
        port=gaudi.port,
        port_files=files.of_image,
        prepared=prepared_weights.folder_to_check(merged, source, report),
        graph_cache=caches.moved_graph_cache(merged, report),
        kept_caches=caches.kept_caches(merged, report),
        engine_urls=warm_ups.engine_urls(merged, report),
    )
    suite, reference = pin_reference(choose_suite(merged, launch, report), merged, report)
    return Engine(launch, suite, selection.missing, reference)


def _versioned_fixes(pack: Pack) -> tuple[str, ...]:
    profiles = {profile for fix in pack.fixes.values() for profile in fix.profiles}
    return tuple(fix.id for fix in pack.fixes.values() if fix.profiles and set(fix.profiles) != profiles)


def _distinct(*names: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def _adapters(merged: MergedRecipe) -> tuple[str, ...]:
    """Return the names in `--lora-modules`, whose values are NAME=PATH or JSON."""
    option = merged.options.get("--lora-modules")
    values = [value for value in option.values if value not in ("", "None")] if option else []
    return tuple(str((json_object(each) or {}).get("name", each.partition("=")[0])) for each in values)


def _check(merged: MergedRecipe, selection: FixSelection, report: Diagnostics) -> set[str]:
    """Check the rules, flags and environment, and return the flags that broke a rule of the recipe.

    The rule's message is the more useful one, so such a flag gets no second message from the general checks.
    """
    gaudi = merged.recipe.file.gaudi
    broken = rules.enforce(merged, selection, report)
    others = Diagnostics()
    check_options(merged.options, merged.table, merged.version, others, ported=bool(gaudi.port))
    already_reported = [option.location for option in merged.options if option.name in broken]
    report.problems |= {problem: at for problem, at in others.problems.items() if at not in already_reported}
    report.notes |= others.notes
    if broken.isdisjoint(PARALLELISM):
        check_cards(merged.options, gaudi.cards.total, merged.at("drop_args", "serve_args"), report)
    check_env(merged.env, merged.env_locations, report)
    _check_variables(merged, report)
    note_large_bias(merged, selection.fixes, report)
    override_checks.note_unverified(merged, report)
    override_checks.check_hybrid_cache(merged, selection, report)

    # An operator cannot act on what a shipped recipe sets, so a deploy does not mention it.
    own = merged.overrides.env if merged.service and merged.recipe.shipped else merged.env
    note_unused(merged.env, {name: merged.env_locations[name] for name in own}, report)
    if merged.table.version != merged.version:
        unchecked = f"there is no table of flags for {merged.version}, so their names are not checked"
        report.note(merged.at("image", "image"), unchecked)
    model_ports.note_port(merged, report)
    return broken


def _check_variables(merged: MergedRecipe, report: Diagnostics) -> None:
    """Refuse shell syntax in the recipe's arguments, and note the variables there that nothing sets."""
    gaudi, in_recipe = merged.recipe.file.gaudi, merged.recipe.location / "gaudi"
    texts = [(in_recipe / "serve_args" / index, text) for index, text in enumerate(gaudi.serve_args)]
    kept = [word for option in merged.options for word in option.words]
    texts = [(location, text) for location, text in texts if variables.split(text, gaudi.env) in kept]
    defined = {"COOKBOOK", "HOME", *merged.env, *re.findall(r"\w+", "\n".join(gaudi.setup))}
    for location, text in [*texts, (in_recipe / "serve_model", gaudi.serve_model or "")]:
        if variables.has_shell_syntax(text):
            report.refuse(location, "only $NAME and ${NAME} are expanded here", "work the value out in `setup`")
        for name in variables.variables(variables.split(text, gaudi.env)):
            if name not in defined:
                report.note(location, f"neither `env` nor `setup` sets ${name}, so the image must")


def _model(merged: MergedRecipe, report: Diagnostics) -> tuple[str, Word | None]:
    """Return the model's id, and the folder to load if the weights do not come from the hub."""
    model, gaudi = merged.recipe.file.model.model_id, merged.recipe.file.gaudi
    source = variables.split(gaudi.serve_model, gaudi.env) if gaudi.serve_model else (model,)
    expanded = expand(source, merged.env)
    if expanded.startswith(("/", "$")):
        return model, source
    if not re.fullmatch(HUB_ID, expanded):
        location = merged.recipe.location / "gaudi" / "serve_model"
        report.refuse(location, f"{quoted(expanded)} is neither a model's id nor a folder", "use an absolute path")
    return expanded, None


def _bos_tokenizer(merged: MergedRecipe, selection: FixSelection, report: Diagnostics) -> Word | None:
    """Return the folder to which the BOS fix writes its tokenizer, or None if that fix does not run."""
    if BOS_STEP not in selection.fixes:
        return None
    option = merged.options.get("--tokenizer")
    if not option or not option.values or not option.values[0].startswith(("/", "$")):
        report.refuse(
            option.location if option else merged.at("drop_args", "serve_args"),
            f"{BOS_STEP} writes a tokenizer to the folder given to --tokenizer",
            "give that flag an absolute path, or skip the fix",
        )
        return None
    if len(option.words) > 1:
        return option.words[1]
    first, *rest = option.words[0]
    return (first.partition("=")[2], *rest) if isinstance(first, str) else (option.values[0],)
