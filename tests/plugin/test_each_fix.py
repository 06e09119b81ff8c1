"""Tests that each patch in symptoms.py is needed: a server is right with all patches, and wrong without that one."""

import re

import pytest
from mixed_load import SMALL_CACHE
from server import ROOT, Setup
from symptoms import SYMPTOMS, in_forced_calls
from tiny_models import GEMMA


def test_the_manual_lists_these_fixes():
    section = (ROOT / "docs/fixes.md").read_text().partition("| Left out |")[2].partition("\n\n")[0]
    assert re.findall(r"(?m)^\| `(.+?)` \|", section) == list(SYMPTOMS)


def test_forced_calls_are_valid_with_the_whole_pack(serve, reference):
    """test_mixed_load.py and test_reference.py are the controls for the other symptoms."""
    assert in_forced_calls(serve(Setup(GEMMA, flags=SMALL_CACHE)), reference(GEMMA)) is None


@pytest.mark.parametrize("fix", SYMPTOMS)
def test_the_pack_without_this_fix_shows_its_symptom(serve, reference, fix):
    model, symptom = SYMPTOMS[fix]
    found = symptom(serve(Setup(model, without=fix, flags=SMALL_CACHE)), reference(model))
    print(f"without {fix}: {found}")
    assert found
