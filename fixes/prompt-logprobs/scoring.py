"""Computes a request's `prompt_logprobs` one prefill chunk at a time, and collects them in host memory."""

from dataclasses import dataclass
from typing import Any

import torch
from vllm.v1.outputs import LogprobsTensors

# One size, so one compilation. With a vocabulary of 262,144 a slice is 128 MiB in fp32.
SLICE = 128


@dataclass
class Progress:
    scores: Any
    scored: int = 0
    delivered: bool = False


def score_chunk(runner: Any, req_id: str, hidden: torch.Tensor, offset: int, length: int) -> Any | None:
    """Score the chunk at `hidden[offset : offset + length]`. Returns the whole prompt's scores with its last chunk."""
    request = runner.requests[req_id]
    prompt, start = request.prompt_token_ids, request.num_computed_tokens
    count = runner.input_batch.num_prompt_logprobs[req_id]
    count = runner.input_batch.vocab_size if count == -1 else count

    # On the request, because the batch forgets a prompt that misses a step and asks again for one that is resumed.
    if not hasattr(request, "_fleet_prompt_logprobs"):
        request._fleet_prompt_logprobs = Progress(LogprobsTensors.empty_cpu(len(prompt) - 1, count + 1))
    progress: Progress = request._fleet_prompt_logprobs
    if progress.delivered or start > progress.scored:
        return None  # After a gap the scores would hold uninitialised rows.

    targets = prompt[start + 1 : start + 1 + length]
    for at in range(0, len(targets), SLICE):
        wanted = targets[at : at + SLICE]
        found = _score_slice(runner, hidden, offset + at, wanted, count)
        for field in ("logprob_token_ids", "logprobs", "selected_token_ranks"):
            # A blocking copy in the device's dtype; the assignment converts on the host.
            on_host = getattr(found, field).cpu()
            getattr(progress.scores, field)[start + at : start + at + len(wanted)] = on_host[: len(wanted)]
    progress.scored = start + len(targets)
    progress.delivered = start + length >= len(prompt)
    return progress.scores if progress.delivered else None


def _score_slice(runner: Any, hidden: torch.Tensor, first: int, targets: list[int], count: int) -> Any:
    padding = [0] * (SLICE - len(targets))
    rows = torch.tensor([*range(first, first + len(targets)), *padding], device="cpu").to(hidden.device)
    token_ids = torch.tensor([*targets, *padding], device="cpu").to(hidden.device)
    logprobs = runner.sampler.compute_logprobs(runner.model.compute_logits(hidden.index_select(0, rows)))
    return runner._gather_prompt_logprobs_hpu(logprobs, count, token_ids)
