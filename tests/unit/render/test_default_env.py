"""Tests that `null` in a service's `env` removes one of gaudi-fleet's default variables, as it does a recipe's."""

import pytest

from gaudi_fleet.plan.release import release_of
from gaudi_fleet.plan.release_diff import changes
from gaudi_fleet.render.launch import DEFAULT_ENV, launch_script
from gaudi_fleet.spec.model import Weights
from support.spec_project import in_project, refusal, service, tiny  # noqa: F401

CACHE = "PT_HPU_RECIPE_CACHE_CONFIG"


def release(*lines, **recipe):
    return release_of(service(tiny(**recipe), *lines), Weights(), "c0" * 20)


@pytest.mark.parametrize("name", DEFAULT_ENV)
def test_null_removes_that_default_and_no_other(name):
    assert set(release(f"env: {{{name}: null}}").env) == set(DEFAULT_ENV) - {name}


def test_null_removes_a_variable_that_the_recipe_sets_too_from_the_launch_script():
    llm = service(tiny(env={CACHE: "/tmp/graphs,False,1"}), f"env: {{{CACHE}: null}}")
    assert CACHE not in launch_script(llm.launch, llm.image.ref)


def test_the_plan_does_not_call_a_default_new_when_it_comes_back():
    usual, without = release(), release(f"env: {{{CACHE}: null}}")
    assert list(changes(usual, without)) == [("env", f"{CACHE} removed")]
    assert list(changes(without, usual)) == [("env", f"{CACHE} added: {DEFAULT_ENV[CACHE]!r}")]


def test_a_default_that_is_added_later_is_called_new_with_no_other_edit(monkeypatch):
    before = release()
    monkeypatch.setitem(DEFAULT_ENV, "LATER", "1")
    assert list(changes(before, release())) == [("env", "LATER added: '1', a new default of gaudi-fleet")]


def test_an_engine_that_is_no_longer_offline_may_name_a_model_on_the_hub():
    recipe = tiny(serve_args=["--tokenizer", "example/other"])
    assert "runs offline" in refusal(recipe)
    assert ("example/other",) in service(recipe, "env: {HF_HUB_OFFLINE: null}").launch.args
