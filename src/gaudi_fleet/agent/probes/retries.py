"""Retries the probes (known-answer checks of vLLM) when a model answers wrongly, and sends requests in parallel."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from typing import TypeVar

from .failures import Inconclusive, ProbeFailure, WrongAnswer

T = TypeVar("T")
R = TypeVar("R")

INCONCLUSIVE_TRIES = 3


def with_retries(attempt: Callable[[], R]) -> R:
    """Ask one question until it is decided. A wrong answer is forgiven only if the next two are right.

    An inconclusive try counts as neither right nor wrong, and the third is raised. Any other failure is final.
    """
    needed, was_wrong, inconclusive = 1, False, 0
    while True:
        try:
            outcome = attempt()
        except WrongAnswer:
            if was_wrong:
                raise
            needed, was_wrong = 2, True
        except Inconclusive:
            inconclusive += 1
            if inconclusive == INCONCLUSIVE_TRIES:
                raise
        else:
            needed -= 1
            if not needed:
                return outcome


def with_second_run(check: Callable[[], R]) -> R:
    """Run a whole check once more if it failed only by wrong or missing answers, and let that run decide.

    A suite has some twenty sampled questions, so `with_retries` alone would refuse several healthy starts in a hundred.
    """
    try:
        return check()
    except (WrongAnswer, Inconclusive) as first:
        try:
            return check()
        except (WrongAnswer, Inconclusive):
            raise first from None  # The first failure says more, since the first run may have damaged the engine.


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Call `work` on each item in a thread of its own, and return the results in order.

    If several calls fail, the strongest evidence is raised: proof of a fault, then a wrong answer, then no answer.
    """
    results: dict[int, R] = {}
    errors: dict[int, Exception] = {}

    def one(index: int, item: T) -> None:
        try:
            results[index] = work(item)
        except Exception as error:
            errors[index] = error

    threads = [threading.Thread(target=one, args=pair, daemon=True) for pair in enumerate(items)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise min((errors[index] for index in sorted(errors)), key=_weakest_last)
    return [results[index] for index in sorted(results)]


def _weakest_last(error: Exception) -> tuple[bool, ...]:
    return isinstance(error, Inconclusive), isinstance(error, WrongAnswer), not isinstance(error, ProbeFailure)
