"""A stress test of tool calling: it samples each of three prompts 40 times, and counts the invalid calls."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..builtin.tools import LAMP, SAVE, WEATHER, arguments_of, describe
from ..probe import ProbeClient
from ..retries import in_parallel
from .outcome import Outcome

SAMPLES, AT_ONCE = 40, 8
FORGIVEN = 1  # A sampled model may slip once. The recipe pages report no slip at all.


@dataclass(frozen=True)
class Case:
    prompt: str
    tool: Mapping[str, Any]
    word: str  # a word that one of the call's arguments must contain
    choice: str = "auto"
    stream: bool = False


CASES = (
    Case("What is the weather in Lisbon?", WEATHER, "lisbon"),
    Case("Switch the lamp off.", LAMP, "off", "required", stream=True),
    Case("Save a note: <title>Milk</title> <path>/tmp/list</path> <body>Buy milk</body>", SAVE, "milk", stream=True),
)


def check(client: ProbeClient) -> Outcome:
    def misses(case: Case) -> list[str]:
        by_thread = in_parallel(lambda _: [_miss(client, case) for _ in range(SAMPLES // AT_ONCE)], range(AT_ONCE))
        return [miss for thread in by_thread for miss in thread if miss]

    found, total = [miss for case in CASES for miss in misses(case)], SAMPLES * len(CASES)
    text = f"{total - len(found)} of {total} sampled calls were valid" + (f"; one miss: {found[0]}" if found else "")
    return Outcome(len(found) <= FORGIVEN, text, {"calls": total, "misses": len(found)})


def _miss(client: ProbeClient, case: Case) -> str:
    """Ask once, with all three tools on offer, and say what is wrong with the reply."""
    tools = [each.tool for each in CASES]
    reply = client.chat(case.prompt, stream=case.stream, tools=tools, tool_choice=case.choice, temperature=1)
    arguments = arguments_of(reply, case.tool) or {}
    return "" if case.word in " ".join(arguments.values()).lower() else f"{case.prompt!r} got {describe(reply)}"
