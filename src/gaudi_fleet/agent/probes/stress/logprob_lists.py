"""Stress-tests a vLLM engine by requesting 1,000 lists of top logprobs, and checks each list for corruption.

It catches corruption that is too rare for the shorter `logprobs` probe, which an engine gets when it starts.
"""

from __future__ import annotations

from ..builtin.logprobs import GATHER, flaws_at_once
from ..probe import ProbeClient
from .outcome import Outcome

LISTS = {4: 332, 8: 332, 16: 336}  # how many lists to request at each concurrency


def check(client: ProbeClient) -> Outcome:
    found = {at_once: flaws_at_once(client, lists, at_once) for at_once, lists in LISTS.items()}
    flaws, total = [flaw for each in found.values() for flaw in each], sum(LISTS.values())
    text = f"{len(flaws)} of {total:,} lists were bad, at 4, 8 and 16 at once"
    if flaws:
        counts = ", ".join(f"{len(each)} at {at_once}" for at_once, each in found.items())
        text += f" ({counts}); the first had {flaws[0]} (suspect {GATHER})"
    return Outcome(not flaws, text, {"lists": total, "bad": len(flaws)})
