"""Holds the fixed prompts on which the `drift` check compares a vLLM engine's logprobs with a recorded baseline.

The baseline (a `Reference`) stores their tokens, so an edit here affects only new recordings. Most prompts are
open-ended, because a model that is sure of every token would hide numerical damage.
"""

from __future__ import annotations

import random

LONG = "long"
SHORT = {
    "story": "Write the opening of a story about a night porter who finds a locked suitcase.",
    "essay": "Should a small town spend its savings on a library or on a bridge? Argue for one.",
    "science": "Explain to a curious adult why the sea is salty and most lakes are not.",
    "arithmetic": "A tank holds 840 litres. One tap fills 35 a minute and a leak drains 14. Work out when it is full.",
    "python": "Write a Python function that merges overlapping intervals, and explain its design.",
    "sql": "Design SQL tables for a bicycle rental shop, with a comment on each column.",
    "german": "Beschreibe einen Wochenmarkt im Herbst aus der Sicht eines Kindes.",
    "spanish": "Escribe una carta a un amigo para contarle un viaje en tren que salió mal.",
    "russian": "Расскажи, как испечь хлеб дома.",
    "chinese": "请写一段话介绍你最喜欢的季节。",
}
# These are asked with TOOL on offer, if the engine has a tool parser.
WITH_TOOL = {
    "tool call": "Send Ada a friendly message of three sentences that moves our lunch to Friday.",
    "tool call in French": "Envoie à Louis un long message pour le remercier de son aide au jardin.",
}
TOOL = {
    "type": "function",
    "function": {
        "name": "send_message",
        "description": "Send a message",
        "parameters": {"type": "object", "properties": {"to": {"type": "string"}, "text": {"type": "string"}}},
    },
}
TOKENIZER_SAMPLE = "The harbour's 1,274 ships weren't unloaded.\n\tdef f(x): return x**2  # Größe, хлеб, 季节"

LOG_ENTRY = (
    ("At dawn", "Before noon", "In thick fog", "After the storm", "At low tide", "Late at night", "In light rain"),
    ("the Heron", "the Marigold", "a grey trawler", "the mail boat", "an old schooner", "the Northern Star"),
    ("unloaded", "took on", "lost", "sold", "declared", "was searched for", "came back with"),
    ("salt", "timber", "oranges", "wool", "copper wire", "lamp oil", "barley", "roof tiles", "tea"),
    ("and the crew went ashore", "while the pilot waited", "and nobody complained", "despite a torn sail"),
)
FEWEST_TOKENS_IN_AN_ENTRY = 16


def long_prompt(tokens: int) -> str:
    """Return a harbour's log of at least this many tokens, with a question that draws on all of it."""
    choose = random.Random(0).choice
    days = range(1, tokens // FEWEST_TOKENS_IN_AN_ENTRY + 2)
    log = "\n".join(f"Day {day}: {' '.join(map(choose, LOG_ENTRY))}." for day in days)
    return (
        f"This is the log of Port Ansel, kept by Irma Voss.\n\n{log}\n\n"
        "Write a long letter from the keeper of this log to her brother, about life in the port and its ships."
    )
