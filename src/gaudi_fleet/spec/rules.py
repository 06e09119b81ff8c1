"""Enforces a recipe's `fleet.rules`, which list the settings that are known to harm its model.

A service is refused if its image, vLLM patches, flags or variables break a rule once its overrides are applied.
"""

from __future__ import annotations

from fnmatch import fnmatchcase

from gaudi_fleet.spec import versions
from gaudi_fleet.spec.environment import is_true
from gaudi_fleet.spec.fix_selection import FixSelection
from gaudi_fleet.spec.flags import parse_size
from gaudi_fleet.spec.locations import Diagnostics, Location, quoted
from gaudi_fleet.spec.overrides import MergedRecipe
from gaudi_fleet.spec.recipe_file import Rule

Violation = tuple[Location, str, str]  # where, what was found, and the default next step


def enforce(merged: MergedRecipe, selection: FixSelection | None, report: Diagnostics) -> set[str]:
    """Report each broken rule, and return the flags that broke one. With no selection, fixes are not checked."""
    broken = set()
    for rule in merged.recipe.file.fleet.rules:
        if rule.when and not is_true(merged.env.get(rule.when)):
            continue
        if violation := _image(rule, merged) or _fix(rule, merged, selection) or _setting(rule, merged, selection):
            location, found, next_step = violation
            report.refuse(location, f"{found} {rule.because}", rule.instead or next_step)
            broken.add(merged.table.name_of(rule.flag) if rule.flag else "")
    return broken - {""}


def _image(rule: Rule, merged: MergedRecipe) -> Violation | None:
    if rule.image_from and versions.order(merged.version) < versions.order(rule.image_from):
        return merged.at("image", "image"), f"vllm-gaudi {merged.version}", f"use {rule.image_from} or later"
    return None


def _fix(rule: Rule, merged: MergedRecipe, selection: FixSelection | None) -> Violation | None:
    if rule.fix and selection and rule.fix not in (*selection.fixes, *selection.upstream, *selection.missing):
        return merged.at("fixes", "required_fixes"), f"serving without {rule.fix}", "keep that fix"
    return None


def _setting(rule: Rule, merged: MergedRecipe, selection: FixSelection | None) -> Violation | None:
    """Check a rule that is about a flag or an environment variable."""
    if rule.flag:
        name = merged.table.name_of(rule.flag)
        option = merged.options.get(name)
        value = " ".join(option.values) if option and not option.negated else None
        location = option.location if option else merged.at("drop_args", "serve_args")
        found = f"{name} {quoted(value)}" if value else name
    elif rule.env:
        name, value = rule.env, merged.env.get(rule.env)
        location = merged.env_locations.get(name) or merged.at("env", "env")
        found = f"{name}={quoted(value or '')}"
    else:
        return None

    if rule.with_fix and selection and (value is None) == (rule.with_fix in (*selection.fixes, *selection.missing)):
        if value is None:
            return location, f"{rule.with_fix} without {name}", "keep both, or drop both"
        return merged.at("fixes", "required_fixes"), f"{name} without {rule.with_fix}", "keep both, or drop both"
    if value is None:
        value = rule.default
        found = f"leaving {name} unset" if value is None else f"leaving {name} at its default of {value}"
    if rule.never and value is not None and fnmatchcase(value, rule.never):
        return location, found, "remove it"
    number = parse_size(value or "")
    if rule.at_most is not None and (number is None or number > rule.at_most):
        return location, found, f"use at most {rule.at_most:.15g}"
    if rule.at_least is not None and (number is None or number < rule.at_least):
        return location, found, f"use at least {rule.at_least:.15g}"
    return None
