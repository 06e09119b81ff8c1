"""Drives vllm-gaudi's real model runner on a CPU one step at a time, with the caller acting as vLLM's scheduler."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy
from selftest.cpu import hpu_is_cpu
from selftest.runner import BLOCK, MAX_TOKENS, VOCAB, CountingModel, make_runner


@dataclass
class Request:
    prompt: list[int]
    params: Any
    computed: int
    output: list[int] = field(default_factory=list)
    is_new: bool = True
    is_resumed: bool = False

    @property
    def remaining(self) -> int:
        return len(self.prompt) + len(self.output) - self.computed


class Worker:
    def __init__(self, *, is_async: bool = False, merged: bool = False, flat: bool = False) -> None:
        self.model = CountingModel(flat=flat)
        with hpu_is_cpu():
            self.runner = make_runner(self.model, is_async=is_async, merged=merged)
        self.requests: dict[str, Request] = {}
        self.result: Any = None
        self._finished: set[str] = set()

    def add(self, req_id: str, prompt: Iterable[int], *, cached: int = 0, **params: Any) -> None:
        """Queue a request, greedy unless `params` say otherwise."""
        from vllm.sampling_params import SamplingParams

        self.requests[req_id] = Request(list(prompt), SamplingParams(**{"temperature": 0.0} | params), cached)

    def finish(self, req_id: str) -> None:
        del self.requests[req_id]
        self._finished.add(req_id)

    def resume(self, req_id: str, *, cached: int) -> None:
        """Bring back a request that has missed a step, as after a preemption."""
        self.requests[req_id].computed = cached
        self.requests[req_id].is_resumed = True

    def step(
        self, *req_ids: str, chunks: Mapping[str, int] | None = None, grammars: Mapping[str, int] | None = None
    ) -> dict[str, list[int]]:
        """Run one step for these requests, and return the new tokens of each.

        `chunks` gives the number of tokens to run for a request that runs only in part. `grammars` gives the one token
        that a request's grammar allows.
        """
        sizes = {req_id: self.requests[req_id].remaining for req_id in req_ids} | dict(chunks or {})
        with hpu_is_cpu():
            self.runner.execute_model(self._schedule(sizes))
            result = self.runner.sample_tokens(_grammar_output(grammars) if grammars else None)
        self.result = result.get_output() if self.runner.use_async_scheduling else result

        tokens = {req_id: self.result.sampled_token_ids[self.result.req_id_to_index[req_id]] for req_id in sizes}
        for req_id, size in sizes.items():
            request = self.requests[req_id]
            request.computed += size
            request.output += tokens[req_id]
            request.is_new = request.is_resumed = False
        return tokens

    def _schedule(self, sizes: dict[str, int]) -> SimpleNamespace:
        new = {req_id: self.requests[req_id] for req_id in sizes if self.requests[req_id].is_new}
        old = {req_id: self.requests[req_id] for req_id in sizes if req_id not in new}
        finished, self._finished = self._finished, set()
        return SimpleNamespace(
            scheduled_new_reqs=[
                SimpleNamespace(
                    req_id=req_id,
                    prompt_token_ids=request.prompt,
                    sampling_params=request.params,
                    num_computed_tokens=request.computed,
                    block_ids=_blocks(),
                    mm_features=[],
                    pooling_params=None,
                    lora_request=None,
                )
                for req_id, request in new.items()
            ],
            scheduled_cached_reqs=SimpleNamespace(
                req_ids=list(old),
                resumed_req_ids={req_id for req_id, request in old.items() if request.is_resumed},
                new_block_ids=[_blocks() if request.is_resumed else None for request in old.values()],
                num_computed_tokens=[request.computed for request in old.values()],
                num_output_tokens=[len(request.output) for request in old.values()],
                all_token_ids={req_id: request.prompt + request.output for req_id, request in old.items()},
            ),
            num_scheduled_tokens=sizes,
            total_num_scheduled_tokens=sum(sizes.values()),
            finished_req_ids=finished,
            scheduled_spec_decode_tokens={},
            free_encoder_mm_hashes=[],
            kv_connector_metadata=None,
        )


def _blocks() -> tuple[list[int]]:
    return (list(range(MAX_TOKENS // BLOCK)),)


def _grammar_output(grammars: Mapping[str, int]) -> Any:
    from vllm.v1.core.sched.output import GrammarOutput

    allowed = numpy.eye(VOCAB, dtype=bool)[list(grammars.values())]
    return GrammarOutput(list(grammars), numpy.packbits(allowed, axis=1, bitorder="little").view(numpy.int32))
