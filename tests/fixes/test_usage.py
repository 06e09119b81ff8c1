"""Tests our token-counting middleware inside vLLM's own /v1/completions route, AsyncLLM and output processor.

Only the engine core and the tokenizer are scripted, so the usage that an answer gives is vLLM's own sum.
"""

import asyncio
import json
from collections import Counter
from types import SimpleNamespace
from unittest.mock import AsyncMock, MagicMock

import pytest

from gaudi_fleet.agent.container_scripts import count_usage

pytestmark = [pytest.mark.upstream, pytest.mark.usefixtures("fixed_engine")]

PROMPT, CACHED = list(range(40)), 16
STREAM = {"stream": True, "stream_options": {"include_usage": True}}


class Core:
    """Gives each request a token at every step, until its max_tokens or until `steps` have been taken."""

    def __init__(self, steps):
        self.resources, self.steps = SimpleNamespace(engine_dead=False), steps
        self.running, self.stalled = {}, asyncio.Event()

    async def add_request_async(self, request):
        params = request.sampling_params
        self.running[request.request_id] = params, list(range(params.max_tokens if params else 1))

    async def abort_requests_async(self, names):
        for name in names:
            self.running.pop(name, None)

    async def get_output_async(self):
        from vllm.v1.engine import EngineCoreOutputs

        await asyncio.sleep(0)
        while not self.running or not self.steps:
            if self.running:
                self.stalled.set()
            await asyncio.sleep(0.001)
        self.steps -= 1
        return EngineCoreOutputs(outputs=[self.step(name) for name in list(self.running)])

    def step(self, name):
        import numpy
        import torch
        from vllm.v1.engine import EngineCoreOutput, FinishReason
        from vllm.v1.metrics.stats import PrefillStats
        from vllm.v1.outputs import LogprobsLists

        params, left = self.running[name]
        output = EngineCoreOutput(name, [left.pop()], prefill_stats=PrefillStats(num_cached_tokens=CACHED))
        if not params:
            output.new_token_ids, output.pooling_output = [], torch.zeros(4)
        elif params.logprobs:
            ids = numpy.arange(params.logprobs + 1)[None]
            output.new_logprobs = LogprobsLists(ids, -0.1 * ids, numpy.array([1]))
        if not left:
            output.finish_reason = FinishReason.LENGTH
            del self.running[name]
        return output

    def shutdown(self, timeout=None):
        pass


def engine_of(core):
    from vllm.v1.engine import EngineCoreRequest
    from vllm.v1.engine.async_llm import AsyncLLM
    from vllm.v1.engine.input_processor import InputProcessor
    from vllm.v1.engine.output_processor import OutputProcessor

    def process_inputs(name, prompt, params, **_):
        both = (params, None) if hasattr(params, "max_tokens") else (None, params)
        return EngineCoreRequest(name, prompt["prompt_token_ids"], None, *both, 0.0, None, None, None)

    engine = object.__new__(AsyncLLM)
    vars(engine).update(
        engine_core=core,
        vllm_config=MagicMock(kv_transfer_config=None),
        observability_config=SimpleNamespace(otlp_traces_endpoint=None),
        model_config=MagicMock(max_model_len=4096, is_encoder_decoder=False, get_diff_sampling_param=dict),
        scheduler_config=SimpleNamespace(max_num_queued_reqs=None, max_num_queued_tokens=None),
        renderer=MagicMock(tokenizer=None),
        input_processor=MagicMock(process_inputs=process_inputs, assign_request_id=InputProcessor.assign_request_id),
        output_processor=OutputProcessor(None, log_stats=False),
        _supported_tasks=("generate", "embed"),
        **dict.fromkeys(("output_handler", "logger_manager", "log_stats", "log_requests")),
    )
    engine.model_config.generation_config, engine.model_config.override_generation_config = "vllm", {}
    engine.renderer.get_tokenizer().decode.return_value = "text"
    return engine


class Server:
    def __init__(self, steps=10_000):
        from fastapi import FastAPI
        from vllm.entrypoints.openai.completion.api_router import router
        from vllm.entrypoints.openai.completion.serving import OpenAIServingCompletion

        self.core, self.app = Core(steps), FastAPI()
        self.engine = engine_of(self.core)
        renderer = MagicMock(render_completion=AsyncMock(side_effect=lambda request: inputs(request.prompt)))
        self.app.state.openai_serving_completion = OpenAIServingCompletion(
            self.engine,
            MagicMock(model_name=lambda _: "model", lora_requests={}),
            online_renderer=renderer,
            request_logger=None,
            enable_prompt_tokens_details=True,
        )
        self.app.include_router(router)
        self.app.post("/embed")(self.embed)
        self.app.add_middleware(count_usage.Middleware)

    async def embed(self):
        """vLLM's pooling routes call `encode` for each text in this way, and take their usage from this function."""
        from vllm import PoolingParams
        from vllm.entrypoints.pooling.utils import get_pooling_usage_payload
        from vllm.utils.async_utils import merge_async_iterators

        texts = enumerate(inputs([PROMPT, PROMPT[:20]]))
        outputs = merge_async_iterators(*(self.engine.encode(text, PoolingParams(), str(n)) for n, text in texts))
        return {"usage": get_pooling_usage_payload([output async for _, output in outputs])}

    async def post(self, key, body, path="/v1/completions"):
        """Return the answer's body. The client leaves if the core stalls."""
        unread, parts = [{"type": "http.request", "body": json.dumps({"prompt": [PROMPT], **body}).encode()}], []

        async def receive():
            if unread:
                return unread.pop()
            await self.core.stalled.wait()
            return {"type": "http.disconnect"}

        async def send(message):
            parts.append(message.get("body", b""))

        headers = [(b"content-type", b"application/json"), *([(b"x-gaudi-key", key.encode())] if key else [])]
        scope = {"type": "http", "method": "POST", "path": path, "headers": headers, "query_string": b""}
        await self.app(scope, receive, send)
        return b"".join(parts).decode()


def inputs(prompts):
    return [{"type": "token", "prompt_token_ids": list(prompt), "prompt": "text"} for prompt in prompts]


def told(answer):
    usage = json.loads(answer.split("data: ")[-2] if answer.startswith("data: ") else answer)["usage"]
    return Counter(requests=1, prompt_tokens=usage["prompt_tokens"], output_tokens=usage.get("completion_tokens", 0))


@pytest.fixture
def counted(monkeypatch, tmp_path):
    """Each key's counts, as they are handed to the journal."""
    counts = {}
    monkeypatch.setenv(count_usage.FOLDER_VARIABLE, str(tmp_path))
    monkeypatch.setattr(count_usage.Journal, "add", lambda _, key, new: counts.setdefault(key, Counter()).update(new))
    return counts


def run(work):
    return asyncio.run(asyncio.wait_for(work, 60))


def test_each_key_gets_what_vllm_told_it_with_all_kinds_of_request_at_once(counted):
    bodies = {
        "whole": {"max_tokens": 7},
        "stream": {"max_tokens": 9, **STREAM},
        "three-choices": {"max_tokens": 5, "n": 3},
        "three-streamed-choices": {"max_tokens": 6, "n": 3, **STREAM},
        "two-prompts": {"max_tokens": 4, "prompt": [PROMPT, PROMPT[:30]]},
        "two-streamed-prompts": {"max_tokens": 3, "n": 2, "prompt": [PROMPT, PROMPT[:25]], **STREAM},
        "beams": {"max_tokens": 4, "n": 2, "use_beam_search": True},
    }

    async def ask():
        server = Server()
        posts = [server.post(key, body) for key, body in bodies.items()]
        return await asyncio.gather(*posts, server.post("embeds", {}, "/embed"), server.post(None, {"max_tokens": 8}))

    *answers, probe = run(ask())
    cached = {key: counts.pop("cached_tokens") for key, counts in counted.items()}
    assert counted == dict(zip([*bodies, "embeds"], map(told, answers), strict=True))
    assert counted["three-streamed-choices"] == {"requests": 1, "prompt_tokens": 40, "output_tokens": 18}
    assert told(probe)["output_tokens"] == 8
    assert cached["whole"] == json.loads(answers[0])["usage"]["prompt_tokens_details"]["cached_tokens"] == CACHED
    assert (cached["three-choices"], cached["two-prompts"]) == (CACHED, 2 * CACHED)


@pytest.mark.parametrize("body", [{}, STREAM, {"n": 2}, {"n": 2, **STREAM}], ids=str)
@pytest.mark.parametrize("steps", [0, 5])
def test_an_abandoned_request_counts_what_was_generated_for_it(counted, body, steps):
    async def abandon():
        server = Server(steps)
        await server.post("gone", {"max_tokens": 100, **body})
        while server.core.running:
            await asyncio.sleep(0.001)

    run(abandon())
    made = {"requests": 1, "prompt_tokens": 40, "cached_tokens": CACHED, "output_tokens": steps * body.get("n", 1)}
    assert counted == ({"gone": made} if steps else {})
