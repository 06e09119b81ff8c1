"""Reproduces the bug that async-inputs fixes: a decode that missed a step is fed a stale token."""

from selftest import reproduction
from selftest.worker import Worker


@reproduction(wrong=[13, 21], right=[13, 22])
def decode_inputs_after_a_missed_step() -> object:
    worker = Worker(is_async=True)
    worker.add("steady", [10])
    worker.add("paused", [20])
    worker.step("steady", "paused")
    worker.step("steady", "paused")
    worker.step("steady")
    worker.step("steady", "paused")
    return worker.model.inputs[-1]
