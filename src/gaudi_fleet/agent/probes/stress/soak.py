"""A soak test that saturates an engine with streams, and a test that the same seed gives the same text twice.

In the soak test, half of the requests have a seed, and some clients hang up in mid-stream.
"""

from __future__ import annotations

import contextlib
import random
import re
import time
from collections import Counter

from ..failures import InvalidReply, excerpt, failure_of
from ..probe import NO_THINKING, ProbeClient, fresh_code
from ..retries import in_parallel
from .outcome import Outcome
from .streams import stream

# A slot here is one of --max-num-seqs. More clients than slots keep the queue from emptying.
CLIENTS_PER_SLOT, DEFAULT_SLOTS, MOST_CLIENTS = 1.5, 16, 512
ABORT_EVERY = 5  # each client hangs up on one request in this many
REPEATS = 12
METRICS_SECONDS = 30


def load(client: ProbeClient) -> Outcome:
    """Run the traffic for `seconds`. A client stops at its first error, so a dead engine ends the soak at once."""
    deadline, errors, started = time.monotonic() + client.settings["seconds"], list[str](), _process_start(client)

    def one_client(number: int) -> Counter[str]:
        counts, turn = Counter[str](), number
        while not counts or time.monotonic() < deadline:
            turn += 1
            seeded, aborted = turn % 2, not turn % ABORT_EVERY
            counts.update(requests=1, seeded=seeded, aborted=aborted)
            try:
                seed = random.getrandbits(31) if seeded else None
                stream(client, random.randint(16, 96), random.randint(1, 8) if aborted else None, seed=seed)
            except Exception as error:
                errors.append(str(failure_of(error)))
                break
        return counts

    clients = min(round(CLIENTS_PER_SLOT * (client.subject.max_seqs or DEFAULT_SLOTS)), MOST_CLIENTS)
    figures: dict[str, float] = dict(sum(in_parallel(one_client, range(clients)), Counter[str]()))
    figures["errors"] = len(errors)
    if started:
        figures["restarts"] = int(_process_start(client) != started)
    return Outcome(not errors and not figures.get("restarts"), errors[0] if errors else "", figures)


def repeats(client: ProbeClient) -> Outcome:
    """Check that a seed gives the same text twice in sequence, and that other seeds give other texts."""

    def story(seed: int) -> str:
        # With the salt, the second request is computed as the first was, and not from the prefix cache.
        options = {"max_tokens": 32, "temperature": 1, "seed": seed, "cache_salt": fresh_code(), **NO_THINKING}
        return client.chat("Tell me a story in a style of your own choosing.", **options).text

    pairs = [(story(seed), story(seed)) for seed in random.sample(range(1 << 31), REPEATS)]
    unequal, distinct = [pair for pair in pairs if pair[0] != pair[1]], len({first for first, _ in pairs})
    text = f"{REPEATS - len(unequal)} of {REPEATS} same-seed repeats were equal, and the seeds gave {distinct} texts"
    if unequal:
        text += f"; one gave {excerpt(unequal[0][0])} and then {excerpt(unequal[0][1])}"
    passed = not unequal and distinct > 1
    advice = "" if passed else " (suspect seeded-sampling, or other traffic)"
    return Outcome(passed, text + advice, {"equal": REPEATS - len(unequal), "distinct": distinct})


def _process_start(client: ProbeClient) -> str | None:
    """Return when the server's process started, or None if it does not say, as behind a balancer."""
    with contextlib.suppress(InvalidReply):
        page = client.transport.text("/metrics", None, METRICS_SECONDS)
        if found := re.search(r"^process_start_time_seconds (\S+)", page, re.MULTILINE):
            return found[1]
    return None
