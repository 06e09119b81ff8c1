"""Checks a recipe that names a port: the Gaudi Cookbook's code for one model, which the operator builds into an image.

It notes that a stock image will not do, and refuses a set of vLLM patches that the port cannot run with, or that lacks
one which the recipe requires. TCP ports are not handled here.
"""

from __future__ import annotations

from gaudi_fleet.spec.fix_selection import FixSelection
from gaudi_fleet.spec.locations import Diagnostics, display_path
from gaudi_fleet.spec.overrides import MergedRecipe
from gaudi_fleet.spec.packs import Pack

# The cookbook's ports that cannot run with our fixes, each with the reason. A recipe does not say this, so any other
# such port is found only when its fixes are tried at staging.
BUILT_IN = "has the cookbook's own fixes built in"
TIED_TO_THEIR_PACK = {
    **dict.fromkeys(("beam-1-0", "glm-5-mxfp4", "mimo-v2-6-flash", "muse-spark-open", "ripple-65b"), BUILT_IN),
    "deepseek-v4-1-flash": "starts only with the cookbook's own fixes",
}


def note_port(merged: MergedRecipe, report: Diagnostics) -> None:
    if port := merged.recipe.file.gaudi.port:
        what = f"this model needs an image built from the cookbook's ports/{port}, not a stock one"
        report.note(merged.at("image", "port"), what, "a deploy checks that before it stops anything")


def check_pack(merged: MergedRecipe, pack: Pack, selection: FixSelection, report: Diagnostics) -> None:
    """Refuse a pack that the recipe's port cannot run with, or that lacks some of the recipe's fixes."""
    port, checkout = merged.recipe.file.gaudi.port or "", merged.recipe.checkout
    if pack.builtin and port in TIED_TO_THEIR_PACK and (selection.fixes or selection.missing):
        what = f"the port {port} {TIED_TO_THEIR_PACK[port]}, so it cannot use {pack.name}"
        which = "the cookbook checkout that its image was built from"
    elif selection.missing:
        what = f"the recipe needs {', '.join(selection.missing)}, which {pack.name} lacks"
        which = "a cookbook checkout that has them"
    else:
        return
    give = "give the service `fixes: {pack: PATH}`" if merged.service else "give --pack PATH, or a service `fixes.pack`"
    example = f", such as {display_path(checkout)}" if checkout and pack.builtin else ""
    report.refuse(merged.at("fixes", "required_fixes"), what, f"{give}, with the path of {which}{example}")
