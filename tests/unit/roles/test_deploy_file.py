"""Tests that a user's deploy.py is refused if it repeats or misorders our roles, or skips one that has work.

The tests use pyinfra's real command line.
"""

import json
import textwrap

import pytest

from gaudi_fleet.agent.model.firewall import Firewall
from support import REPOSITORY

GAUDI = ["g1", "g2", "g3"]


def test_the_first_releases_deploy_py_deploys_upgrades_and_then_has_nothing_to_do(first_deploy, project):
    for event in ("agent", "provision", "firewall", "image", "weights", "release", "units", "add"):
        assert set(GAUDI) <= set(first_deploy.hosts_with(event)), event
    project.deploy()
    assert project.upgraded() == GAUDI
    assert project.surveys["lb"].ledger.history[-1].result == "done"

    project.deploy("-v")
    assert "Nothing to do." in project.output
    assert project.events == []
    assert "Starting operation" not in project.output


def test_todays_deploy_py_upgrades(project):
    project.deploy_py.write_text((REPOSITORY / "deploy.py").read_text())
    project.deploy()
    assert project.upgraded() == GAUDI


@pytest.mark.parametrize(
    ("role", "after", "line", "flags"),
    [
        ("lock", "plan", 5, ()),
        ("image", "firewall", 11, ()),
        ("release", "weights", 13, ("--dry",)),
        ("balancer", "replica", 15, ("--limit", "g1")),
        ("rollout", "driver", 18, ()),
        ("finish", "rollout", 19, ()),
    ],
)
def test_a_missing_role_that_has_work_is_refused_with_the_line_to_add(project, role, after, line, flags):
    project.edit(f"roles.{role}()", "")
    project.deploy(*flags, status=2)
    what = f"roles.{role}() is not called, and this deploy has work for it"
    assert f"deploy.py:{line}: {what}; add the line `roles.{role}()` after roles.{after}()" in project.output
    assert project.events == []


def test_a_missing_role_that_has_no_work_is_accepted(project):
    project.edit("roles.driver()", "")
    project.edit("roles.weights()", "")
    project.deploy()
    assert project.upgraded() == GAUDI


def test_a_missing_role_that_gets_work_under_the_lock_stops_the_deploy(project):
    project.edit("roles.weights()", "")
    project.lose_weights_after_the_plan("g2")
    project.deploy(status=1)
    assert "roles.weights() is not called" in project.output
    assert project.hosts_with("image") == project.upgraded() == []


@pytest.mark.parametrize("has_work", [True, False])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("roles.plan()", "", "deploy.py:6: roles.plan() has not been called; add the line `roles.plan()` before"),
        ("roles.driver()", "roles.image()", "deploy.py:18: roles.image() was already called at deploy.py:12"),
        (
            "roles.lock()",
            "roles.lock(); roles.driver()",
            "deploy.py:9: roles.preflight() must come before roles.driver(), which is at deploy.py:6",
        ),
    ],
    ids=["no plan", "twice", "out of order"],
)
def test_roles_in_the_wrong_order_are_refused_even_with_nothing_to_do(project, old, new, message, has_work):
    if not has_work:
        project.want()
    if "driver" in new:
        project.edit("roles.driver()", "")
    project.edit(old, new)
    project.deploy(status=2)
    assert message in project.output
    assert project.events == []


def only_if(project, role, condition):
    project.edit("import roles", "import roles; from pyinfra import host")
    project.edit(f"roles.{role}()", f"if {condition}: roles.{role}()")


@pytest.mark.parametrize("role", ["release", "rollout"])
def test_a_condition_that_keeps_a_role_from_a_host_with_work_is_refused(project, role):
    only_if(project, role, 'host.name != "g2"')
    project.deploy(status=2)
    assert f"roles.{role}() is not called for g2, where it has work" in project.output
    assert project.events == []


def test_a_condition_that_keeps_roles_only_from_hosts_without_work_is_accepted(project):
    only_if(project, "image", '"gaudi" in host.groups')
    only_if(project, "balancer", '"balancers" in host.groups')
    project.deploy()
    assert project.upgraded() == GAUDI
    assert project.hosts_with("balancer") == ["lb"]


def test_a_step_for_the_whole_fleet_runs_even_if_the_only_host_that_called_it_has_failed(project):
    project.change_host("g1", firewall=Firewall(), files={})
    only_if(project, "firewall", 'host.name == "g1"')
    project.deploy(fails=["g1 provision"], status=1)
    assert project.hosts_with("firewall") == ["g1"]


def test_a_role_that_pyinfra_may_skip_is_refused(project):
    project.edit("import roles", "import roles; from pyinfra.api import deploy")
    project.edit("roles.release()", 'deploy("Mine")(lambda: roles.release())(_if=lambda: False)')
    project.deploy(status=2)
    assert "deploy.py:14: roles.release() is under `_if` or `_run_once`" in project.output


def test_branches_that_would_run_out_of_step_with_each_other_are_refused(project):
    head, plan, rest = project.deploy_py.read_text().partition("roles.lock()")
    body = textwrap.indent(plan + rest, "    ")
    own = "    server.shell('one')\n    server.shell('two')\n"
    imports = "from pyinfra import host\nfrom pyinfra.operations import server\n"
    project.deploy_py.write_text(f"{head}{imports}if host.name == 'g2':\n{own}{body}else:\n{body}")
    project.deploy(status=2)
    assert "must come before" in project.output
    assert project.events == []


def test_pyinfras_json_is_whole_when_no_role_has_work(project):
    project.want()
    project.deploy("--json")
    report, _ = json.JSONDecoder().raw_decode(project.output[project.output.index("{") :])
    assert (report["plan"], report["results"]["failed_hosts"]) == ([], [])
