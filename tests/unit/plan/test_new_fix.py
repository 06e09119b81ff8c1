"""Tests that a vLLM patch added by a later gaudi-fleet restarts only the services that select it, as the plan says."""

import shutil
from dataclasses import replace

import pytest

from gaudi_fleet.report import plan as report
from gaudi_fleet.spec import packs
from support.simulated import World
from support.spec_project import HEAD, in_project, load, tiny, write  # noqa: F401

SERVICES = {
    "old": "image: v0.26.0",
    "new": "image: v0.30.0",
    "skips": "image: v0.30.0, fixes: {skip: [SKIPPED]}",
    "narrow": "image: v0.30.0, fixes: {only: [prompt-order]}",
    "unpatched": "image: v0.30.0, fixes: {pack: none}",
}


def fleet_with(pack, monkeypatch, skipped="", **more):
    monkeypatch.setattr(packs, "builtin", lambda: pack)
    rows = enumerate({**SERVICES, **more}.items(), 8001)
    text = "".join(
        f"  {name}: {{recipe: {tiny()}, replicas: 2, port: {port}, {keys}}}\n" for port, (name, keys) in rows
    )
    return load(f"{HEAD}services:\n{text}".replace("SKIPPED", skipped))


@pytest.mark.parametrize(("profiles", "restarted"), [((), {"narrow"}), (("v0.30.0",), {"narrow", "new"})])
def test_a_new_fix_restarts_only_the_services_that_select_it(profiles, restarted, tmp_path, monkeypatch):
    ours, world = packs.builtin(), World.of(2)
    before = replace(ours, folder=shutil.copytree(ours.folder, tmp_path / "fixes"))
    world.deploy(fleet_with(before, monkeypatch))

    write("fixes/brand-new/fix.py", "FIX = ...")
    fix = packs.PackedFix("brand-new", profiles, "profile" if profiles else "opt-in")
    after = replace(before, fixes={**before.fixes, fix.id: fix})
    selects = "image: v0.30.0, fixes: {only: [prompt-order, brand-new]}"
    plan = world.plan(fleet_with(after, monkeypatch, skipped=fix.id, narrow=selects))

    assert {step.service for step in plan.steps} == restarted
    for each in plan.services:
        said = (("fixes", "added: brand-new"),) if each.name in restarted else ()
        assert (each.changes, report.headline(each) == "unchanged") == (said, not said)
