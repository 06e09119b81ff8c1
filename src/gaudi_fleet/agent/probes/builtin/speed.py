"""Briefly measures a vLLM engine's decoding speed, and compares it with the speed before an upgrade, if that is known.

This is the `speed` probe, one of the tests that an engine gets before it takes traffic.
"""

from __future__ import annotations

import itertools
import math
import re
import statistics
from collections.abc import Callable

from ...model.probes import Reading
from ..failures import Inconclusive, ProbeFailure
from ..probe import FILLER, Probe, ProbeClient, Scheduling, fresh_code
from ..retries import in_parallel
from ..settings import Setting
from ..timing import Timing, time_answer

STREAMS, TOKENS = 4, 16
FEWEST_EVENTS = 4
AGREEMENT, MOST_ROUNDS = 0.05, 7
READINGS, PAUSE_SECONDS = 3, 1.0
UNIT = "tokens/s per stream"


def check(client: ProbeClient) -> Reading:
    streams = min(client.subject.max_seqs or STREAMS, STREAMS)
    tokens = max(client.settings["max_tokens"] or TOKENS, FEWEST_EVENTS)
    request = f"{streams} x {tokens} tokens"
    baseline = None if client.live else client.settings["baseline"]  # Users' requests slow a live engine down.

    def answer(_: int) -> Timing:
        prompt = f"Ticket {fresh_code()}. {FILLER}Tell me a story."
        return time_answer(client.transport, client.subject.model, prompt, tokens, client.settings["timeout"])

    def one_round() -> float:
        rates = [found for timing in in_parallel(answer, range(streams)) if (found := decode_rate(timing))]
        if not rates:
            raise Inconclusive(
                request, "tokens one by one", "too few events to time", "a proxy that buffers, or ignore_eos"
            )
        return statistics.median(rates)

    in_parallel(answer, range(streams))  # This round compiles the graphs, and is not timed.
    if baseline is None:
        try:
            figure = steady_rate(one_round)
        except Inconclusive as inconclusive:
            return Reading(inconclusive.got)
        return Reading(f"{figure:.1f} {UNIT}", figure)

    least, figures = baseline * (1 - client.settings["tolerance"]), []
    for attempt in range(READINGS):
        # Whatever disturbs an engine slows it down, so one fast reading outweighs the slow ones before it.
        client.transport.aborted.wait(attempt * PAUSE_SECONDS)
        figures.append(figure := steady_rate(one_round))
        if figure >= least:
            return Reading(f"{figure:.1f} {UNIT}, {figure / baseline - 1:+.0%} on {baseline:.1f}", figure)
    wanted = f"at least {least:.1f} {UNIT} ({baseline:.1f} less {client.settings['tolerance']:.0%})"
    got = ", then ".join(f"{figure:.1f}" for figure in figures)
    raise ProbeFailure(request, wanted, got, "a slower image or flags; else a throttled card or a busy host")


def decode_rate(timing: Timing) -> float | None:
    """Return the tokens per second of one stream, or None if it had too few events to time.

    The rate is the median slope over all pairs of events (Theil-Sen), so a few late or bunched ones do not move it.
    """
    if len(timing.arrivals) < FEWEST_EVENTS:
        return None
    stride = math.ceil(len(timing.arrivals) / 64)
    pairs = itertools.combinations(list(enumerate(timing.arrivals))[::stride], 2)
    gap = statistics.median((late - early) / (j - i) for (i, early), (j, late) in pairs)
    return timing.tokens / len(timing.arrivals) / gap if gap > 0 else None


def steady_rate(one_round: Callable[[], float]) -> float:
    """Repeat rounds until two in a row agree, and return their mean. If none do, return the median of all."""
    rounds = [one_round()]
    while len(rounds) < MOST_ROUNDS:
        rounds.append(one_round())
        if math.isclose(rounds[-2], rounds[-1], rel_tol=AGREEMENT):
            return round(statistics.mean(rounds[-2:]), 2)
    return round(statistics.median(rounds), 2)


def _share(value: object) -> float:
    match = re.fullmatch(r"(0?\.[0-9]+)|([0-9]{1,2}(?:\.[0-9]+)?) ?%", str(value))
    if not match or not float(match[1] or match[2]):
        raise ValueError("a share between 0 and 1, such as 0.15 or 15%")
    return float(match[1]) if match[1] else float(match[2]) / 100


def _rate(value: object) -> float:
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", str(value)) or not float(str(value)):
        raise ValueError("tokens a second, above 0")
    return float(str(value))


PROBE = Probe(
    "speed",
    "decoding within the tolerance of its baseline, if it has one",
    check,
    settings={"tolerance": Setting(_share, 0.15), "baseline": Setting(_rate)},
    scheduling=Scheduling.ALONE,
)
