"""Tests that a release's id (the hash of an engine's image, weights and settings) never changes by accident.

A new id restarts every engine that runs the release.
"""

from dataclasses import asdict, dataclass

from gaudi_fleet.agent.model.replica import Release
from gaudi_fleet.plan.release import id_of, release_of
from gaudi_fleet.plan.release_diff import changes
from gaudi_fleet.render.launch import DEFAULT_ENV
from gaudi_fleet.spec.model import Weights
from support.spec_project import in_project, service, tiny  # noqa: F401

# Changing this value restarts every engine of every fleet. docs/compatibility.md must then say why.
PINNED = "0d3119c8fead"
AT_FORMAT_1 = "738a05b61f9f"


@dataclass(frozen=True)
class LaterRelease(Release):
    added: str = "usual"


def fixed_release():
    recipe = tiny(
        env={"PT_HPU_LAZY_MODE": "1", "CACHE": "/tmp/cache"},
        setup=["mkdir -p /tmp/cache"],
        serve_args=["--max-model-len", "4096", "--download-dir", "$CACHE"],
        required_fixes=[],
    )
    return release_of(service(recipe), Weights(), "c0" * 20)


def test_a_fixed_recipe_keeps_its_id():
    release = fixed_release()
    assert (release.fixes, release.id) == ((), PINNED)


def test_the_step_deadline_is_the_only_change_since_format_1_and_the_plan_names_it(monkeypatch):
    new = fixed_release()
    monkeypatch.delitem(DEFAULT_ENV, "VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS")
    old = fixed_release()
    monkeypatch.undo()
    assert old.id == AT_FORMAT_1
    assert list(changes(old, new)) == [
        ("env", "VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS added: '3600', a new default of gaudi-fleet")
    ]


def test_a_field_added_later_changes_the_id_only_where_it_is_used():
    release = fixed_release()
    assert id_of(LaterRelease(**asdict(release))) == id_of(release)
    assert id_of(LaterRelease(**asdict(release), added="other")) != id_of(release)
