"""Which fixes of a pack run, for a recipe on an image version."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gaudi_fleet.errors import suggest
from gaudi_fleet.spec import versions
from gaudi_fleet.spec.fleet_file import FixesEntry
from gaudi_fleet.spec.locations import Location, Report
from gaudi_fleet.spec.packs import BOS_STEP, Pack


@dataclass(frozen=True)
class Selection:
    profile: str | None = None
    fixes: tuple[str, ...] = ()
    driver_args: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()  # wanted, and not in the pack
    upstream: tuple[str, ...] = ()  # for other profiles only: this version has the repair


def select(
    pack: Pack | None, required: Sequence[str] | None, entry: FixesEntry, version: str, place: Location, report: Report
) -> Selection:
    """`place` is the service's `fixes`. A recipe that requires none was verified on an unpatched image."""
    selection = Selection()
    if pack:
        _check_ids(pack, required or (), entry, place, report)
        if entry.only or (entry.only is None and required != ()):
            selection = _select(pack, required or (), entry, version, place, report)
    accounted = {*selection.fixes, *selection.missing, *selection.upstream}
    if left_out := [each for each in required or () if each not in accounted]:
        report.note(place, f"leaves out {', '.join(left_out)}, which the recipe requires")
    return selection


def _select(
    pack: Pack, required: Sequence[str], entry: FixesEntry, version: str, place: Location, report: Report
) -> Selection:
    profile = versions.newest_up_to(version, {each for fix in pack.fixes.values() for each in fix.profiles})
    if profile != version:
        fallback = f"{profile} is used" if profile else "only the fixes that are named will run"
        report.note(place, f"{pack.name} has no profile for {version}, so {fallback}", "staging tries whether they fit")
    members = [fix.id for fix in pack.fixes.values() if profile in fix.profiles]
    upstream = [fix.id for fix in pack.fixes.values() if profile and fix.profiles and fix.id not in members]

    named = [*members, *required] if entry.only is None else [*entry.only]
    wanted = [each for each in dict.fromkeys(named) if each not in (*entry.skip, *upstream)]
    chosen = _with_needs(pack, wanted)
    for skipped in (each for each in entry.skip if each in chosen):
        needers = ", ".join(each for each in wanted if skipped in _with_needs(pack, [each]))
        report.refuse(place / "skip", f"{skipped} is needed by {needers}", "keep it, or skip those too")
    chosen -= set(entry.skip)

    fixes = [pack.fixes[each] for each in pack.fixes if each in chosen]
    for fix in fixes:
        if fix.kind == "standalone" and fix.id != BOS_STEP:
            own_step = f"{fix.id} is a step of its own, whose arguments only its page gives"
            report.refuse(place, own_step, "run it in the recipe's `setup`, and name it in `fixes.skip`")
    patches = [fix.id for fix in fixes if fix.kind != "standalone"]
    # An outside driver has all of its folders, so its --profile would bring back what was left out.
    with_profile = ("--profile", profile) if profile and (pack.builtin or chosen.issuperset(members)) else ()
    return Selection(
        profile=profile,
        fixes=tuple(fix.id for fix in fixes),
        driver_args=(*with_profile, *patches) if patches else (),
        missing=tuple(each for each in wanted if each not in pack.fixes and each in required),
        upstream=tuple(upstream),
    )


def _with_needs(pack: Pack, ids: Iterable[str]) -> set[str]:
    chosen: set[str] = set()
    waiting = list(ids)
    while waiting:
        if (each := waiting.pop()) in pack.fixes and each not in chosen:
            chosen.add(each)
            waiting += pack.fixes[each].needs
    return chosen


def _check_ids(pack: Pack, required: Sequence[str], entry: FixesEntry, place: Location, report: Report) -> None:
    known = [*pack.fixes, *required]
    for key, ids in (("only", entry.only or ()), ("skip", entry.skip)):
        for index, each in enumerate(ids):
            if each not in known:
                report.refuse(place / key / index, f"{pack.name} has no fix {each}", suggest(each, known))
