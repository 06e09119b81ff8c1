"""Tracks the requests in vllm-gaudi's input batch, so that a sampling patch can find the one behind each logits row.

The patches need more of a request than the batch itself keeps.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fixkit.declaration import Fix, Stock
from fixkit.places import BATCH, Has

Selection = list[tuple[str, list[int]]]

RELIES_ON = (
    Has(BATCH, "req_id_to_index num_computed_tokens_cpu num_tokens_no_spec vocab_size device"),
    Has("vllm_gaudi.v1.worker.hpu_input_batch:CachedRequestState", "req_id sampling_params prompt_token_ids"),
)


@dataclass(frozen=True)
class Draw:
    """Describes one token to be sampled: its logits row, its request, and how many output tokens came before it."""

    row: int
    request: Any
    outputs_so_far: int

    @property
    def params(self) -> Any:
        return self.request.sampling_params


def track(fix: Fix) -> None:
    """Add wrappers to `fix` that record each batch's requests by id, for `draws` to read."""

    @fix.wraps(f"{BATCH}.add_request")
    def remember(stock: Stock, self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        in_batch(self)[request.req_id] = request
        return stock(self, request, *args, **kwargs)

    @fix.wraps(f"{BATCH}.remove_request")
    def forget(stock: Stock, self: Any, req_id: str, *args: Any, **kwargs: Any) -> Any:
        in_batch(self).pop(req_id, None)
        return stock(self, req_id, *args, **kwargs)


def draws(batch: Any, selection: Selection) -> Iterator[Draw]:
    """Yield one `Draw` for each selected request.

    The rows that pad the batch repeat the first request. They are skipped, since their samples are thrown away.
    """
    # The sampler's warm-up fills rows without add_request, so some ids are unknown here.
    unseen = dict(in_batch(batch))
    for row, (req_id, _) in enumerate(selection):
        request = unseen.pop(req_id, None)
        if request is None or request.sampling_params is None:
            continue
        index = batch.req_id_to_index[req_id]
        # Under async scheduling the batch does not count its output tokens, but the computed count still advances.
        position = max(int(batch.num_computed_tokens_cpu[index]) + 1, int(batch.num_tokens_no_spec[index]))
        yield Draw(row, request, position - len(request.prompt_token_ids))


def in_batch(batch: Any) -> dict[str, Any]:
    """Return the worker's record of each request in the batch, by id."""
    requests: dict[str, Any] = vars(batch).setdefault("_fleet_requests", {})
    return requests
