"""Tests how a deploy runs the pyinfra operations that users add to deploy.py, and what it does when they fail."""

import re

import pytest

from gaudi_fleet.agent.model.firewall import Firewall
from gaudi_fleet.agent.model.survey import Docker
from gaudi_fleet.roles.sequence import ROLES
from support import REPOSITORY

GAUDI = ["g1", "g2", "g3"]
PLACES = ("plan", *ROLES)


def events_after(project, event):
    return project.events[project.events.index(event) + 1 :]


@pytest.mark.parametrize("after", PLACES)
def test_a_host_on_which_an_operation_fails_is_left_as_it_is_and_the_others_go_on(project, after):
    project.add_operation(after)
    project.deploy(fails=["g1 mine"], status=1)
    assert 'g1: your operation "Mine" failed, so the deploy changes nothing more on this host' in project.output
    assert {event for event in events_after(project, "g1 mine") if event.startswith("g1")} <= {"g1 lock"}
    assert project.upgraded() == (GAUDI if after in ("rollout", "finish") else ["g2", "g3"])
    assert project.surveys["lb"].ledger.history[-1].result == ("done" if after == "finish" else "failed")
    assert "Done." not in project.output


@pytest.mark.parametrize("after", ["plan", "image", "driver"])
def test_an_ignored_error_fails_nothing(project, after):
    project.add_operation(after, "_ignore_errors=True")
    project.deploy(fails=["g1 mine"])
    assert project.upgraded() == GAUDI


def test_ignoring_all_errors_does_not_let_a_host_go_on_after_a_step_of_ours_has_failed(project):
    (project.folder / "config.py").write_text("from pyinfra import config\nconfig.IGNORE_ERRORS = True\n")
    project.deploy(fails=["g2 image"], status=1)
    assert project.hosts_with("release") == project.upgraded() == ["g1", "g3"]


@pytest.mark.parametrize("after", ["plan", "lock", "image", "driver"])
def test_a_failure_beyond_fail_percent_stops_everything(project, after):
    project.add_operation(after)
    project.deploy("--fail-percent", "0", fails=["g2 mine"], status=1)
    assert "Over 0% of hosts failed" in project.output
    assert {event.split()[1] for event in events_after(project, "g2 mine")} <= {"mine", "ledger"}
    assert project.upgraded() == []
    assert project.surveys["lb"].ledger.history[-1].result == ("done" if after == "plan" else "failed")


def test_a_failure_within_fail_percent_stops_only_its_host(project):
    project.add_operation("image")
    project.deploy("--fail-percent", "30", fails=["g2 mine"], status=1)
    assert project.upgraded() == ["g1", "g3"]


@pytest.mark.parametrize(("limit", "upgraded"), [("g1,g2", ["g1"]), ("g2", [])])
def test_a_failure_inside_a_limit(project, limit, upgraded):
    project.add_operation("lock")
    project.deploy(*(f"--limit={host}" for host in limit.split(",")), fails=["g2 mine"], status=1)
    assert 'g2: your operation "Mine" failed' in project.output
    assert project.hosts_with("mine") == limit.split(",")
    assert project.output.endswith("FAILED\n")
    assert project.upgraded() == upgraded
    assert project.surveys["lb"].ledger.history[-1].result == "failed"


def test_a_dry_run_names_the_operation_and_runs_nothing(project):
    project.add_operation("lock")
    project.deploy("--dry", fails=["g2 mine"])
    assert 'note: the plan does not cover your own operations: "Mine"' in project.output
    assert project.events == []


def test_a_failed_fact_fails_its_host(project):
    project.edit("import roles", "import roles; from pyinfra import host; from pyinfra.facts.server import Command")
    project.edit("roles.finish()", 'roles.finish(); host.get_fact(Command, "mine")')
    project.deploy(fails=["g2 mine"], status=1)
    assert "g2: a pyinfra fact failed" in project.output
    assert project.upgraded() == ["g1", "g3"]


def test_a_balancer_on_which_an_operation_fails_keeps_its_configuration(project):
    project.add_operation("replica")
    project.deploy(fails=["lb mine"], status=1)
    assert project.hosts_with("balancer") == []
    assert project.upgraded() == GAUDI  # Swaps keep their ports, so the old configuration still finds them.


def test_no_replica_moves_to_a_port_that_a_failed_balancer_does_not_know(project):
    for host in ("g2", "g3"):
        project.change_host(host, replicas=())
    project.want("v0.30.0", replicas=1)  # A service's only replica is replaced from another host.
    project.add_operation("lock")
    project.deploy(fails=["lb mine"], status=1)
    assert "lb: may be serving with an old configuration" in project.output
    assert project.hosts_with("add") == project.hosts_with("remove") == []


def test_a_host_on_which_an_operation_fails_keeps_its_firewall(project):
    for host in GAUDI:
        project.change_host(host, firewall=Firewall())
    project.add_operation("lock")
    project.deploy(fails=["g2 mine"], status=1)
    assert project.hosts_with("firewall") == ["g1", "g3"]


def test_no_operation_runs_after_the_deploy_has_been_aborted(project):
    project.hold("g3")  # It has no work, so pyinfra does not count it as failed.
    project.edit("roles.weights()", "")
    project.add_operation("lock")
    project.lose_weights_after_the_plan("g2")
    project.deploy(status=1)
    assert "remaining operations of deploy.py are not run" in project.output
    assert project.hosts_with("mine") == []


def test_an_unguarded_operation_runs_on_a_held_host_and_the_plan_says_so(project):
    project.hold("g3")
    project.add_operation("lock")
    project.deploy()
    assert 'note: "Mine" also runs on held hosts (g3); `_if=roles.may_change`' in project.output
    assert project.hosts_with("mine") == [*GAUDI, "lb"]


def test_may_change_keeps_an_operation_off_held_hosts_and_hosts_that_failed_their_checks(project):
    project.hold("g3")
    project.change_host("g2", docker=Docker(error="no answer"))
    project.add_operation("lock", "_if=roles.may_change")
    project.deploy(status=1)
    assert project.hosts_with("mine") == ["g1", "lb"]
    assert "also runs on held" not in project.output


def examples():
    return re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/deploy-py.md").read_text(), re.DOTALL)


def test_the_whole_deploy_py_in_the_manual_does_what_the_page_says(project):
    project.hold("g3")
    project.deploy_py.write_text(examples()[0])
    project.deploy(fails=["g2 check-raid"], status=1)
    assert project.hosts_with("check-raid") == ["g1", "g2"]
    assert project.upgraded() == ["g1"]
    assert project.hosts_with("logger") == ["g1", "lb"]


def test_the_manuals_guard_for_facts_keeps_them_off_a_held_host(project):
    project.hold("g3")
    _, snippet = examples()
    project.edit("roles.preflight()", f"{snippet}roles.preflight()")
    project.deploy()
    assert sorted({event.split()[0] for event in project.events if "uname" in event}) == ["g1", "g2", "lb"]
