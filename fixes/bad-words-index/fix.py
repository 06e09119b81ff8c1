"""Patches vllm-gaudi so that a request with `bad_words` cannot stop the engine with an IndexError.

It keys the words by logits row, as the sampler reads them, and not by batch row.
"""

import dataclasses
from typing import Any

from fixkit import BATCH, PROFILES, VLLMS_SAMPLER, Fix, Has, Stock
from fixkit.requests import Selection

FIX = Fix(
    order=50,
    profiles=PROFILES,
    relies_on=(
        *VLLMS_SAMPLER,
        Has(BATCH, "bad_words_token_ids req_id_to_index"),
        Has("vllm.v1.sample.metadata:SamplingMetadata", "bad_words_token_ids"),
    ),
)


@FIX.wraps(f"{BATCH}.make_selective_sampling_metadata")
def by_logits_row(stock: Stock, self: Any, req_id_output_token_ids: Selection, *args: Any, **kwargs: Any) -> Any:
    metadata = stock(self, req_id_output_token_ids, *args, **kwargs)
    if not self.bad_words_token_ids:
        return metadata
    selected = (self.bad_words_token_ids.get(self.req_id_to_index[req_id]) for req_id, _ in req_id_output_token_ids)
    return dataclasses.replace(
        metadata, bad_words_token_ids={row: words for row, words in enumerate(selected) if words}
    )
