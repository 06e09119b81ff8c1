"""Checks a service's overrides of its model's recipe (the file that says how vLLM serves the model) for known risks.

The Gaudi Cookbook's recipes have no `fleet.rules` to guard against risky overrides. For such a recipe, an older image
or a larger token limit than it was verified with gets a warning. For any recipe, prefix caching on a hybrid model
without its patch is refused.
"""

from __future__ import annotations

from gaudi_fleet.spec import options, variables, versions
from gaudi_fleet.spec.fix_selection import FixSelection
from gaudi_fleet.spec.locations import Diagnostics
from gaudi_fleet.spec.overrides import MergedRecipe

# Recipes keep these flags below what their model allows, because more has given garbage or killed the engine.
CEILINGS = ("--max-num-batched-tokens", "--max-model-len")
HYBRID_CACHE_FIX = "gdn-prefix-cache"
OWN_HYBRID_CACHE_FROM = "v0.30.0"  # With VLLM_COMPACT_GDN=0, the plugin then keeps recurrent state with its blocks.


def note_unverified(merged: MergedRecipe, report: Diagnostics) -> None:
    """Warn of an image that is older than the recipe's, and of a token limit that is larger than the recipe's."""
    recipe, verified = merged.recipe, merged.recipe.verified.version
    if recipe.file.fleet.rules:
        return
    if verified and versions.order(merged.version) < versions.order(verified):
        what = f"the recipe was verified on {verified}, and {merged.version} may not be able to load the model"
        report.note(merged.at("image", "image"), what, f"use {verified} or later")
    written = [variables.split(text, recipe.file.gaudi.env) for text in recipe.file.gaudi.serve_args]
    own = options.parse(written, merged.env, merged.table, recipe.location / "gaudi" / "serve_args")
    for flag in CEILINGS:
        limit, given = own.count(flag), merged.options.get(flag)
        if limit and given and (merged.options.count(flag) or 0) > limit:
            what = f"{flag} {given.values[0]} is over the recipe's {limit}, and long prompts may then get wrong answers"
            report.note(given.location, what, "keep the `needle` probe at the full context")


def check_hybrid_cache(merged: MergedRecipe, selection: FixSelection, report: Diagnostics) -> None:
    """Refuse prefix caching on a hybrid model whose recipe's fix for it is left out."""
    required = merged.recipe.file.gaudi.required_fixes or ()
    if HYBRID_CACHE_FIX not in required or HYBRID_CACHE_FIX in (*selection.fixes, *selection.missing):
        return
    has_its_own = versions.order(merged.version) >= versions.order(OWN_HYBRID_CACHE_FROM)
    uses_its_own = has_its_own and merged.env.get("VLLM_COMPACT_GDN") == "0"
    if merged.options.is_on("--enable-prefix-caching", default=True) and not uses_its_own:
        report.refuse(
            merged.at("fixes", "required_fixes"),
            f"prefix caching without {HYBRID_CACHE_FIX} gives wrong answers on this model, with no error",
            "keep that fix, or add --no-enable-prefix-caching to `args`",
        )
