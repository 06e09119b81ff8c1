"""Tests how a deploy copies references (trusted recordings of logprobs) to hosts, and what it does when it cannot."""

import json
import pickle
from dataclasses import replace

from support import STORED
from support.spec_project import TINY

HOSTS = ("g1", "g2", "g3", "lb")


def sources(project):
    """Where the reference that each host has for the release on g1 came from."""
    release = project.surveys["g1"].replicas[0].replica.current.release
    found = [pickle.loads((project.folder / f"{host}-llm-{release}.reference").read_bytes()) for host in HOSTS]
    assert {each.excuse for each in found} == {""}
    return {each.reference.source for each in found}


def forget(project):
    for host in HOSTS:
        project.change_host(host, references={})


def test_all_hosts_get_one_replicas_recording_and_an_upgrade_inherits_it(project):
    (first,) = sources(project)
    project.deploy()
    print(project.output)
    assert (first.startswith("v0.26.0 on g"), sources(project)) == (True, {first})


def test_accept_drift_shows_the_figures_and_takes_the_canarys_recording(project):
    project.deploy("--data", "accept-drift=llm")
    assert "g1 llm-1  drift: the figures" in project.output
    assert sources(project) == {"v0.30.0 on g1 llm-1"}


def test_a_reference_is_recorded_before_anything_stops_and_its_failure_stops_nothing(project):
    forget(project)
    project.deploy(fails=["g1 record"], status=1)
    assert ("--data accept-drift=llm" in project.output, project.hosts_with("swap")) == (True, [])
    project.deploy()
    assert project.events.index("g1 record") < project.events.index("g1 swap")


def test_a_host_that_cannot_store_the_reference_does_not_start_the_release(project):
    project.deploy(fails=["g2 reference"], status=1)
    assert project.upgraded() == ["g1", "g3"]


def test_accept_drift_for_no_service_is_refused_before_a_replica_stops_in_vain(project):
    project.deploy("--data", "accept-drift=llm,lm", status=2)
    assert ("accept-drift: lm is not a service; did you mean llm?" in project.output, project.events) == (True, [])


def test_a_serving_replica_that_disagrees_with_itself_gives_its_reference_with_a_warning(project):
    forget(project)
    project.deploy(fails=["g1 is unsteady"])
    assert "warning: g1 llm-1 disagrees with itself" in project.output


def probe_with_a_file(project, *flags, status=0):
    """Return the hosts on which the drift probe ran."""
    trusted = json.loads((STORED / "drift-1/reference.json").read_text()) | {"model": TINY}
    (project.folder / "gpu.json").write_text(json.dumps(trusted))
    project.cli("probe", "llm", "--reference", "gpu.json", *flags, status=status)
    return project.hosts_with("probe-drift")


def test_a_file_is_compared_with_replicas_that_were_deployed_before_there_was_a_drift_probe(project):
    for host in HOSTS[:3]:
        (status,) = project.surveys[host].replicas
        current = status.replica.current
        suite = replace(current.suite, choices=tuple(each for each in current.suite.choices if each.name != "drift"))
        old = replace(status.replica, current=replace(current, suite=suite))
        project.change_host(host, replicas=(replace(status, replica=old),))
    assert probe_with_a_file(project, "--only", "drift") == probe_with_a_file(project, "--fatal") == ["g1", "g2", "g3"]


def test_a_file_is_compared_with_a_serving_replica_that_lacks_the_fix_only_with_fatal(project):
    project.want(fixes={"skip": ["prompt-logprobs"]})
    project.deploy()
    assert probe_with_a_file(project, "--only", "drift", status=1) == []
    assert "hold it first, or add --fatal" in project.output
    assert probe_with_a_file(project, "--fatal") == ["g1", "g2", "g3"]
