"""Make vllm-gaudi return logprobs for a request's `logprob_token_ids`, while other requests keep their top logprobs.

While the batch holds such a request, every row gets both: its sampled token, its best tokens, and then a block of
named tokens. Once the results are on the host, the block is moved forward in the rows that asked for it.
"""

import dataclasses
from typing import Any

from fixkit import BATCH, PROFILES, RUNNER, VLLMS_SAMPLER, Fix, Has, Mentions, Stock, Takes, requests

SAMPLER = "vllm.v1.sample.sampler:Sampler"
# vLLM refuses a request that names more tokens than this.
WIDTH = 128

FIX = Fix(
    order=115,
    profiles=PROFILES,
    relies_on=(
        *requests.RELIES_ON,
        *VLLMS_SAMPLER,
        Has(BATCH, "is_spec_decode"),
        Has(RUNNER, "input_batch"),
        Has("vllm.sampling_params:SamplingParams", "logprob_token_ids"),
        Has("vllm.v1.sample.metadata:SamplingMetadata", "logprob_token_ids max_num_logprobs"),
        Has("vllm.v1.outputs:LogprobsTensors", "logprob_token_ids logprobs"),
        Has("vllm.v1.outputs:LogprobsLists", "logprob_token_ids logprobs"),
        Mentions(f"{SAMPLER}.forward", "logprob_token_ids gather_specific_token_logprobs"),
        Mentions(f"{RUNNER}.sample_tokens", "_build_logprobs_output"),
        Takes(f"{SAMPLER}.gather_logprobs", "logprobs num_logprobs token_ids"),
    ),
)
requests.track(FIX)


@dataclasses.dataclass
class Wanted:
    """What the sampler is to gather for each row: this many of the best tokens, and the tokens in its row of `ids`."""

    best: int
    ids: Any


def named_tokens(batch: Any) -> dict[str, list[int]]:
    """The tokens that requests have named, by request. Speculative decoding gathers its logprobs in another way."""
    if batch.is_spec_decode:
        return {}
    return {
        req_id: request.sampling_params.logprob_token_ids
        for req_id, request in requests.in_batch(batch).items()
        if request.sampling_params and request.sampling_params.logprob_token_ids
    }


@FIX.wraps(f"{BATCH}.make_selective_sampling_metadata")
def ask_for_both(
    stock: Stock, self: Any, req_id_output_token_ids: requests.Selection, *args: Any, **kwargs: Any
) -> Any:
    metadata = stock(self, req_id_output_token_ids, *args, **kwargs)
    # The whole batch decides, because the results of a step's sampling calls must all have the same width.
    if not (named := named_tokens(self)):
        return metadata

    from fixkit.card import padded, upload

    by_row = {row: named.get(req_id, ()) for row, (req_id, _) in enumerate(req_id_output_token_ids)}
    ids = upload(padded(by_row, len(by_row), WIDTH, "int32"), self.device)
    # At least one of the best is gathered, so that the card never has to join an empty tensor.
    wanted = Wanted(metadata.max_num_logprobs or 1, ids)
    return dataclasses.replace(metadata, logprob_token_ids=wanted, max_num_logprobs=None)


@FIX.wraps(f"{SAMPLER}.gather_specific_token_logprobs")
def gather_both(stock: Stock, self: Any, logprobs: Any, logprob_token_ids: Any, sampled: Any) -> Any:
    if not isinstance(logprob_token_ids, Wanted):
        return stock(self, logprobs, logprob_token_ids, sampled)

    import torch
    from fixkit.card import join_columns

    wanted = logprob_token_ids
    top = self.gather_logprobs(logprobs, wanted.best, sampled)
    return top._replace(
        logprob_token_ids=join_columns(top.logprob_token_ids, wanted.ids),
        logprobs=torch.cat([top.logprobs, logprobs.gather(-1, wanted.ids.long())], dim=1),
    )


@FIX.wraps(f"{RUNNER}._build_logprobs_output")
def named_tokens_first(stock: Stock, self: Any, *args: Any, **kwargs: Any) -> Any:
    lists = stock(self, *args, **kwargs)
    if lists is None or not (named := named_tokens(self.input_batch)):
        return lists
    rows = [self.input_batch.req_id_to_index[req_id] for req_id in named]
    # The API server decodes every column, though it gives a request only as many as it asked for.
    width = max(lists.logprobs.shape[1] - WIDTH, 1 + max(map(len, named.values())))

    def arranged(table: Any) -> Any:
        table[rows, 1 : 1 + WIDTH] = table[rows, -WIDTH:]
        return table[:, :width].copy()

    return lists._replace(logprob_token_ids=arranged(lists.logprob_token_ids), logprobs=arranged(lists.logprobs))
