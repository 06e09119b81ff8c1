"""Tests saving a plan with `plan --out`, applying it with `--data plan=FILE`, and planning without the secrets."""

import json
import shutil

import pytest

from gaudi_fleet.errors import InputError
from gaudi_fleet.run import saved_plan
from support import STORED

KEY, NEXT_KEY = {"file": "key"}, {"file": "next-key"}
SAMPLE = STORED / "plan-1" / "plan.json"


@pytest.fixture
def keyed(project):
    for name in ("key", "next-key"):
        (project.folder / name).write_text(f"planted-{name}")
    project.want(api_keys=[KEY, NEXT_KEY])
    project.deploy()
    return project


@pytest.mark.full
def test_a_saved_plan_is_carried_out_from_another_checkout_and_only_once(project, tmp_path):
    project.cli("plan", "--out", "plan.json")
    assert project.events == []
    project.folder = shutil.move(project.folder, tmp_path / "elsewhere")
    project.deploy("--data", "plan=plan.json")
    assert project.upgraded() == ["g1", "g2", "g3"]
    project.deploy("--data", "plan=plan.json", status=1)
    assert "the steps of llm: the plan has [swap on g1" in project.output


def test_a_saved_plan_is_refused_if_the_file_or_the_fleet_has_changed(project):
    project.cli("plan", "--out", "plan.json")
    project.want("v0.30.0", port=8002, max_unavailable=2)
    project.deploy("--data", "plan=plan.json", status=1)
    assert "services.llm.max_unavailable: the plan has [1], and now it is [2]" in project.output
    assert project.events == []

    project.want("v0.30.0", port=8002)
    project.lose_weights_after_the_plan("g2")  # This is found only under the lock.
    project.deploy("--data", "plan=plan.json", status=1)
    assert "the work on g2: the plan has" in project.output
    assert {event.split()[1] for event in project.events} == {"lock"}


def test_a_saved_plan_is_refused_with_a_word_that_would_admit_other_numbers(project):
    project.cli("plan", "--out", "plan.json")
    project.deploy("--data", "plan=plan.json", "--data", "accept-drift=llm", status=1)
    assert ("the drift of llm is only reported" in project.output, project.events) == (True, [])


def test_a_saved_plan_is_refused_with_a_word_that_would_forget_a_host(project):
    inventory = project.folder / "prod.py"
    inventory.write_text(inventory.read_text().replace(', "g3"', ""))
    project.want("v0.30.0", replicas=2)
    project.cli("plan", "--out", "plan.json")
    project.deploy("--data", "plan=plan.json", "--data", "forget=g3", status=1)
    assert ("the hosts to forget: the plan has [none]" in project.output, project.events) == (True, [])


@pytest.mark.full
def test_a_saved_plan_carries_its_consent_and_notices_another_key(keyed):
    keyed.want(api_keys=[KEY])
    keyed.cli("plan", "--out", "plan.json")
    assert "planted" not in keyed.output + (keyed.folder / "plan.json").read_text()
    (keyed.folder / "key").write_text("another")
    keyed.deploy("--data", "plan=plan.json", status=1)
    assert "the access to llm" in keyed.output

    keyed.want()
    keyed.cli("plan", "--out", "plan.json", "--data", "expose=llm")
    keyed.deploy("--data", "plan=plan.json")
    assert "llm: EXPOSE loses its last key" in keyed.surveys["lb"].ledger.history[-1].changes


def test_a_plan_without_secrets_says_what_it_could_not_compare_and_can_be_deployed_with_them(keyed):
    (keyed.folder / "key").rename(keyed.folder / "hidden")
    keyed.cli("plan", "--exit-code")
    assert "not compared with what is deployed: the secret in key (cannot be read" in keyed.output
    assert "Nothing to do." in keyed.output

    keyed.want(api_keys=[KEY])
    keyed.cli("plan", "--out", "plan.json")
    assert "revoked 1 key that cannot be named" in keyed.output
    assert "reload HAProxy" in keyed.output
    keyed.deploy("--data", "plan=plan.json", status=2)  # A deploy still needs them.
    (keyed.folder / "hidden").rename(keyed.folder / "key")
    keyed.deploy("--data", "plan=plan.json")
    assert keyed.hosts_with("balancer") == ["lb"]


def test_out_replaces_no_other_kind_of_file(project):
    project.cli("plan", "--out", "prod.yaml", status=2)
    assert "prod.yaml: exists, and is not a saved plan" in project.output


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_plan_of_the_first_format_opens_however_it_was_saved(encoding, tmp_path):
    (tmp_path / "plan").write_text(SAMPLE.read_text(), encoding, newline="\r\n")
    assert saved_plan.read(str(tmp_path / "plan")).facts == json.loads(SAMPLE.read_text())["facts"]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (None, "cannot be read"),
        ('{"format": 2}', "upgrade gaudi-fleet"),
        *((text, "is not a saved plan") for text in ("", "[]", "null", '{"format": 1}', '{"format": "1"}', "[" * 9999)),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_is_no_plan_is_refused_by_name(text, says, tmp_path):
    if text is not None:
        (tmp_path / "plan").write_text(text)
    with pytest.raises(InputError, match=f"plan: .*{says}"):
        saved_plan.read(str(tmp_path / "plan"))
