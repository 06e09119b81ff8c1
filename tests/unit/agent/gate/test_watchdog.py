"""Tests the watchdog, which detects that a serving vLLM engine has stalled or has begun to answer wrongly."""

import re
import signal
from dataclasses import replace
from types import SimpleNamespace

import pytest

from gaudi_fleet.agent.gate import watchdog
from gaudi_fleet.agent.gate.watchdog import (
    Health,
    Watchdog,
    WatchdogState,
    after_outcome,
    after_reading,
    judge,
    question_is_due,
)
from gaudi_fleet.agent.model.timers import Timers
from gaudi_fleet.agent.probes import choose
from gaudi_fleet.agent.probes.counters import EngineCounters, parse_metrics
from gaudi_fleet.agent.probes.recheck import RecheckResult, RecheckVerdict
from support.standin import EMBEDDER, GEMMA, LAGUNA, RERANKER, VERSIONS, recording, serving, until

TIMERS = Timers()
QUICK = Timers(stall_timeout=0.5, stall_restart=1.5, recheck_interval=0.05)
PATIENT = Timers(recheck_interval=0.05)
WRONG, RIGHT = RecheckResult(RecheckVerdict.WRONG, "got 381"), RecheckResult(RecheckVerdict.RIGHT)
LATE, UNCLEAR = RecheckResult(RecheckVerdict.LATE, "a timeout"), RecheckResult(RecheckVerdict.UNCLEAR, "still thinking")


def watched(seconds, reading_at, watch=None, start=0):
    watch = watch or WatchdogState(asked_at=0)
    for now in range(start, start + seconds + 1, 5):
        watch = after_reading(watch, reading_at(now), now)
    return watch


def state(watch):
    return judge(watch, TIMERS).state


@pytest.mark.parametrize(("seconds", "expected"), [(180, Health.FINE), (185, Health.STALLED), (905, Health.HUNG)])
def test_pending_requests_without_a_step_are_a_stall_and_then_a_hang(seconds, expected):
    assert state(watched(seconds, lambda now: EngineCounters(7, pending=2))) is expected


def test_one_step_ends_a_stall():
    stalled = watched(300, lambda now: EngineCounters(7, pending=2))
    assert state(after_reading(stalled, EngineCounters(8, pending=2), 305)) is Health.FINE


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(("stops_at", "expected"), [(1000, Health.FINE), (500, Health.STALLED)])
def test_a_long_prefill_is_progress_for_as_long_as_the_cache_fills(version, stops_at, expected):
    idle = recording(version, "metrics")["response"]["body"]

    def reading_at(now):
        text = re.sub(r"(?m)^(vllm:num_requests_running\{.*) \S+$", r"\1 1.0", idle)
        used = (1 + min(now, stops_at)) * 1e-8  # written with a negative exponent
        return parse_metrics(re.sub(r"(?m)^(vllm:kv_cache_usage_perc\{.*) \S+$", rf"\1 {used}", text))

    assert state(watched(1000, reading_at)) is expected


def test_an_idle_engine_has_not_stalled_when_its_first_request_arrives():
    assert state(watched(3600, lambda now: EngineCounters(7, pending=now > 3500))) is Health.FINE


def test_a_saturated_engine_stays_in_though_the_question_times_out_in_its_queue():
    watch = after_outcome(WatchdogState(asked_at=0, unanswered=True), LATE)
    finding = judge(watched(3600, lambda now: EngineCounters(now // 120, pending=500), watch), TIMERS)
    assert (finding.state, finding.detail) == (Health.DOUBT, "a timeout")


@pytest.mark.parametrize("reading", [EngineCounters(7, pending=0), EngineCounters(problem="a timeout", silent=True)])
def test_an_unanswered_question_is_a_pending_request_when_the_gauges_show_none(reading):
    assert state(watched(200, lambda now: reading, WatchdogState(asked_at=0, unanswered=True))) is Health.STALLED


def test_unreadable_counters_neither_prove_a_stall_nor_end_one():
    refused = EngineCounters(problem="no connection")
    for seconds, expected in ((100, Health.DOUBT), (200, Health.STALLED)):
        watch = watched(seconds, lambda now: EngineCounters(7, pending=1))
        assert state(watched(3600, lambda now: refused, watch, start=seconds)) is expected


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        ([WRONG, WRONG], Health.DOUBT),
        ([WRONG, WRONG, WRONG], Health.WRONG),
        ([WRONG, WRONG, RIGHT, WRONG], Health.DOUBT),
        ([WRONG, LATE, WRONG, UNCLEAR, WRONG], Health.WRONG),
        ([UNCLEAR, LATE] * 5, Health.DOUBT),
        ([WRONG, WRONG, WRONG, LATE], Health.WRONG),
        ([WRONG, RIGHT], Health.FINE),
    ],
)
def test_only_three_wrong_answers_in_a_row_are_proof(outcomes, expected):
    watch = WatchdogState(asked_at=0)
    for outcome in outcomes:
        watch = after_outcome(watch, outcome)
    assert state(watch) is expected


def test_the_question_comes_on_schedule_and_sooner_on_suspicion():
    calm = WatchdogState(asked_at=0)
    assert [question_is_due(calm, now, TIMERS) for now in (299, 300)] == [False, True]
    assert question_is_due(after_outcome(calm, WRONG), 5, TIMERS)
    assert question_is_due(replace(calm, no_progress_for=90), 95, TIMERS)


@pytest.mark.parametrize("version", VERSIONS)
def test_the_counters_are_read_from_real_metrics(version):
    text = recording(version, "metrics")["response"]["body"]
    assert parse_metrics(text).steps > 300
    assert parse_metrics(text.replace("} 0.0", "} 2.0")).pending == 4  # not those "by_reason" again
    assert parse_metrics("vllm:iteration_tokens_total_count 1.234567e+06\n").steps == 1234567
    assert "--disable-log-stats" in parse_metrics("python_info 1.0\n").problem


def sees(dog, health):
    return until(lambda: (finding := dog.check()).state is health and finding)


@pytest.mark.parametrize("fault", ["stall", "idle-stall"])
def test_an_engine_that_hangs_is_found_and_so_is_its_recovery(tmp_path, fault):
    with serving(tmp_path, GEMMA) as engine:
        dog = Watchdog(engine.url, choose(GEMMA.subject), QUICK)
        sees(dog, Health.FINE)
        engine.set_faults(fault)
        assert "no step for" in sees(dog, Health.HUNG).detail
        engine.set_faults()
        sees(dog, Health.FINE)


def test_a_stall_outlasts_its_watchdog_and_ends_with_the_next_step(tmp_path):
    with serving(tmp_path, GEMMA) as engine:
        engine.set_faults("stall")
        dog = Watchdog(engine.url, choose(GEMMA.subject), TIMERS)
        dog.resume_stall()
        assert dog.check().state is Health.STALLED
        engine.set_faults()
        sees(dog, Health.FINE)


def test_a_frozen_api_server_is_a_stall_too(tmp_path, monkeypatch):
    monkeypatch.setattr(watchdog, "METRICS_SECONDS", 0.2)
    with serving(tmp_path, GEMMA) as engine:
        dog = Watchdog(engine.url, choose(GEMMA.subject), QUICK)
        engine.process.send_signal(signal.SIGSTOP)
        sees(dog, Health.HUNG)
        engine.process.send_signal(signal.SIGCONT)
        sees(dog, Health.FINE)


@pytest.mark.parametrize(
    ("kind", "fault", "evidence"),
    [
        (LAGUNA, "miscount", "23 x 17: wanted 391, got 381"),
        (GEMMA, "miss-needle", "a code in a short prompt"),
        (EMBEDDER, "constant-embedding", "the paraphrase nearer"),
        (RERANKER, "constant-scores", "the answer first"),
    ],
)
def test_an_engine_that_goes_wrong_is_found_with_its_answer(tmp_path, kind, fault, evidence):
    with serving(tmp_path, kind, faults=[fault]) as engine:
        dog = Watchdog(engine.url, choose(kind.subject, {"exact": "block"}), PATIENT)
        assert evidence in sees(dog, Health.WRONG).detail


def test_a_probe_that_only_warns_never_closes_the_gate(tmp_path):
    with serving(tmp_path, GEMMA, faults=["miscount"]) as engine:
        dog, codes = Watchdog(engine.url, choose(GEMMA.subject), PATIENT), set()

        def asked_often():
            codes.add(dog.check().state)
            with engine.send("/metrics") as response:
                return parse_metrics(response.read().decode()).steps > 200  # about 25 steps a time

        until(asked_often)
        assert codes == {Health.FINE, Health.DOUBT}


def test_a_question_that_timed_out_in_a_full_queue_waits_for_the_next_interval(monkeypatch):
    clock, asked = SimpleNamespace(now=0), []
    monkeypatch.setattr(watchdog, "time", SimpleNamespace(monotonic=lambda: clock.now))
    dog = Watchdog("", choose(GEMMA.subject), TIMERS)
    dog._read = lambda: EngineCounters(steps=clock.now, pending=500)
    dog._ask = lambda: None
    for clock.now in range(0, 1000, 5):
        if asked and clock.now == asked[-1] + TIMERS.stall_timeout:
            dog._outcomes.put(LATE)
        idle = not dog._asking or not dog._outcomes.empty()
        dog.check()
        asked += [clock.now] if idle and dog._asking else []
    assert asked == [300, 780]


def test_closing_withdraws_the_question(tmp_path):
    with serving(tmp_path, GEMMA, faults=["stall"]) as engine:

        def pending():
            with engine.send("/metrics") as response:
                return parse_metrics(response.read().decode()).pending

        dog = Watchdog(engine.url, choose(GEMMA.subject), PATIENT)
        until(lambda: dog.check() and pending())
        dog.close()
        assert until(lambda: pending() == 0)
