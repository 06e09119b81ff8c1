"""Patches vllm-gaudi's async scheduling so that a request that missed a decode step is fed its own last token.

Otherwise it is fed an old token, and its reply repeats one.
"""

from typing import Any

from fixkit import PROFILES, RUNNER, Fix, Has, Mentions, Stock

FIX = Fix(
    order=70,
    profiles=PROFILES,
    relies_on=(
        Mentions(f"{RUNNER}._create_decode_input_data", "_prepare_input_ids input_ids_hpu"),
        Has(RUNNER, "input_ids_cpu input_ids_hpu max_num_reqs"),
    ),
)


@FIX.wraps(f"{RUNNER}._prepare_input_ids")
def load_from_host(stock: Stock, self: Any, *args: Any, **kwargs: Any) -> Any:
    # Decodes come first, with one token each, so this fixed size covers them. Upstream then overwrites the slots of
    # those that ran last step. The clone is because the next step may refill the host buffer before this copy runs.
    slots = slice(self.max_num_reqs)
    self.input_ids_hpu[slots].copy_(self.input_ids_cpu[slots].clone(), non_blocking=True)
    return stock(self, *args, **kwargs)
