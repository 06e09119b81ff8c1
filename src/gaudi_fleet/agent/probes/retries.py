"""Asking again, and asking at once."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from typing import TypeVar

from .failures import Failure, Miss, Unsure

T = TypeVar("T")
R = TypeVar("R")

UNSURE_TRIES = 3


def settle(attempt: Callable[[], R]) -> R:
    """The rule for repeats: a miss is forgiven only if the next two answers are right.

    An inconclusive try counts for neither side. Any other failure is final.
    """
    needed, missed, unsure = 1, False, 0
    while True:
        try:
            outcome = attempt()
        except Miss:
            if missed:
                raise
            needed, missed = 2, True
        except Unsure:
            unsure += 1
            if unsure == UNSURE_TRIES:
                raise
        else:
            needed -= 1
            if not needed:
                return outcome


def with_second_run(check: Callable[[], R]) -> R:
    """Run a whole check once more if it failed by wrong or missing answers alone, and let that run decide.

    Among some twenty sampled questions, `settle` alone would refuse several healthy starts in a hundred.
    """
    try:
        return check()
    except (Miss, Unsure) as first:
        try:
            return check()
        except (Miss, Unsure):
            raise first from None  # Its evidence is the better, since the first run may have damaged the engine.


def together(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`map`, with a thread for each item. Of several failures, the most telling one is raised."""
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
        raise min((errors[index] for index in sorted(errors)), key=_weakness)
    return [results[index] for index in sorted(results)]


def _weakness(error: Exception) -> tuple[bool, ...]:
    return isinstance(error, Unsure), isinstance(error, Miss), not isinstance(error, Failure)
