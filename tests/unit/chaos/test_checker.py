"""Tests that the chaos checker finds each kind of broken guarantee in a made-up history.

An injected fault may excuse failures only on its own host or link, and only in its own window of time.
"""

import ast
import json
import sys
from dataclasses import asdict

import pytest

from chaos import checker
from chaos.checker import convergence, exit_status, failed_requests, floor, probed_first
from chaos.checker.history import CLIENTS, CONTROLLER, EVERYBODY, STRANGER_KEY, load
from support import REPOSITORY

from .story import END, NEW, Story


@pytest.fixture
def story():
    return Story()


def test_the_checker_imports_only_itself_and_the_standard_library():
    for path in REPOSITORY.glob("tests/chaos/checker/*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        names += ["." * node.level or node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        assert [n for n in names if n != "." and n.partition(".")[0] not in sys.stdlib_module_names] == [], path


def test_a_healthy_fleet_has_no_violation(story):
    story.engine("g1"), story.engine("g2")
    story.finish()
    assert checker.judge(story.history()) == []


def test_an_empty_history_does_not_pass(story):
    assert "not finished" in story.told(convergence)
    story.finish()
    assert "reached 0 of 2" in story.told(exit_status)


def test_a_history_is_read_from_its_files_without_a_line_that_was_cut_short(story, tmp_path):
    (tmp_path / "setting.json").write_text(json.dumps(asdict(story.history().setting)))
    (tmp_path / "engines/g1").mkdir(parents=True)
    events = [
        {"at": 1, "event": "start", "fingerprint": "g1/20001/old", "model": "a/model"},
        {"at": 2, "event": "request", "id": "r1", "faults": ["miss-needle"]},
        {"at": 3, "event": "alive"},
    ]
    (tmp_path / "engines/g1/1.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in events) + '{"at": 4')
    (engine,) = load(tmp_path).engines
    assert (str(engine), engine.end, engine.traffic) == ("gemma at g1:20001 (old)", 3, [(2, "r1", True)])


class TestProbedFirst:
    def test_an_engine_that_was_never_probed(self, story):
        story.engine("g1", probed=False)
        assert "before its probes" in story.told(probed_first)

    def test_the_probes_of_the_process_before_do_not_count(self, story):
        story.engine("g1", end=50)
        story.request(55.5, engine=story.engine("g1", start=55))
        assert "before its probes" in story.told(probed_first)

    def test_an_engine_that_was_wrong_from_its_start_has_no_grace(self, story):
        story.fault("wrong-answers", 50, 55, "g1")
        story.engine("g1", start=50, wrong=(50, 55))
        assert "never answered rightly" in story.told(probed_first)

    @pytest.mark.parametrize(("closed", "found"), [(58, False), (62, True)])
    def test_an_engine_that_turns_wrong_has_until_the_watchdog_must_know(self, story, closed, found):
        story.fault("wrong-answers", 50, 70, "g1")
        story.engine("g1", wrong=(50, 70), silent=(closed, 70))
        assert ("the watchdog" in story.told(probed_first)) == found


class TestFailedRequests:
    @pytest.mark.parametrize(
        ("kind", "at", "where", "explained"),
        [
            ("crash-engine", 50, {"host": "g1", "port": 20000}, True),
            ("crash-engine", 50, {"host": "g1", "port": 20001}, False),
            ("crash-engine", 50, {"host": "g2"}, False),
            ("crash-engine", 45, {"host": "g1"}, False),
            ("crash-engine", 52, {"host": "g1"}, False),
            ("power-cut", 50, {"host": "g1"}, True),
            ("reboot", 50, {"host": "g1"}, False),
            ("reboot", 50, {"host": "lb1"}, True),
            ("crash-balancer", 50, {"host": "lb2"}, False),
            ("crash-balancer", 48, {"host": "lb1"}, False),
            ("stall-engine", 40, {"host": "g1", "end": 60}, True),
            ("stall-engine", 30, {"host": "g1", "end": 60}, False),
            ("stall-engine", 40, {"host": "g1", "end": 60, "service": "laguna"}, False),
            ("partition", 50, {"host": "g1", "peer": "lb1", "end": 60}, True),
            ("partition", 50, {"host": "g1", "peer": EVERYBODY, "end": 60}, True),
            ("partition", 40, {"host": "lb1", "peer": CLIENTS, "end": 60}, True),
            ("partition", 50, {"host": "g1", "peer": "lb2", "end": 60}, False),
            ("partition", 50, {"host": "lb1", "peer": CONTROLLER, "end": 60}, False),
            *((kind, 50, {"host": "g1", "end": 60}, False) for kind in ("full-disk", "damage", "hang-gate")),
            ("kill-controller", 50, {}, False),
        ],
    )
    def test_a_cut_stream(self, story, kind, at, where, explained):
        story.request(49.5, "lb1", story.engine("g1"), "cut", seconds=1)
        story.fault(kind, at, **where)
        assert bool(story.told(failed_requests)) != explained

    @pytest.mark.parametrize(("at", "explained"), [(55, True), (90, False)])
    def test_the_crash_of_the_only_replica_explains_refusals_for_as_long_as_a_start_may_take(
        self, story, at, explained
    ):
        story.engine("g1", end=50)
        story.fault("crash-engine", 50, host="g1")
        story.request(at, error="HTTP 503", status=503)
        assert bool(story.told(failed_requests)) != explained

    def test_a_crash_explains_no_refusal_while_another_replica_serves(self, story):
        story.engine("g1", end=50), story.engine("g2")
        story.fault("crash-engine", 50, host="g1")
        story.request(55, error="HTTP 503", status=503)
        assert "failed at no engine" in story.told(failed_requests)

    def test_a_partition_explains_nothing_once_the_replica_is_back(self, story):
        story.engine("g1", silent=(40, 51))
        story.fault("partition", 40, 50, "g1", peer="lb1")
        story.request(50.5, error="HTTP 503", status=503)
        assert not story.told(failed_requests)
        story.request(58, error="HTTP 503", status=503)
        assert story.told(failed_requests)

    @pytest.mark.parametrize(("port", "explained"), [(20000, True), (20001, False)])
    def test_a_damaged_file_may_take_out_only_its_own_replica(self, story, port, explained):
        story.engine("g1", silent=(50, 70))
        story.fault("damage", 50, host="g1", service="gemma", port=port)
        story.request(60, error="HTTP 503", status=503)
        assert bool(story.told(failed_requests)) != explained

    def test_a_damaged_balancer_may_stay_down_only_after_a_restart(self, story):
        story.engine("g1")
        story.fault("damage", 40, host="lb1")
        story.request(80, error="refused", status=0)
        assert story.told(failed_requests)
        story.fault("crash-balancer", 50, host="lb1")
        assert not story.told(failed_requests)
        story.command("deploy", 60, 65)
        assert story.told(failed_requests)

    def test_a_stranger_must_not_get_through(self, story):
        story.request(50, engine=story.engine("g1"), key=STRANGER_KEY)
        assert "no valid key" in story.told(failed_requests)


class TestFloor:
    def test_one_at_a_time_is_fine_and_two_at_once_is_not(self):
        for second_stop, found in ((60, False), (52, True)):
            story = Story(replicas=3)
            story.engine("g1", end=50), story.engine("g1", start=55, image=NEW)
            story.engine("g2", end=second_stop), story.engine("g3")
            story.finish()
            assert ("the floor is 2" in story.told(floor)) == found

    @pytest.mark.parametrize(
        ("kind", "start", "where", "found"),
        [
            ("partition", 30, {"peer": "lb2"}, True),
            ("partition", 30, {"peer": CONTROLLER}, True),
            ("partition", 30, {"peer": "depot"}, False),
            ("partition", 45, {"peer": "lb2"}, False),
            ("hang-gate", 30, {}, True),
            ("full-disk", 30, {}, False),
        ],
    )
    def test_a_replica_that_is_known_to_be_out_counts_against_the_budget(self, story, kind, start, where, found):
        story.engine("g1", end=50), story.engine("g2")
        story.fault(kind, start, 70, "g2", **where)
        story.finish()
        assert ("g1:20000 (old) was stopped" in story.told(floor)) == found

    def test_a_balancer_that_does_not_answer_has_no_say(self, story):
        story.engine("g1", end=50), story.engine("g2")
        story.fault("partition", 30, 70, "lb2", peer=EVERYBODY)
        story.finish()
        assert not story.told(floor)

    @pytest.mark.parametrize(("crash", "found"), [(30, True), (48, False)])
    def test_a_crash_after_the_decision_is_not_our_doing(self, story, crash, found):
        story.engine("g1", end=50), story.engine("g2", end=crash)
        story.fault("crash-engine", crash, host="g2")
        story.finish()
        assert bool(story.told(floor)) == found

    def test_a_held_replica_lowers_the_floor(self):
        story = Story(replicas=3)
        story.engine("g1", end=50), story.engine("g2", silent=(24, END)), story.engine("g3")
        story.command("hold", 20, 25, host="g2")
        story.finish()
        assert not story.told(floor)

    def test_a_hold_must_leave_a_replica(self, story):
        story.engine("g1", silent=(53, END)), story.engine("g2")
        story.command("hold", 50, 55, host="g1")
        assert not story.told(floor)
        story.fault("partition", 30, 70, "g2", peer="lb1")
        assert "the last that served" in story.told(floor)


class TestExitStatus:
    @pytest.mark.parametrize("verb", ["deploy", "status", "heal"])
    @pytest.mark.parametrize(("status", "start", "found"), [(0, 30, True), (1, 30, False), (0, 58, False)])
    def test_status_0_needs_every_replica_unless_the_fault_is_too_new(self, story, verb, status, start, found):
        story.engine("g1"), story.engine("g2", silent=(start, 70))
        story.fault("partition", start, 70, "g2", peer=EVERYBODY)
        story.command(verb, 55, 60, status)
        assert ("reached 1 of 2" in story.told(exit_status)) == found

    def test_an_edit_that_waits_fails_a_deploy_but_not_status(self, story):
        story.engine("g1"), story.engine("g2")
        story.command("deploy", 40, 45, 1, replicas=3)
        story.command("status", 50, 55, replicas=3)
        assert not story.told(exit_status)
        story.command("deploy", 60, 65, replicas=3)
        assert "reached 2 of 3" in story.told(exit_status)

    def test_a_hold_is_allowed_for_until_it_has_ended(self, story):
        story.engine("g1"), story.engine("g2", silent=(24, END))
        story.command("hold", 20, 25, host="g2")
        story.command("status", 30, 32, holds=["g2"])
        assert not story.told(exit_status)
        story.command("unhold", 40, 45, host="g2")
        story.command("status", 60, 62, holds=["g2"])
        assert "reached 1 of 2" in story.told(exit_status)
        assert "lists a hold on g2" in story.told(exit_status)

    def test_heal_may_hold_only_a_host_that_is_lost(self, story):
        story.engine("g1"), story.engine("g2")
        story.command("heal", 50, 55)
        story.command("status", 60, 62, holds=["g3"])
        assert "lists a hold on g3" in story.told(exit_status)
        story.fault("partition", 40, 70, "g3", peer=EVERYBODY)
        assert not story.told(exit_status)

    def test_a_hold_that_succeeded_must_last(self, story):
        story.engine("g1"), story.engine("g2", silent=(24, 80))
        story.command("hold", 20, 25, host="g2")
        assert "hold gave 0" in story.told(exit_status)

    def test_a_deploy_must_bring_its_image_and_its_keys(self, story):
        story.engine("g1", image=NEW, start=40)
        story.request(55.5, engine=story.engine("g2"), key="key-1")
        story.request(55.5, "lb2", error="HTTP 401", status=401, key="key-2")
        story.command("deploy", 50, 55, image=NEW, keys=["key-2"])
        for words in ("g2:20000 (old) still answers", "lb1 takes the revoked key", "lb2 refuses the key"):
            assert words in story.told(exit_status)

    @pytest.mark.parametrize(
        ("ending", "words"),
        [({"status": None}, "did not end"), ({"status": 2}, "gave 2"), ({"status": 1, "output": "Traceback"}, "trace")],
    )
    def test_a_command_must_end_in_good_order(self, story, ending, words):
        story.command("deploy", 50, 55, **ending)
        assert words in story.told(exit_status)


class TestConvergence:
    def test_one_deploy_must_succeed_and_leave_no_hold_and_no_orphan(self, story):
        story.engine("g1"), story.engine("g2"), story.engine("g3", silent=(50, END))
        story.finish(status=1, holds=["g2"])
        for words in ("deploy gave 1", "holds remain on g2", "should have 2 engines"):
            assert words in story.told(convergence)
