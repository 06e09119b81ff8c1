"""Keep each request's sampling settings with it when vllm-gaudi swaps or condenses the rows of its input batch."""

from typing import Any

from fixkit import BATCH, PROFILES, Fix, Has, Stock

MIRRORED = ("temperature", "top_p", "top_k", "frequency_penalties", "presence_penalties", "repetition_penalties")

FIX = Fix(
    order=20,
    profiles=PROFILES,
    relies_on=(
        Has(BATCH, " ".join(f"{name} {name}_cpu_tensor" for name in MIRRORED)),
        Has(BATCH, "allowed_token_ids_mask_cpu_tensor num_reqs _invalidate_prompt_token_ids_cache"),
    ),
)


@FIX.wraps(f"{BATCH}.swap_states")
def swap(stock: Stock, self: Any, i1: int, i2: int) -> None:
    # Upstream exchanges two views of this tensor, which leaves the same mask in both rows.
    masks = self.allowed_token_ids_mask_cpu_tensor
    exchanged = None if masks is None else masks[[i2, i1]]
    stock(self, i1, i2)
    if exchanged is not None:
        masks[[i1, i2]] = exchanged
    self._invalidate_prompt_token_ids_cache()
    self._fleet_mirrors_are_stale = True


@FIX.wraps(f"{BATCH}.condense")
def clear_vacated_rows(stock: Stock, self: Any, *args: Any, **kwargs: Any) -> None:
    stock(self, *args, **kwargs)
    # A request that is moved down leaves its mask behind, and the row's next owner would be held to it.
    if self.allowed_token_ids_mask_cpu_tensor is not None:
        self.allowed_token_ids_mask_cpu_tensor[self.num_reqs :] = False


@FIX.wraps(f"{BATCH}.make_selective_sampling_metadata")
def refresh_first(stock: Stock, self: Any, *args: Any, **kwargs: Any) -> Any:
    if vars(self).pop("_fleet_mirrors_are_stale", False):
        # Whole tensors: a step samples several subsets, and a constant shape compiles once.
        for name in MIRRORED:
            getattr(self, name).copy_(getattr(self, f"{name}_cpu_tensor"), non_blocking=True)
    return stock(self, *args, **kwargs)
