"""Tests how a canary is compared with the old replicas while it serves beside them (its bake).

The tests cover the exact statistical tests, the rules for errors and speed, and how often the verdict is wrong.
"""

import random
from collections import Counter
from dataclasses import replace

import pytest

from gaudi_fleet.agent.model.activity import Latency
from gaudi_fleet.agent.model.replica import Phase
from gaudi_fleet.agent.model.traffic import ResponseCounts
from gaudi_fleet.plan import after_bake, p_values
from gaudi_fleet.plan.bake import MARGIN, BakeVerdict, ErrorCounts, is_enough, judge_errors
from gaudi_fleet.plan.token_times import is_slower
from gaudi_fleet.spec.model import Canary
from support.canary_simulation import SECONDS, Engine, SimulatedBake
from support.simulated import fleet_of, service

LITTLE = "too little traffic to judge its errors"


def test_the_exact_tests_give_the_textbook_figures():
    assert p_values.fisher_exact(4, 4, 0, 4) == pytest.approx(1 / 70)  # Fisher's lady tastes all eight cups rightly,
    assert p_values.fisher_exact(3, 4, 1, 4) == pytest.approx(17 / 70)  # or six.
    assert p_values.fisher_exact(3, 10, 0, 0) == pytest.approx(1)
    assert p_values.binomial_cdf(2, 10, 0.5) == pytest.approx(56 / 1024)
    assert (p_values.binomial_cdf(0, 0, 0.2), p_values.binomial_cdf(3, 9, 1)) == (1, 0)


@pytest.mark.parametrize(
    ("own", "old", "verdict", "enough"),
    [
        ((0, 0), (0, 0), BakeVerdict.NO_WORSE, False),
        ((0, 30), (0, 30), BakeVerdict.NO_WORSE, False),
        ((0, 31), (0, 31), BakeVerdict.NO_WORSE, True),
        ((14, 70), (0, 70), BakeVerdict.WORSE, False),
        ((4, 20), (0, 380), BakeVerdict.WORSE, False),
        ((4, 20), (0, 20), BakeVerdict.IN_DOUBT, False),
        ((10, 200), (0, 200), BakeVerdict.IN_DOUBT, True),
        ((3, 200), (0, 200), BakeVerdict.NO_WORSE, True),
        ((50, 10_000), (0, 190_000), BakeVerdict.NO_WORSE, True),  # It is beyond chance, but within the margin.
        ((300, 1000), (290, 1000), BakeVerdict.NO_WORSE, True),
        ((9, 9), (0, 0), BakeVerdict.IN_DOUBT, False),
    ],
)
def test_errors_are_worse_only_beyond_the_margin_and_beyond_chance(own, old, verdict, enough):
    assert (judge_errors(ErrorCounts(*own), ErrorCounts(*old)), is_enough(ErrorCounts(*own), ErrorCounts(*old))) == (
        verdict,
        enough,
    )


def interval(own_ms, old_ms=20, own_tokens=100, old_tokens=100):
    return Latency(own_ms * own_tokens / 1000, own_tokens), [Latency(old_ms * old_tokens / 1000, old_tokens)]


@pytest.mark.parametrize(
    ("intervals", "slower"),
    [
        ([interval(26)] * 10, True),
        ([interval(26)] * 9, None),
        ([interval(24)] * 40, False),
        ([interval(400)] * 25 + [interval(20)] * 15, False),  # One long conversation has slowed it down.
        ([interval(40, own_tokens=300)] * 40, None),
        ([interval(30)] * 10 + [interval(15, 40, own_tokens=300)] * 30, False),
        ([interval(0, 0)] * 40, False),
    ],
)
def test_a_canary_is_slower_only_if_it_is_so_all_along_at_like_load(intervals, slower):
    assert is_slower(intervals, MARGIN) is slower


def test_only_what_happens_during_the_bake_counts_and_a_reload_loses_none_of_it():
    simulation = SimulatedBake()
    for elapsed, good in enumerate((1000, 1020, 5)):
        engines = [
            Engine(answers=ResponseCounts(good, status_5xx=900 if good > 5 else 0)),
            Engine(answers=ResponseCounts(good)),
        ]
        assert simulation.read(elapsed, engines) is None
    engines[0].answers += ResponseCounts(good=10, status_4xx=500)
    assert simulation.read(SECONDS, engines).text == "it failed 0 of 35 requests, and the old replicas 0 of 25"


def test_a_canary_that_the_ejector_takes_out_is_worse_at_once():
    finding = SimulatedBake().read(0, [Engine(), Engine()], status="NOLB")
    assert (finding.verdict, finding.text.partition(";")[0]) == (BakeVerdict.WORSE, "lb has ejected it")


@pytest.mark.parametrize("trouble", [{"restarts": 4, "cause": "out of memory"}, {"phase": Phase.STALLED}])
@pytest.mark.parametrize(("hosts", "verdict"), [(["g1"], BakeVerdict.WORSE), (["g1", "g2"], None), (["g2"], None)])
def test_a_crash_or_a_stall_counts_against_the_canary_only_if_the_old_replicas_stand(trouble, hosts, verdict):
    simulation, engines = SimulatedBake(), [Engine(), Engine()]
    simulation.world.hosts["g1"]["a-1"] = replace(simulation.world.hosts["g1"]["a-1"], restarts=3)
    assert simulation.read(0, engines) is None
    for replicas in map(simulation.world.hosts.get, hosts):
        replicas |= {name: replace(status, **trouble) for name, status in replicas.items()}
    assert getattr(simulation.read(5, engines), "verdict", None) is verdict


def test_a_canary_that_is_lost_or_cut_off_is_neither_blamed_nor_passed():
    simulation, engines = SimulatedBake(), [Engine(), Engine()]
    assert simulation.read(5, engines, status="DOWN") is None
    assert simulation.read(SECONDS, engines, status="DOWN").verdict is BakeVerdict.CUT_SHORT
    simulation.world.down.add("g1")
    assert simulation.read(5, engines).verdict is BakeVerdict.CUT_SHORT


def test_with_no_traffic_the_bake_ends_on_time_and_says_so():
    finding, seconds = SimulatedBake().run(random.Random(0), [Engine(), Engine()], requests=0)
    assert (finding.verdict, seconds) == (BakeVerdict.NO_WORSE, SECONDS)
    assert finding.gaps == (LITTLE, "too few tokens to judge its time for each token")


@pytest.fixture
def in_doubt():
    simulation, engines = SimulatedBake(), [Engine(), Engine()]
    simulation.read(0, engines)
    engines[0].answers, engines[1].answers = ResponseCounts(8, status_5xx=2), ResponseCounts(10)
    assert simulation.read(SECONDS, engines) is None
    return simulation, engines


def test_a_bake_in_doubt_goes_on_for_three_times_its_length(in_doubt):
    simulation, engines = in_doubt
    assert [simulation.read(elapsed, engines) for elapsed in (2 * SECONDS, 3 * SECONDS - 1)] == [None, None]
    assert simulation.read(3 * SECONDS, engines).verdict is BakeVerdict.IN_DOUBT


def test_a_doubt_is_lifted_only_at_the_end_of_a_whole_length(in_doubt):
    simulation, engines = in_doubt
    engines[0].answers += ResponseCounts(500)
    assert simulation.read(2 * SECONDS - 1, engines) is None
    assert simulation.read(2 * SECONDS, engines).verdict is BakeVerdict.NO_WORSE


def test_a_promotion_also_unmarks_an_earlier_canary_that_was_held_during_its_bake():
    simulation = SimulatedBake(replicas=3)
    simulation.world.hold("g1", "a-1")
    plan = simulation.world.plan(
        fleet_of(service("a", 3, cards=8, version="v0.30.0", canary=Canary(), max_unavailable=2))
    )
    list(simulation.world.carry_out(plan.steps[0]))
    result, records = after_bake.decide(plan.bakes[0], BakeVerdict.NO_WORSE, "", simulation.world.observe(), plan.steps)
    assert result.promoted
    assert {each.name: each.current.canary for each in records.values()} == {"a-1": None, "a-2": None}


def outcomes(bakes, replicas, requests, share, old_fails, fails, slowness):
    """Count the verdicts. A canary that passes with a warning that its fault could not be judged is "warned"."""
    simulation, counts = SimulatedBake(replicas), Counter()
    for seed in range(bakes):
        engines = [Engine(old_fails + fails * (1 - old_fails), slowness)]
        engines += [Engine(old_fails) for _ in range(replicas - 1)]
        finding, _ = simulation.run(random.Random(seed), engines, requests, share)
        warned = any(("each token" if slowness > 1 else "errors") in gap for gap in finding.gaps)
        counts["warned" if finding.verdict is BakeVerdict.NO_WORSE and warned else finding.verdict] += 1
    return counts


@pytest.mark.parametrize(
    ("fails", "slowness", "verdict"),
    [(0, 1, BakeVerdict.NO_WORSE), (0.2, 1, BakeVerdict.WORSE), (0, 1.5, BakeVerdict.WORSE)],
)
def test_a_simulated_canary_passes_unless_it_fails_a_fifth_or_is_slower(fails, slowness, verdict):
    assert outcomes(1, 2, 600, None, 0.02, fails, slowness) == {verdict: 1}


@pytest.mark.full
@pytest.mark.parametrize(
    ("replicas", "requests", "share", "old_fails"),
    [(2, 60, None, 0), (2, 600, None, 0.05), (4, 1200, None, 0.01), (4, 2000, 0.05, 0.01), (4, 1200, 0.5, 0.01)],
)
def test_how_often_a_bake_is_wrong(replicas, requests, share, old_fails):
    """With `-s`, this prints the figures of docs/canary.md."""
    equal, failing, slow = (
        outcomes(bakes, replicas, requests, share, old_fails, *fault)
        for bakes, fault in ((500, (0, 1)), (500, (0.2, 1)), (100, (0, 1.5)))
    )
    print(f"\n{replicas, requests, share, old_fails}\n equal {equal}\n failing {failing}\n slow {slow}")
    assert equal[BakeVerdict.WORSE] + equal[BakeVerdict.IN_DOUBT] <= 2
    assert failing[BakeVerdict.NO_WORSE] <= 2
    assert requests < 600 or failing[BakeVerdict.WORSE] >= 495
