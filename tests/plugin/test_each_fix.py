"""A fix is needed end to end if the engine is right with the whole pack, and wrong with that one fix left out."""

import pytest
from mixed_load import SMALL_CACHE
from server import Setup
from symptoms import SYMPTOMS


@pytest.mark.parametrize("fix", sorted(SYMPTOMS, key=lambda fix: SYMPTOMS[fix][0]))
def test_the_whole_pack_shows_no_symptom(serve, reference, fix):
    model, symptom = SYMPTOMS[fix]
    assert symptom(serve(Setup(model, flags=SMALL_CACHE)), reference(model)) is None


@pytest.mark.parametrize("fix", SYMPTOMS)
def test_the_pack_without_this_fix_shows_its_symptom(serve, reference, fix):
    model, symptom = SYMPTOMS[fix]
    found = symptom(serve(Setup(model, without=fix, flags=SMALL_CACHE)), reference(model))
    print(f"without {fix}: {found}")
    assert found
