"""Defines the `exact` probe, a health check that asks the model fixed arithmetic and counting questions.

A mixture-of-experts model that routes to the wrong experts still writes fluent prose, but fails these questions.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Set
from dataclasses import dataclass

from .. import recall
from ..failures import WrongAnswer, excerpt
from ..probe import Probe, ProbeClient
from ..retries import in_parallel, with_retries

ANSWER_FORMAT = 'Be brief, and end with a line of the form "Answer: ...".'
SUSPECT = "the model's own limits; if it is known to get this right, the weights or the parallelism"
ROUTING = (
    "MoE expert routing, since the model can still repeat a code: "
    "laguna-moe-sigmoid-routing or moe-router-bias-load; else the parallelism"
)
# These words begin an explanation, whose numbers are not part of the answer: "3 times, at positions 3, 8 and 9".
EXPLANATION = re.compile(
    r"\b(?:(?:at|in) (?:the )?(?:positions?|places?|index|indexes|indices)|because|since|namely)\b"
)
NUMBER_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


@dataclass(frozen=True)
class Question:
    name: str
    text: str
    numbers: tuple[int, ...]


# The questions are fixed, and of kinds that Laguna is known to get right. Random ones could be too hard for a model.
QUESTIONS = (
    Question("23 x 17", "What is 23 x 17?", (391,)),
    Question("17 x 20", "What is 17 x 20?", (340,)),
    Question("primes between 50 and 70", "List the prime numbers between 50 and 70.", (53, 59, 61, 67)),
    Question("sum of the squares of 1 to 10", "What is the sum of the squares of the integers from 1 to 10?", (385,)),
)
# A model sees tokens and not letters, so many healthy ones get this wrong.
LETTER_COUNT = Question("r in strawberry", 'How many times does the letter "r" occur in the word "strawberry"?', (3,))


def check(client: ProbeClient) -> str:
    # Only the Laguna model is known to get all these right on a healthy engine, so only its mistakes point to a patch.
    is_laguna = "laguna" in client.subject.model.lower()
    questions = (*QUESTIONS, LETTER_COUNT) if is_laguna else QUESTIONS
    try:
        in_parallel(lambda question: with_retries(lambda: ask(client, question)), questions)
    except WrongAnswer as wrong:
        if not is_laguna:
            raise
        raise wrong.with_suspect(ROUTING if recall.works(client) else recall.NO_RECALL) from None
    return f"{len(questions)} of {len(questions)} right"


def ask(client: ProbeClient, question: Question) -> None:
    """Ask one question once, and raise `WrongAnswer` unless the final answer has exactly the right numbers."""
    final = final_answer(client.answer(question.name, f"{question.text} {ANSWER_FORMAT}").content)
    numbers = stated_numbers(final, given={int(number) for number in re.findall(r"\d+", question.text)})
    if numbers != question.numbers:
        got = _listed(numbers) if final == _listed(numbers) and final else excerpt(final)
        raise WrongAnswer(question.name, _listed(question.numbers), got, SUSPECT)


def final_answer(content: str) -> str:
    """Extract the final answer: what follows the last "Answer:", or else the last LaTeX box, or else the last line."""
    text = re.sub(r"\*\*|[_`$]|\\[][()]", "", content.rpartition("</think>")[2])
    text = _without_numbering(re.sub(r"\.{2,}", " ", text)).strip()
    marked = re.split(r"(?i)\banswer\s*:", text)
    if len(marked) > 1:
        first, *rest = marked[-1].strip().split("\n\n")[0].split("\n")
        if stated_numbers(first):  # A list may continue on later lines, but a line that checks the answer does not.
            rest = list(itertools.takewhile(re.compile(r"[-*\s\d,.]+").fullmatch, rest))
        return "\n".join([first, *rest]).strip()
    boxes: list[str] = re.findall(r"\\boxed\{([^{}]*)\}", text)
    return boxes[-1] if boxes else text.rpartition("\n")[2].strip()


def _without_numbering(text: str) -> str:
    """Turn the markers of a numbered list of bare numbers into dashes, so that they are not read as answers."""
    return re.sub(r"(?i)(^|\n|answer\s*:)[ \t]*\d{1,2}[.)][ \t]+(?=\d+[ \t,.]*(?:\n|$))", r"\1- ", text)


def stated_numbers(final: str, given: Set[int] = frozenset()) -> tuple[int | float, ...]:
    """Return the numbers that a final answer asserts, in order of size: "23 x 17 = 391" asserts only 391.

    A clause that has only the numbers `given` in the question is skipped, since it repeats the question.
    """
    claim = re.sub(r"\([^()]*\)\W*$", "", final.lower()) or final.lower()
    statement = EXPLANATION.split(claim)[0]
    if statement != claim and (numbers := stated_numbers(statement, given)):
        return numbers
    if re.search(r"\bnot\b|n't\b", claim):
        return ()
    clauses = re.split(r"=|:|\b(?:is|are|equals)\b", claim)
    for clause in reversed(clauses):
        digits = re.findall(r"(?<![\w.])-?\d{1,18}(?:\.\d+)?", clause)
        if not set(map(float, digits)) <= given:
            return tuple(sorted(float(number) if "." in number else int(number) for number in digits))
        if words := [NUMBER_WORDS.index(word) for word in re.findall(r"[a-z]+", clause) if word in NUMBER_WORDS]:
            return tuple(sorted(words))
    return ()


def _listed(numbers: tuple[float, ...]) -> str:
    return ", ".join(map(str, numbers))


PROBE = Probe("exact", "products, primes and a sum of squares right", check)
