"""Tests that the gate (an engine's health-check sidecar) tracks the engine's recent time per token."""

from gaudi_fleet.agent.gate.token_latency import INTERVALS_KEPT, LatencyMeter
from gaudi_fleet.agent.model.activity import Latency, LatencyInterval
from gaudi_fleet.agent.model.replica import EngineStart
from gaudi_fleet.lab.standins.engine.core import TOKENS_PER_SECOND
from support.standin import until

from .test_scope import hosting  # noqa: F401


def test_weeks_of_quick_tokens_do_not_hide_a_slow_minute():
    meter = LatencyMeter("one", watch_interval=5)
    assert meter.note(600, Latency(80_000, 1_000_000)) is None
    assert meter.note(630, Latency(80_030, 1_000_040)) is None
    assert meter.note(660, Latency()) is None  # The engine gave no metrics.
    assert meter.note(665, Latency(80_060, 1_000_080)).intervals == (LatencyInterval(10, Latency(60, 80)),)


def test_idle_engine_causes_no_write_but_that_which_forgets_its_last_interval():
    meter = LatencyMeter("one", watch_interval=5)
    meter.note(0, Latency(1, 10))
    written = {minute: pace for minute in range(1, 60) if (pace := meter.note(60 * minute, Latency(2, 20)))}
    assert {minute: len(pace.intervals) for minute, pace in written.items()} == {1: 1, INTERVALS_KEPT + 1: 0}


def test_gate_notes_the_pace_of_the_start_that_is_running(hosting):  # noqa: F811
    host = hosting()
    with host.start() as files:

        def has_noted_an_answer():
            host.engine.json("/v1/completions", {"prompt": "Hi", "max_tokens": TOKENS_PER_SECOND, "ignore_eos": True})
            return files.recent_intervals()

        until(has_noted_an_answer, 60)
    assert all(each.each_token.seconds > 0 for each in files.recent_intervals())
    files.save_start(EngineStart("another", "r1", 0))
    assert files.recent_intervals() == ()
