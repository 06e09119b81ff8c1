"""Tests the parts of `gaudi-fleet qualify` that need no engine: its statistics, its host checks and its report."""

import math
import random
from dataclasses import replace

import pytest

from gaudi_fleet.agent.model.doctor import CardUser
from gaudi_fleet.agent.probes.stress.sampler import chi_squared, p_value
from gaudi_fleet.agent.queries.history import EngineHistory
from gaudi_fleet.plan.doctor import CheckResult
from gaudi_fleet.qualify import host, report
from gaudi_fleet.qualify.model import Finding, Grade, Report
from support.ops_fleet import fleet_of, replica
from support.simulated import CARDS
from support.spec_project import in_project  # noqa: F401

PROBABILITIES = {"a": 0.5, "b": 0.25, "c": 0.15, "d": 0.09, "e": 0.01}


@pytest.mark.parametrize(
    ("statistic", "freedom", "chance"),
    [(3.841, 1, 0.05), (5.991, 2, 0.05), (16.266, 3, 0.001), (9.342, 10, 0.5), (43.820, 19, 0.001), (0, 4, 1)],
)
def test_p_values_equal_those_of_the_printed_tables(statistic, freedom, chance):
    assert p_value(statistic, freedom) == pytest.approx(chance, rel=0.001)


def chances(temperature, runs):
    rng, top = random.Random(1), {token: math.log(chance) for token, chance in PROBABILITIES.items()}
    weights = [chance ** (1 / temperature) for chance in PROBABILITIES.values()]
    return [p_value(*chi_squared([(each, top) for each in rng.choices([*top], weights, k=400)])) for _ in range(runs)]


def test_a_fair_sampler_gives_even_p_values_and_a_skewed_one_tiny_ones():
    fair = chances(1, 200)
    assert 80 <= sum(chance < 0.5 for chance in fair) <= 120
    assert sum(chance < 0.05 for chance in fair) <= 20
    assert max(chances(0.5, 10)) < 1e-4


def test_a_model_that_is_sure_of_its_token_leaves_nothing_to_test():
    assert chi_squared([("a", {"a": -0.001})] * 400) == (0, 0)


def test_the_cards_in_use_must_be_the_planned_ones_and_hold_the_engines_memory():
    own = replica(fleet_of(), 1)
    own = replace(own, current=replace(own.current, modules=(0, 3)))  # These have the indexes 0 and 1.
    busy = replace(CARDS, smi=tuple(replace(row, used_mib=90000) for row in CARDS.smi))

    def judged(cards, *indexes):
        users = [CardUser(index, 1, "python3", f"gaudi-engine-{own.name}") for index in indexes]
        return host.cards(own, cards, [*users, CardUser(7, 2, "python3", "gaudi-engine-neighbour-1")])

    assert judged(busy, 0, 1).passed
    assert judged(busy, 0, 3).text == "modules 0,3 were planned, and the engine has opened 0,1"
    assert [judged(busy, *indexes).passed for indexes in ((0, 3), (0,), (0, 1, 2), ())] == [False] * 4
    assert judged(CARDS, 0, 1).text == "hl-smi shows no memory in use on modules 0,3"


def test_only_a_fault_of_the_replicas_own_host_fails_doctor():
    elsewhere, warning = CheckResult("cards", "g10", "a dead card", ""), CheckResult("dkms", "g1", "no build", "", True)
    assert host.doctor("g1", CARDS, [elsewhere, warning]).passed
    assert not host.doctor("g1", CARDS, [replace(elsewhere, where="g1")]).passed


@pytest.mark.parametrize("change", [{"invocation": "b"}, {"ended": True}, {"stalls": 3}])
def test_a_restart_an_exit_or_a_new_stall_fails_stability(change):
    before = EngineHistory("a", stalls=2)
    assert (host.stability(before, before).passed, host.stability(before, replace(before, **change)).passed) == (
        True,
        False,
    )


def test_what_an_engine_wrote_stays_text_in_the_markdown(tmp_path):
    finding = Finding("soak", Grade.FAIL, "a | b\n# c <img src=x> [d](e) `f`")
    report.write(str(tmp_path / "r"), Report(1, 0, "url", "model", {}, (finding,), complete=True))
    assert (
        "\n| soak | fail | 0s | a \\| b # c \\<img src=x\\> \\[d\\](e) \\`f\\` |\n" in (tmp_path / "r.md").read_text()
    )
