"""Tests that a seed determines a chaos run's schedule, and that a few seeds cover every operation and fault."""

import hashlib

import pytest

from chaos import schedule
from chaos.nemesis import Nemesis
from chaos.operations import Operator


def faults(drawn):
    return [fault for each in drawn.rounds for lane in each.lanes for fault in lane]


def test_a_seed_gives_the_same_schedule_in_every_process():
    assert hashlib.sha256(str(schedule.draw(1)).encode()).hexdigest()[:8] == "2acdeb47"
    assert schedule.draw(1).rounds != schedule.draw(2).rounds


@pytest.mark.parametrize("seed", range(1, 11))
def test_a_seed_has_twenty_faults_in_two_lanes(seed):
    drawn = schedule.draw(seed)
    assert len(faults(drawn)) >= 20
    assert {len(each.lanes) for each in drawn.rounds} == {2}


def test_ten_seeds_have_every_operation_several_times():
    verbs = [op.verb for seed in range(1, 11) for each in schedule.draw(seed).rounds for op in each.operations]
    for verb in ("upgrade", "scale", "hold", "unhold", "rollback", "heal", "change-key", "status"):
        assert verbs.count(verb) >= 3, verb
        assert hasattr(Operator, verb.replace("-", "_"))


def test_ten_seeds_have_every_kind_of_fault_several_times():
    kinds = [fault.kind for seed in range(1, 11) for fault in faults(schedule.draw(seed))]
    for kind, _, _ in (*schedule.LONG, *schedule.SHORT):
        assert kinds.count(kind) >= 3, kind
        assert hasattr(Nemesis, f"_{kind.replace('-', '_')}")
