"""Chooses which fixes, the patches to vLLM and its Gaudi plugin, a service gets for its recipe and image version."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gaudi_fleet.errors import suggest
from gaudi_fleet.spec import versions
from gaudi_fleet.spec.fleet_file import FixesEntry
from gaudi_fleet.spec.locations import Diagnostics, Location
from gaudi_fleet.spec.packs import BOS_STEP, Pack

# The cookbook's fixes that the builtin pack leaves out, because they change only speed and no CPU can test them. Each
# has the vllm-gaudi version that contains it, and what an older one loses without it.
SPEED_ONLY = {"fp8-moe-gather": ("v0.30.0", "FP8 experts decode small batches more slowly")}


@dataclass(frozen=True)
class FixSelection:
    """The fixes chosen for a service, and the arguments with which the pack's `apply_all.py` applies them."""

    profile: str | None = None
    fixes: tuple[str, ...] = ()
    driver_args: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()  # required by the recipe, but not in the pack
    upstream: tuple[str, ...] = ()  # not needed, because this image version already has the repair


def select(
    pack: Pack | None,
    required: Sequence[str] | None,
    entry: FixesEntry,
    version: str,
    location: Location,
    report: Diagnostics,
) -> FixSelection:
    """Choose the fixes from the image's profile, the recipe's `required` ones and the service's `fixes` entry.

    A pack is a collection of fixes, and a profile is those for one image version. `location` is where the `fixes` entry
    is written. A recipe whose list of required fixes is empty was verified on an unpatched image, and gets none by
    default.
    """
    selection = FixSelection()
    if pack:
        _check_ids(pack, required or (), entry, location, report)
        is_patched = entry.only or (entry.only is None and required != ())
        if pack.builtin:
            required = _without_speed_only(required or (), entry, version, location, report)
        if is_patched:
            selection = _select(pack, required or (), entry, version, location, report)
    accounted = {*selection.fixes, *selection.missing, *selection.upstream}
    if left_out := [each for each in required or () if each not in accounted]:
        report.note(location, f"leaves out {', '.join(left_out)}, which the recipe requires")
    return selection


def _without_speed_only(
    required: Sequence[str], entry: FixesEntry, version: str, location: Location, report: Diagnostics
) -> list[str]:
    """Take out the fixes that the builtin pack leaves out on purpose, and note what the service loses by each."""
    for fix_id, (upstream_from, loss) in SPEED_ONLY.items():
        if fix_id in required and fix_id not in entry.skip and not versions.newest_up_to(version, {upstream_from}):
            report.note(
                location,
                f"the builtin pack leaves out {fix_id}, so {loss} than the recipe says; answers are not affected",
                f"use {upstream_from}, which contains it, or name a cookbook checkout in `fixes.pack`",
            )
    return [each for each in required if each not in SPEED_ONLY]


def _select(
    pack: Pack, required: Sequence[str], entry: FixesEntry, version: str, location: Location, report: Diagnostics
) -> FixSelection:
    profile = versions.newest_up_to(version, {each for fix in pack.fixes.values() for each in fix.profiles})
    if profile != version:
        fallback = f"{profile} is used" if profile else "only the fixes that are named will run"
        report.note(
            location, f"{pack.name} has no profile for {version}, so {fallback}", "staging tries whether they fit"
        )
    members = [fix.id for fix in pack.fixes.values() if profile in fix.profiles]
    upstream = [fix.id for fix in pack.fixes.values() if profile and fix.profiles and fix.id not in members]

    named = [*members, *required] if entry.only is None else [*entry.only]
    wanted = [each for each in dict.fromkeys(named) if each not in (*entry.skip, *upstream)]
    chosen = _with_dependencies(pack, wanted)
    for skipped in (each for each in entry.skip if each in chosen):
        dependents = ", ".join(each for each in wanted if skipped in _with_dependencies(pack, [each]))
        report.refuse(location / "skip", f"{skipped} is needed by {dependents}", "keep it, or skip those too")
    chosen -= set(entry.skip)

    fixes = [pack.fixes[each] for each in pack.fixes if each in chosen]
    for fix in fixes:
        if fix.kind == "standalone" and fix.id != BOS_STEP:
            own_step = f"{fix.id} is a step of its own, not a patch; see its docs for its arguments"
            report.refuse(location, own_step, "run it in the recipe's `setup`, and name it in `fixes.skip`")
    patches = [fix.id for fix in fixes if fix.kind != "standalone"]
    # An external pack is copied whole, so passing it --profile would apply the fixes that were left out.
    with_profile = ("--profile", profile) if profile and (pack.builtin or chosen.issuperset(members)) else ()
    return FixSelection(
        profile=profile,
        fixes=tuple(fix.id for fix in fixes),
        driver_args=(*with_profile, *patches) if patches else (),
        missing=tuple(each for each in wanted if each not in pack.fixes and each in required),
        upstream=tuple(upstream),
    )


def _with_dependencies(pack: Pack, ids: Iterable[str]) -> set[str]:
    """Return these fixes together with all that they depend on."""
    chosen: set[str] = set()
    waiting = list(ids)
    while waiting:
        if (each := waiting.pop()) in pack.fixes and each not in chosen:
            chosen.add(each)
            waiting += pack.fixes[each].needs
    return chosen


def _check_ids(pack: Pack, required: Sequence[str], entry: FixesEntry, location: Location, report: Diagnostics) -> None:
    """Refuse ids under `only` and `skip` that neither the pack nor the recipe knows."""
    known = [*pack.fixes, *required]
    for key, ids in (("only", entry.only or ()), ("skip", entry.skip)):
        for index, each in enumerate(ids):
            if each not in known:
                report.refuse(location / key / index, f"{pack.name} has no fix {each}", suggest(each, known))
