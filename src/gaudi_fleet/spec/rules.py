"""Holds a service to its recipe's `fleet.rules`, after the overrides."""

from __future__ import annotations

from fnmatch import fnmatchcase

from gaudi_fleet.spec import versions
from gaudi_fleet.spec.environment import is_true
from gaudi_fleet.spec.fix_selection import Selection
from gaudi_fleet.spec.flags import size
from gaudi_fleet.spec.locations import Location, Report, quoted
from gaudi_fleet.spec.overrides import MergedRecipe
from gaudi_fleet.spec.recipe_file import Rule

Breach = tuple[Location, str, str]  # where, what was found, and the obvious way out


def enforce(draft: MergedRecipe, selection: Selection | None, report: Report) -> set[str]:
    """Returns the flags that broke a rule. With no selection, the pack is unreadable and fixes are not judged."""
    broken = set()
    for rule in draft.recipe.file.fleet.rules:
        if rule.when and not is_true(draft.env.get(rule.when)):
            continue
        if breach := _image(rule, draft) or _fix(rule, draft, selection) or _setting(rule, draft, selection):
            place, found, way_out = breach
            report.refuse(place, f"{found} {rule.because}", rule.instead or way_out)
            broken.add(draft.table.name_of(rule.flag) if rule.flag else "")
    return broken - {""}


def _image(rule: Rule, draft: MergedRecipe) -> Breach | None:
    if rule.image_from and versions.order(draft.version) < versions.order(rule.image_from):
        return draft.at("image", "image"), f"vllm-gaudi {draft.version}", f"use {rule.image_from} or later"
    return None


def _fix(rule: Rule, draft: MergedRecipe, selection: Selection | None) -> Breach | None:
    if rule.fix and selection and rule.fix not in (*selection.fixes, *selection.upstream, *selection.missing):
        return draft.at("fixes", "required_fixes"), f"serving without {rule.fix}", "keep that fix"
    return None


def _setting(rule: Rule, draft: MergedRecipe, selection: Selection | None) -> Breach | None:
    if rule.flag:
        name = draft.table.name_of(rule.flag)
        option = draft.options.get(name)
        value = " ".join(option.values) if option and not option.negated else None
        place = option.place if option else draft.at("drop_args", "serve_args")
        found = f"{name} {quoted(value)}" if value else name
    elif rule.env:
        name, value = rule.env, draft.env.get(rule.env)
        place = draft.env_places.get(name) or draft.at("env", "env")
        found = f"{name}={quoted(value or '')}"
    else:
        return None

    if rule.with_fix and selection and (value is None) == (rule.with_fix in (*selection.fixes, *selection.missing)):
        if value is None:
            return place, f"{rule.with_fix} without {name}", "keep both, or drop both"
        return draft.at("fixes", "required_fixes"), f"{name} without {rule.with_fix}", "keep both, or drop both"
    if value is None:
        value = rule.default
        found = f"leaving {name} unset" if value is None else f"leaving {name} at its default of {value}"
    if rule.never and value is not None and fnmatchcase(value, rule.never):
        return place, found, "remove it"
    number = size(value or "")
    if rule.at_most is not None and (number is None or number > rule.at_most):
        return place, found, f"use at most {rule.at_most:.15g}"
    if rule.at_least is not None and (number is None or number < rule.at_least):
        return place, found, f"use at least {rule.at_least:.15g}"
    return None
