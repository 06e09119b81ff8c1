"""Tests that `status` and `heal` go by what was deployed, not by undeployed edits to the inventory or fleet file."""

import json

import pytest

GAUDI = 'gaudi = (["g1", "g2", "g3"]'
WITHOUT_G2 = GAUDI.replace('"g2", ', "")
full = pytest.mark.full


def edit(project, name, *replacements):
    text = (project.folder / name).read_text()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new, 1)
    (project.folder / name).write_text(text)


def reports(project, *fails, status=0):
    for command in ("status", "heal"):
        project.run(command, "prod.py", "--json", fails=fails, status=status)
        yield json.loads(project.output)


@pytest.mark.parametrize(
    ("name", "replacements"),
    [
        pytest.param("prod.py", [(GAUDI, WITHOUT_G2)], id="host removed"),
        pytest.param("prod.py", [('"g3"', '"g3", "new"')], id="host added"),
        pytest.param("prod.py", [('"g2"', '"new"')], id="host renamed", marks=full),
        pytest.param("prod.py", [(GAUDI, WITHOUT_G2), ('"lb"', '"lb", "g2"')], id="host moved", marks=full),
        pytest.param("prod.py", [('"g2"', '("g2", {"fleet_address": "192.0.2.7"})')], id="new address", marks=full),
        pytest.param("prod.py", [('"lb"', '"lb", "new"')], id="balancer added", marks=full),
        pytest.param("prod.yaml", [('"llm"', '"other"')], id="service renamed", marks=full),
        pytest.param("prod.yaml", [('"replicas": 3', '"replicas": 4')], id="too many replicas", marks=full),
    ],
)
def test_an_edit_that_waits_fails_neither(project, name, replacements):
    edit(project, name, *replacements)
    for report in reports(project, "new is dead"):
        assert report["services"] == {"llm": {"serving": 3, "wanted": 3, "held": 0}}
    assert project.events == []


@full
def test_a_balancer_that_is_no_longer_listed_is_named_and_fails_neither(project):
    edit(project, "prod.py", ('"lb"', '"lb", "lb2"'))
    project.deploy()
    edit(project, "prod.py", (', "lb2"', ""))
    status, heal = reports(project)
    assert [warning["where"] for warning in status["warnings"]] == ["lb2"]
    assert "lb2: was deployed to" in heal["notes"][0]


@pytest.mark.parametrize("fault", ["lb cut off from g2", pytest.param("lb is dead", marks=full)])
def test_a_host_that_is_no_longer_listed_serves_only_on_a_balancers_word(project, fault):
    project.change_host("g1", ledger=project.surveys["lb"].ledger)
    edit(project, "prod.py", (GAUDI, WITHOUT_G2))
    for report in reports(project, fault, status=1):
        assert report["services"]["llm"]["serving"] == 2
