"""Writes the text of the fake vLLM server's answers, by matching patterns in the prompt.

The answer depends on the prompt, so a needle-in-a-haystack check gets its secret code only if the prompt has it.
"""

from __future__ import annotations

import math
import random
import re
from collections.abc import Callable

from .core import Core
from .prompts import Prompt

PLAIN = "I am a stand-in engine, and I am glad to help with that."
CAPITALS = {"france": "Paris", "japan": "Tokyo", "germany": "Berlin", "italy": "Rome", "spain": "Madrid"}
STORY = (
    ("Once", "One morning", "Long ago", "At dusk", "In spring", "Last winter"),
    ("a fox", "a sailor", "an owl", "a baker", "a child", "a robot", "a queen"),
    ("found", "painted", "lost", "carried", "mended", "followed", "hid"),
    ("a lantern", "a map", "a kite", "a violin", "a key", "a letter", "a boat"),
)
SECRET = r"(?:code|number|word|password|passphrase|key)"
OPERATIONS: dict[str, Callable[[int, int], int]] = {"+": int.__add__, "plus": int.__add__, "-": int.__sub__}


def say(core: Core, prompt: Prompt, rng: random.Random) -> str:
    question = prompt.question[-600:]
    if "empty-answer" in core.faults:
        return ""
    if prompt.after_tool:
        return f"The tool reports: {question}"
    if asked := re.search(rf"(?i)what (?:is|was) the ((?:\w+ )?{SECRET})\b(?! of)", question):
        return _recall(core, prompt.text, asked[1].lower())
    if numbers := _work_out(question):
        return _state(core, numbers, question)
    if re.search(r"(?i)colou?r", question):
        vivid = [colour for colour in prompt.colours if colour not in ("white", "black")]
        return f"{(vivid or prompt.colours or ['blue'])[0].title()}."
    if (country := re.search(r"(?i)capital of (\w+)", question)) and country[1].lower() in CAPITALS:
        return f"The capital of {country[1]} is {CAPITALS[country[1].lower()]}."
    if "story" in question:
        return " ".join(sentence(rng) for _ in range(4))
    return PLAIN


def sentence(rng: random.Random) -> str:
    return " ".join(rng.choice(words) for words in STORY) + "."


def _recall(core: Core, text: str, kind: str) -> str:
    """Answer a question about a secret code, word or number from the text of the prompt."""
    found = re.search(rf"{re.escape(kind)} is:? ([\w-]+)", text)
    if not found:
        return f"The text does not give the {kind}."
    code, in_middle = found[1], len(text) > 4000 and 0.3 < found.start() / len(text) < 0.7
    if "miss-needle" in core.faults or ("lose-middle" in core.faults and in_middle):
        return f"I read the whole text with care, and it does not give the {kind}."
    if "swap-secrets" in core.faults:
        prefix, earlier = core.leftovers.get("secret", ("", ""))
        core.leftovers["secret"] = (text[:200], code)
        code = earlier if prefix == text[:200] else code
    return f"The {kind} is {code}."


def _work_out(question: str) -> list[int]:
    """Solve the arithmetic and counting questions that the probes ask. Any other question gives no numbers."""
    if span := re.search(r"(?i)prime.*?(\d{1,4}) (?:and|to) (\d{1,4})", question):
        candidates = range(max(2, int(span[1])), int(span[2]) + 1)
        primes = [n for n in candidates if all(n % d for d in range(2, math.isqrt(n) + 1))]
        return [sum(primes)] if "sum of" in question else primes
    if span := re.search(r"(?i)sum of (?:the )?squares.*?(\d{1,4}) (?:and|to) (\d{1,4})", question):
        return [sum(n * n for n in range(int(span[1]), int(span[2]) + 1))]
    if letter := re.search(r"""(?i)letter ["']?(\w)\b.* in (?:the word )?["']?(\w+)""", question):
        return [letter[2].lower().count(letter[1].lower())]
    if terms := re.search(r"(\d{1,18}) ?(x|\*|\u00d7|times|\+|plus|(?<= )-) ?(\d{1,18})", question):
        return [OPERATIONS.get(terms[2], int.__mul__)(int(terms[1]), int(terms[3]))]
    return []


def _state(core: Core, right: list[int], question: str) -> str:
    """Put a result into words, with the mistakes that the engine's faults call for."""
    wrong = [*right[:-1], right[-1] - (10 if right[-1] > 100 else 1)]
    working = ", ".join(map(str, wrong if "miscount" in core.faults else right))
    final = ", ".join(map(str, wrong if core.faults & {"miscount", "wrong-conclusion"} else right))
    if "Answer:" in question:
        return f"Working it through gives {working}.\nAnswer: {final}"
    return f"The answer is {final}."
