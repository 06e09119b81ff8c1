"""A seed decides its schedule, and a few seeds have every kind of operation and fault."""

import hashlib

import pytest

from chaos import schedule
from chaos.nemesis import Nemesis
from chaos.operations import Operator


def faults(drawn):
    return [fault for each in drawn.rounds for lane in each.lanes for fault in lane]


def test_a_seed_gives_the_same_schedule_in_every_process():
    assert hashlib.sha256(str(schedule.draw(1)).encode()).hexdigest()[:8] == "5ab4ce43"
    assert schedule.draw(1).rounds != schedule.draw(2).rounds


@pytest.mark.parametrize("seed", range(1, 11))
def test_every_seed_has_every_operation_and_twenty_faults_in_two_lanes(seed):
    drawn = schedule.draw(seed)
    verbs = {operation.verb for each in drawn.rounds for operation in each.operations}
    assert verbs >= {"upgrade", "scale", "hold", "rollback", "heal", "change-key"}
    assert all(hasattr(Operator, verb.replace("-", "_")) for verb in verbs)
    assert len(faults(drawn)) >= 20
    assert {len(each.lanes) for each in drawn.rounds} == {2}


def test_ten_seeds_have_every_kind_of_fault_several_times():
    kinds = [fault.kind for seed in range(1, 11) for fault in faults(schedule.draw(seed))]
    for kind, _, _ in (*schedule.LONG, *schedule.SHORT):
        assert kinds.count(kind) >= 3, kind
        assert hasattr(Nemesis, f"_{kind.replace('-', '_')}")
