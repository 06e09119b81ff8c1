"""Tests the output of `status`, the file diffs of `plan`, and the metrics of the gate (the health-check sidecar)."""

import os
from dataclasses import replace

import pytest

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.gate import metrics
from gaudi_fleet.agent.host.replica_files import ReplicaFiles
from gaudi_fleet.agent.model.applied import Applied
from gaudi_fleet.agent.model.balancer import Balancer
from gaudi_fleet.agent.model.file import File, HostFileTexts
from gaudi_fleet.agent.model.probes import Mode, Result, Verdict
from gaudi_fleet.agent.model.replica import EngineStart, GateState, Hold, Phase, Receipt, Status
from gaudi_fleet.agent.queries import file_drift as on_host
from gaudi_fleet.report.file_drift import FileDrift, compare, lines, world_readable
from gaudi_fleet.report.status import ReplicaCounts, fleet_status, row_note
from gaudi_fleet.spec import snapshot
from support.ops_fleet import fleet_of, gaudi, observe, replica
from support.spec_project import in_project, write  # noqa: F401

WRONG = Result("exact", Mode.BLOCK, Verdict.FAIL, "391", "381", 1)


@pytest.fixture
def fleet():
    return fleet_of()


def two(fleet, **options):
    return observe(g1=gaudi(replica(fleet, 1)), g2=gaudi(replica(fleet, 2)), **options)


def test_replica_on_a_silent_host_keeps_its_row_and_counts_as_out(fleet):
    found = fleet_status(fleet, two(fleet, down=["g2"]), {})
    assert [(row.host, row.phase, row.requests) for row in found.replicas] == [
        ("g1", Phase.SERVING, 0),
        ("g2", Phase.UNREACHABLE, None),
    ]
    assert found.services == {"llm": ReplicaCounts(serving=1, wanted=2, held=0)}
    assert [problem.where for problem in found.problems] == ["g2", "llm"]


def test_held_host_is_no_problem_even_when_it_is_down(fleet):
    found = fleet_status(fleet, two(fleet, down=["g2"], holds=[Hold("g2", None, "dead", "me", 0)]), {})
    assert (found.services["llm"], found.problems) == (ReplicaCounts(1, 2, 1), ())


@pytest.mark.parametrize(("status", "view"), [("UP 1/2", "up"), ("MAINT", "closed"), ("DOWN", "down")])
def test_serving_replica_that_gets_nothing_from_a_balancer_is_a_problem(fleet, status, view):
    found = fleet_status(fleet, two(fleet, seen_as=status), {})
    assert found.replicas[0].balancers == {"lb": view}
    problems = ["lacks 2 replicas", "sends nothing to llm-1 on g1", "sends nothing to llm-2 on g2"]
    assert [problem.what for problem in found.problems] == ([] if view == "up" else problems)


@pytest.mark.parametrize(
    ("deployed", "problems"),
    [(("lb",), []), (("lb", "g1"), ["HAProxy is not running", f"{paths.LEDGER} is missing"])],
)
def test_a_new_balancer_or_state_host_is_wanted_only_once_it_has_been_deployed(fleet, deployed, problems):
    observed = two(fleet)
    applied = Applied(snapshot.take(fleet), ("g1", "g2"), deployed, deployed, observed.topology.addresses, "", {})
    observed = replace(
        observed.with_survey("g1", replace(observed.surveys["g1"], fleet="prod", balancer=Balancer("2.6"))),
        topology=replace(observed.topology, balancers=("lb", "g1"), state_hosts=("lb", "g1")),
        remembered=replace(observed.ledger, applied=applied),
    )
    assert [problem.what for problem in fleet_status(fleet, observed, {}).problems] == problems


def test_row_note_has_the_verdict_of_this_release_and_the_cause_of_death(fleet):
    one = replica(fleet, 1)
    observed = observe(g1=gaudi(Status(one, Phase.STARTING, cause="no card\nwas free")))
    receipt = Receipt(one.name, one.current.release, "x", 0, 1, False, (WRONG,))

    def note(receipt):
        return row_note(fleet_status(fleet, observed, {("g1", one.name): receipt}).replicas[0], "5s")

    assert note(receipt) == "failed exact: wanted 391, got 381 5s ago; last exit: no card was free"
    assert note(replace(receipt, release="another")) == "last exit: no card was free"


def edited(there):
    texts = dict.fromkeys(("a", "b"), HostFileTexts({"/unit": there}, {}, {}))
    (found,) = compare(dict.fromkeys(texts, (File("/unit", "one\ntwo\n"),)), texts, {})
    return found


def test_same_edit_on_two_hosts_is_one_diff():
    found = edited("one\nthree\n")
    assert (found.hosts, found.diff) == (("a", "b"), "@@ -1,2 +1,2 @@\n one\n-three\n+two")


@pytest.mark.parametrize(
    "line",
    [
        "Environment=HF_TOKEN=planted",
        'Environment="VLLM_API_KEY=planted"',
        "  --api-key planted \\",
        "Environment=https_proxy=http://me:planted@proxy.example.com",
        'acl ok hdr(x) -m str "Bearer planted"',
        "stats auth admin:planted",
    ],
)
def test_secret_added_by_hand_is_not_shown(line):
    assert "planted" not in edited(f"one\n{line}\n").diff


def test_secret_file_is_neither_asked_for_nor_given(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "UNITS", tmp_path)
    monkeypatch.setattr(paths, "RELEASES", tmp_path)
    secret = File(str(write(tmp_path / "tls.pem", "planted")), "also planted", 0o600)
    os.chmod(secret.path, 0o600)
    assert world_readable([secret]) == ()
    texts = on_host.read((secret.path,))
    (found,) = compare({"a": [secret]}, {"a": texts}, {})
    assert "planted" not in repr((texts, found))


def test_gate_metrics_follow_the_replicas_files(fleet, tmp_path, monkeypatch):
    for name in ("RUN", "RUNS", "REPLICAS", "HOLDS"):
        monkeypatch.setattr(paths, name, tmp_path / name)
    one, files = replica(fleet, 1), ReplicaFiles("llm-1")
    files.save(replace(one, current=replace(one.current, label='a"b\\')))

    def samples():
        page = metrics.page(files).replace('service="llm",replica="llm-1"', "").replace("{,", "{")
        return set(page.replace("gaudi_gate_", "").splitlines())

    assert {"open{} 0", 'phase{phase="stopped"} 1', "restarts_total{} 0"} <= samples()
    files.save_start(EngineStart("now", one.current.release, 0, restarts=3))
    files.save_gate_state(GateState("now", Phase.SERVING, stalls=2))
    files.keep_receipt(Receipt(one.name, one.current.release, "now", 0, 9, True, (replace(WRONG, mode=Mode.WARN),)))
    assert {
        "open{} 1",
        "restarts_total{} 3",
        "stalls_total{} 2",
        'probe_passed{probe="exact",mode="warn"} 0',
        f'release_info{{release="{one.current.release}",image="a\\"b\\\\"}} 1',
    } <= samples()


def test_plan_gives_an_affinity_map_one_line_and_cuts_long_diffs_unless_verbose():
    diff = "\n".join(f"+line {number}" for number in range(100))
    drifts = [FileDrift(("lb1", "lb2"), f"/etc/{name}", diff, True) for name in ("llm.homes", "haproxy.cfg")]
    short = list(lines(drifts))
    assert short[-4:] == [
        "+line 11",
        "(88 more lines, which -v shows)",
        "",
        "/etc/llm.homes on lb1, lb2: a deploy will rewrite this affinity map; -v shows how",
    ]
    assert short.count("+line 0") == 1
    assert list(lines(drifts, verbose=True)).count("+line 99") == 2
