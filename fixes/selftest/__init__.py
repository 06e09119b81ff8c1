"""Holds the harness with which each patch's reproduce.py shows its bug on a CPU, in the installed vllm and vllm_gaudi.

`apply_all.py --self-test` runs these reproductions. A deploy never copies this package to the hosts.
"""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Reproduction:
    """Describes one check of a bug: `observe` returns `wrong` on unpatched code, and `right` on patched code.

    If `observe` raises an exception, the name of its type counts as the result.
    """

    observe: Callable[[], object]
    wrong: object
    right: object
    # True if the failure shows only on a Gaudi card. `observe` then looks for the operation that is blamed for it.
    card_only: bool


def reproduction(
    *, wrong: object, right: object, card_only: bool = False
) -> Callable[[Callable[[], object]], Reproduction]:
    return lambda observe: Reproduction(observe, wrong, right, card_only)
