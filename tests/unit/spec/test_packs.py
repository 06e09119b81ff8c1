"""Tests that gaudi-fleet reads the same list of built-in vLLM patches that their installer, apply_all.py, prints.

It builds that list without running the installer.
"""

import importlib.resources
import json
import subprocess
import sys

import pytest

from gaudi_fleet.spec import packs
from gaudi_fleet.spec.validation import InvalidValue


def test_it_is_the_list_that_the_driver_prints():
    pack = packs.builtin()
    printed = subprocess.check_output([sys.executable, pack.folder / "apply_all.py", "--list", "--json"])
    rows = [
        (row["id"], tuple(row["profiles"]), row["kind"], tuple(row["needs"])) for row in json.loads(printed)["fixes"]
    ]
    assert list(pack.fixes.values()) == [packs.PackedFix(*row) for row in rows]
    assert str(pack.folder) not in sys.path


def test_a_fix_that_cannot_be_imported_gets_a_sentence(tmp_path, monkeypatch):
    (tmp_path / "fixes/mine").mkdir(parents=True)
    (tmp_path / "fixes/mine/fix.py").write_text("import not_installed\n")
    (tmp_path / "fixes/fixkit").symlink_to(packs.builtin().folder / "fixkit")
    monkeypatch.setattr(importlib.resources, "files", lambda _: tmp_path)
    with pytest.raises(InvalidValue, match=r"No module named 'not_installed'.*apply_all\.py --list"):
        packs.builtin.__wrapped__()
