"""Measures decode speed with a short benchmark, and reports it beside the model's published figures.

This check of `gaudi-fleet qualify` only informs: no speed is too low to pass.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from gaudi_fleet.agent.probes.stress.outcome import Outcome
from gaudi_fleet.bench import published
from gaudi_fleet.bench.model import Results, Settings
from gaudi_fleet.bench.sweep import Sweep
from gaudi_fleet.qualify.model import Candidate

CONCURRENCY, OUTPUT_TOKENS = (1, 4, 16), 64
SHORT, ABOUT_1K = 128, 1000
MEASURE = "decode_stream"


@dataclass(frozen=True)
class _Listener:
    say: Callable[[str], None]

    def step(self, what: str, share_done: float) -> None:
        self.say(f"  {what}")

    def save(self, results: Results) -> None:
        """Ignore partial results, since the report takes only the final figures."""


def beside_published(candidate: Candidate, say: Callable[[str], None]) -> Outcome:
    model = candidate.target.model
    page = published.PAGES.get(model)
    context = SHORT if page is None or SHORT in page.figures[0].contexts else ABOUT_1K
    sweep = Sweep(candidate.send, candidate.target, Settings(CONCURRENCY, (context,), OUTPUT_TOKENS, 1), _Listener(say))
    sweep.run()
    differences = published.compare_with(model, sweep.results).differences if page else ()
    theirs = {each.concurrency: each.before for each in differences if each.measure == MEASURE}
    ours = {row.concurrency: row.decode_stream for row in sweep.results.rows if row.warm and row.decode_stream}
    parts = [
        f"{rate:.1f} at {streams}" + (f" (published {theirs[streams]:g})" if streams in theirs else "")
        for streams, rate in ours.items()
    ]
    source = f"published on four Gaudi 2 cards with {page.image}" if page else "its recipe has no published figures"
    text = f"tokens/s per stream, by streams at once: {', '.join(parts) or 'none could be timed'}; {source}"
    return Outcome(None, text, {f"streams_{streams}": rate for streams, rate in ours.items()})
