"""Tests the speed probe, a check that fails a new version of a service if it decodes more slowly than the last one."""

import pytest

from gaudi_fleet.agent import codec
from gaudi_fleet.agent.model.probes import Result, Verdict
from gaudi_fleet.agent.probes import SettingError, choose, run
from gaudi_fleet.agent.probes.builtin import PROBES, speed
from gaudi_fleet.agent.probes.timing import Timing
from support.standin import GEMMA, PLAIN, serving


@pytest.fixture(scope="module")
def standin(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("speed"), GEMMA) as engine:
        yield engine


@pytest.fixture
def engine(standin, monkeypatch):
    monkeypatch.setattr(speed, "PAUSE_SECONDS", 0)
    standin.set_faults()
    return standin


@pytest.fixture(scope="module")
def previous(tmp_path_factory):
    """What another start of the same engine recorded."""
    with serving(tmp_path_factory.mktemp("previous"), GEMMA) as engine:
        return probe(engine)


def probe(engine, live=False, **settings):
    suite = choose(GEMMA.subject, dict.fromkeys(PROBES, "off"), {"speed": {"mode": "block", **settings}})
    return run(engine.url, suite, live=live)[0]


def test_without_a_baseline_it_records_a_figure_that_survives_encoding(previous):
    assert previous.verdict is Verdict.PASS
    assert previous.measured == f"{previous.figure:.1f} tokens/s per stream"
    assert codec.loads(Result, codec.dumps(previous)) == previous


def test_it_follows_the_warm_up_and_only_drift_follows_it():
    assert [choice.name for choice in choose(GEMMA.subject).choices[-3:]] == ["warm-up", "speed", "drift"]


def test_half_speed_is_refused_after_three_readings(engine, previous):
    engine.set_faults("half-speed")
    result = probe(engine, baseline=previous.figure)
    assert result.blocks
    assert f"({previous.figure:.1f} less 15%)" in result.limit
    assert result.measured.count("then") == 2


@pytest.mark.parametrize("turn", [n if n < 2 else pytest.param(n, marks=pytest.mark.full) for n in range(20)])
def test_an_equal_engine_passes(engine, previous, turn):
    result = probe(engine, baseline=previous.figure)
    assert result.verdict is Verdict.PASS, result


@pytest.mark.parametrize(
    ("readings", "settings", "figure"),
    [
        ([85], {}, 85),
        ([84, 84, 84], {}, None),
        ([50, 60, 99], {}, 99),
        ([50], {"tolerance": "50%"}, 50),
        ([94, 94, 94], {"tolerance": 0.05}, None),
        ([10], {"live": True}, 10),
    ],
)
def test_a_slow_reading_is_taken_again(engine, monkeypatch, readings, settings, figure):
    left = list(readings)
    monkeypatch.setattr(speed, "steady_rate", lambda _: left.pop(0))
    result = probe(engine, baseline=100, max_tokens=4, **settings)
    assert (result.figure, result.blocks, left) == (figure, figure is None, [])


@pytest.mark.parametrize(
    ("rounds", "figure"), [([50, 51], 50.5), ([2, 30, 50, 50], 50), ([10, 90, 20, 80, 30, 70, 50], 50)]
)
def test_noisy_rounds_are_repeated_until_two_agree(rounds, figure):
    left = list(rounds)
    assert (speed.steady_rate(lambda: left.pop(0)), left) == (figure, [])


@pytest.mark.parametrize(
    ("arrivals", "tokens"),
    [
        ([n / 50 for n in range(16)], 16),
        ([max(n, 3) / 50 for n in range(16)], 16),  # the client was late for the first four
        ([n / 50 + 60 * (n > 0) for n in range(16)], 16),  # a graph compiled after the first
        ([n / 25 for n in range(8)], 16),  # two tokens to an event
    ],
)
def test_the_rate_ignores_a_few_disturbed_events(arrivals, tokens):
    assert speed.decode_rate(Timing(0, tuple(arrivals), tokens, None, None)) == pytest.approx(50)


def test_an_answer_that_cannot_be_timed_blocks_only_against_a_baseline(engine, monkeypatch):
    monkeypatch.setattr(speed, "time_answer", lambda *_: Timing(0, (1.0,), 16, None, None))
    assert (probe(engine).verdict, probe(engine).figure) == (Verdict.PASS, None)
    assert probe(engine, baseline=50).verdict is Verdict.INCONCLUSIVE


@pytest.mark.parametrize("wrong", [{"tolerance": t} for t in (15, 0, 1, "100%", "-5%", True)] + [{"baseline": 0}])
def test_a_setting_out_of_range_is_refused(wrong):
    with pytest.raises(SettingError):
        choose(PLAIN.subject, {"speed": wrong})
