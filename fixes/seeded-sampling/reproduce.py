"""Reproduces the bug that seeded-sampling fixes: the same seed gives different tokens in a padded batch."""

from selftest import reproduction
from selftest.worker import Worker


def seeded_text(neighbours: int) -> list[int]:
    worker = Worker()
    worker.add("seeded", [1], temperature=2.0, seed=7)
    for number in range(neighbours):
        worker.add(f"neighbour-{number}", [1])
    return [worker.step(*worker.requests)["seeded"][0] for _ in range(8)]


@reproduction(wrong=False, right=True)
def a_seed_gives_the_same_text_in_a_padded_batch() -> object:
    return seeded_text(neighbours=0) == seeded_text(neighbours=2)


@reproduction(wrong=1, right=0, card_only=True)
def device_generators() -> object:
    worker = Worker()
    worker.add("seeded", [1], temperature=1.0, seed=7)
    worker.step("seeded")
    return len(worker.runner.input_batch.generators)
