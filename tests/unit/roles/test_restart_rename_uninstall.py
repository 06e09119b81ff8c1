"""Tests whole runs, on in-memory hosts, of `restart`, `uninstall`, a rename, and a change of both driver and image."""

import json

import pytest

from gaudi_fleet.agent.model.usage import HostUsage, UsageRecord

GAUDI = ("g1", "g2", "g3")
MANUAL, NEWER_SOFTWARE = {"promote": "manual", "share": "5%"}, "v0.30.0 is built on 1.24.2"
COUNTS = HostUsage({"llm": (UsageRecord(1, "search", requests=3),)}, ())


def replicas(project):
    return [status.replica for host in GAUDI for status in project.surveys[host].replicas]


def history(project, host="lb"):
    return [(entry.command, entry.result) for entry in project.surveys[host].ledger.history]


def pin_driver(project):
    path = project.folder / "prod.yaml"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"provision": {"drivers": {"gaudi": "1.24.2"}}}))


def rename(project, version="v0.26.0", **keys):
    project.want(version, **keys)
    path = project.folder / "prod.yaml"
    path.write_text(path.read_text().replace('"llm"', '"chat"'))


def test_a_restart_applies_no_edit_and_is_in_the_history(project):
    before = replicas(project)
    project.cli("restart", "llm", "--dry")
    assert (project.events, "llm   restarted   3 replicas, 1 at a time" in project.output) == ([], True)
    project.cli("restart", "llm")
    work = [event for event in project.events if event.split()[1] not in ("lock", "ledger")]
    assert (work, replicas(project)) == (["g1 restart", "g2 restart", "g3 restart"], before)
    assert history(project)[-1] == ("restart llm", "done")


def test_a_restart_stops_at_the_first_replica_that_does_not_come_back(project):
    project.run("restart", "prod.py", "llm", fails=["g2 restart"], status=1)
    assert (project.hosts_with("restart"), history(project)[-1]) == (["g1", "g2"], ("restart llm", "failed"))
    assert "1 replica untouched: llm-3" in project.output


def test_a_restart_neither_pauses_for_a_canary_nor_ends_its_pause(project):
    project.want("v0.30.0", canary=MANUAL)
    project.deploy()
    before = replicas(project)
    project.cli("restart", "llm")
    work = [event for event in project.events if event.split()[1] not in ("lock", "ledger")]
    assert (work, project.events.count("lb ledger")) == (["g1 restart", "g2 restart", "g3 restart"], 2)
    assert (replicas(project), before[0].current.canary.paused) == (before, True)


def test_a_rename_with_a_new_release_pauses_at_its_canary_and_takes_no_further_name_until_promoted(project):
    rename(project, "v0.30.0", canary=MANUAL)
    project.deploy("--data", "remove=llm")
    assert [each.name for each in replicas(project)] == ["chat-1", "llm-2", "llm-3"]
    project.want("v0.30.0", canary=MANUAL)
    project.deploy("--data", "remove=chat", status=2)
    assert "until `promote` or `rollback`" in project.output
    project.cli("promote", "chat")
    assert [each.name for each in replicas(project)] == ["chat-1", "chat-2", "chat-3"]
    assert (project.upgraded(), project.surveys["lb"].ledger.applied.inherited) == (list(GAUDI), {})


@pytest.mark.full
def test_a_renamed_canary_that_is_worse_gets_the_old_release_back(project):
    rename(project, "v0.30.0", canary={"bake": "1h"})
    project.deploy("--data", "remove=llm", fails=["v0.30.0 fails requests"], status=1)
    assert ("clearly worse" in project.output, project.upgraded(), len(replicas(project))) == (True, [], 3)
    project.cli("status")


def test_a_rename_that_fails_serves_on_under_the_new_name_and_the_next_deploy_finishes_it(project):
    rename(project)
    project.deploy(status=2)
    project.deploy("--data", "remove=llm", fails=["g2 swap"], status=1)
    assert (project.hosts_with("remove"), project.hosts_with("record")) == ([], [])
    project.cli("status", "--json")
    assert {each["name"]: each["service"] for each in json.loads(project.output)["replicas"]} == dict.fromkeys(
        ("chat-1", "llm-2", "llm-3"), "chat"
    )
    project.deploy()
    assert [each.name for each in replicas(project)] == ["chat-1", "chat-2", "chat-3"]
    project.deploy()
    assert "Nothing to do." in project.output


@pytest.mark.full
def test_a_rename_loses_no_replica_wherever_the_controller_dies(project):
    rename(project)
    deployed = (project.folder / "hosts.pickle").read_bytes()
    project.deploy("--data", "remove=llm")
    for event in range(len(project.events)):
        (project.folder / "hosts.pickle").write_bytes(deployed)
        project.deploy("--data", "remove=llm", fails=[f"controller dies at event {event}"], status=137)
        listed = {server.split(":")[0] for server in project.surveys["lb"].balancer.servers}
        assert listed >= {each.name for each in replicas(project)}
        project.deploy("--data", "remove=llm")
        assert (project.hosts_with("remove"), {each.service for each in replicas(project)}) == ([], {"chat"})


@pytest.mark.parametrize(("host", "says"), [("g1", "has the replicas llm-1"), ("lb", "is the last balancer")])
def test_a_host_that_serves_is_not_uninstalled(project, host, says):
    project.cli("uninstall", host, status=1)
    assert (says in project.output, {event.split()[1] for event in project.events}) == (True, {"lock"})


def test_a_held_host_is_uninstalled_after_its_counts_have_moved_and_the_ledger_forgets_it(project):
    project.hold("g3")
    project.keep("g3.usage", COUNTS)
    project.cli("uninstall", "g3", "--dry")
    assert (project.events, "would remove replica llm-3" in project.output) == ([], True)
    project.run("uninstall", "prod.py", "g3", fails=["lb adopt"], status=1)
    assert project.hosts_with("discard") == project.hosts_with("uninstall") == []
    project.cli("uninstall", "g3")
    assert project.events.index("lb adopt") < project.events.index("g3 discard") < project.events.index("g3 uninstall")
    ledger = project.surveys["lb"].ledger
    assert ({each.host for each in ledger.placed}, ledger.holds) == ({"g1", "g2"}, ())
    assert (ledger.applied.gaudi, history(project)[-1]) == (("g1", "g2"), ("uninstall g3", "done"))


@pytest.mark.full
def test_the_ledger_moves_from_host_to_host_as_a_fleet_is_taken_down_and_ends_in_a_file(project):
    project.want(replicas=0, allow_downtime=True)
    project.deploy()
    project.keep("lb.usage", COUNTS)
    project.run("uninstall", "prod.py", "lb", fails=[f"{host} ledger" for host in GAUDI], status=1)
    assert ("no other host could store the ledger" in project.output, history(project) != []) == (True, True)
    project.run("uninstall", "prod.py", "lb", fails=[f"{host} is dead" for host in GAUDI], status=1)
    assert "no other host answers" in project.output

    gone = []
    for host in ("lb", *GAUDI):
        project.cli("uninstall", host)
        assert not [event for event in project.events if event.split()[0] in gone]
        gone.append(host)
    assert [each for each in project.surveys.values() if each.ledger or each.fleet] == []
    (file,) = project.folder.glob("prod-records-*.json")
    records = json.loads(file.read_text())
    assert (str(file) in project.output, records["format"]) == (True, 1)
    assert records["usage"]["services"]["llm"][0]["requests"] == 3
    assert records["ledger"]["history"][-1]["command"] == "uninstall g2"


@pytest.mark.parametrize("fails", [[], ["g2 swap"]])
def test_driver_and_image_move_together_host_by_host_and_stop_at_a_failure(project, fails):
    pin_driver(project)
    project.deploy("--data", "reboot=gaudi", fails=[NEWER_SOFTWARE, *fails], status=len(fails))
    work = [event for event in project.events if event.split()[1] in ("driver", "swap")]
    assert work == [f"{host} {event}" for host in GAUDI[: 3 - len(fails)] for event in ("driver", "swap")]
    assert project.upgraded() == (["g1"] if fails else list(GAUDI))


def test_with_a_canary_driver_and_image_must_move_on_one_host_first(project):
    project.want("v0.30.0", canary=MANUAL)
    pin_driver(project)
    project.deploy("--data", "reboot=gaudi", fails=[NEWER_SOFTWARE], status=2)
    assert ("`--data reboot=g1 --limit g1`" in project.output, project.events) == (True, [])
    project.deploy("--data", "reboot=g1", "--limit", "g1", fails=[NEWER_SOFTWARE])
    assert project.upgraded() == project.hosts_with("driver") == ["g1"]
    project.deploy("--data", "reboot=gaudi", fails=[NEWER_SOFTWARE])
    assert (project.upgraded(), project.hosts_with("driver")) == (list(GAUDI), ["g2", "g3"])
