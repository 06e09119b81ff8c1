"""Encode a step's images in groups of a bounded size, so that many large ones cannot exhaust the card's memory."""

import math
import os
from collections.abc import Iterable, Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

from fixkit import RUNNER, Fix, Mentions, Overlay, Stock
from fixkit.places import module_of

ENCODE = f"{RUNNER}._execute_mm_encoder"
SETTING = "VLLM_HPU_MM_ENCODER_MAX_PATCHES"

FIX = Fix(order=163, relies_on=(Mentions(ENCODE, "requests mm_features encoder_cache identifier modality data"),))


def budget() -> int:
    text = os.environ.get(SETTING, "").strip() or "0"
    if not text.isdecimal():
        raise ValueError(f"{SETTING} is {text!r}. Give a whole number of patches, or 0 for no limit.")
    return int(text)


@FIX.on_import(module_of(RUNNER))
def refuse_a_wrong_setting_at_start(module: ModuleType) -> None:
    budget()


@FIX.wraps(ENCODE)
def in_groups(stock: Stock, self: Any, scheduler_output: Any, req_ids: list[str]) -> None:
    if not (limit := budget()):
        stock(self, scheduler_output, req_ids)
        return
    import habana_frameworks.torch as htorch

    items = {item.identifier: item for req_id in req_ids for item in self.requests[req_id].mm_features}
    for group in groups([item for name, item in items.items() if name not in self.encoder_cache], limit):
        # Upstream encodes all that a request has, so each group is shown to it as a request.
        stock(Overlay(self, requests={"group": SimpleNamespace(mm_features=group)}), scheduler_output, ["group"])
        # Lazy mode would otherwise join the groups into one graph, which needs the memory of them all.
        htorch.core.mark_step()


def groups(items: Iterable[Any], limit: int) -> Iterator[list[Any]]:
    """Keep the order. An item that is over the limit, or whose size is not known, has a group to itself."""
    group: list[Any] = []
    total = 0.0
    for item in items:
        size = patches(item)
        if group and total + size > limit:
            yield group
            group, total = [], 0
        group.append(item)
        total += size
    if group:
        yield group


def patches(item: Any) -> float:
    grid = (item.data or {}).get(f"{item.modality}_grid_thw")
    return math.inf if grid is None else int(grid.data.prod(-1).sum())
