"""Reproduces each defect on a CPU, through the installed vllm and vllm_gaudi. Never shipped with a release."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Reproduction:
    """`observe` returns `wrong` on stock and `right` once fixed. An exception is observed as its type's name."""

    observe: Callable[[], object]
    wrong: object
    right: object
    # The failure itself needs a card, so what is observed is the operation that is reported to cause it.
    card_only: bool


def reproduction(
    *, wrong: object, right: object, card_only: bool = False
) -> Callable[[Callable[[], object]], Reproduction]:
    return lambda observe: Reproduction(observe, wrong, right, card_only)
