"""Tests three awkward deploys: with stricter health checks, from an old git commit, and with the state host down.

No replica may get an edited probe (health check) that any engine fails. A deploy from an older commit must say so. A
run that reaches no state host, which stores a copy of the fleet's deployment record, must still enter the history.
"""

import json
import subprocess

import pytest

STRICTER = {"probes": {"exact": "block"}}


def blocking(project):
    """Return the hosts on whose replica `exact` blocks."""
    suites = {host: each.replicas[0].replica.current.suite for host, each in project.surveys.items() if each.replicas}
    return [host for host, suite in suites.items() if suite.running("exact").mode == "block"]


def commit(project, **keys):
    project.want(**keys)
    git = ["git", "-C", project.folder, "-c", "user.name=ops", "-c", "user.email=ops@example.com"]
    for arguments in (["init", "-q"], ["add", "prod.yaml"], ["commit", "-qm", "Edit"], ["rev-parse", "HEAD"]):
        done = subprocess.run([*git, *arguments], check=True, capture_output=True, text=True)
    return done.stdout.strip()


def test_no_replica_gets_a_probe_that_any_has_failed_and_the_services_steps_wait(project):
    project.want(**STRICTER, replicas=2)
    project.deploy(fails=["g1 trial"], status=1)
    assert (project.hosts_with("trial"), project.hosts_with("remove"), blocking(project)) == (["g1"], [], [])
    project.want(**STRICTER)
    project.deploy(fails=["g3 trial"], status=1)
    assert (project.hosts_with("trial"), blocking(project)) == (["g1", "g2", "g3"], [])
    project.deploy()
    assert (project.hosts_with("swap"), blocking(project)) == ([], ["g1", "g2", "g3"])


@pytest.mark.full
def test_the_history_has_the_commit_and_a_deploy_from_an_older_one_says_so(project):
    older, newer = commit(project), commit(project, port=8002)
    project.deploy()
    subprocess.run(["git", "-C", project.folder, "checkout", "-q", older], check=True)
    project.want(port=8003)
    project.deploy()
    assert f"its commit {older[:12]} is an ancestor of {newer[:12]}" in project.output
    project.cli("history", "--json")
    history = [(entry["commit"], entry["dirty"]) for entry in json.loads(project.output)["history"]]
    assert history[-2:] == [(newer, False), (older, True)]


def test_a_run_that_reaches_no_state_host_is_kept_for_the_history(project):
    project.want(drain_timeout="7m")
    project.deploy(fails=["lb is dead"], status=1)
    assert project.hosts_with("ledger") == ["g1"]
    project.deploy()
    assert [entry.result for entry in project.surveys["lb"].ledger.history] == ["done", "failed", "done"]
    assert project.surveys["g1"].ledger is None
