"""Answers /v1/embeddings and /pooling in the fake vLLM server.

A vector is a hashed bag of word stems, so similar texts lie near each other.
"""

from __future__ import annotations

import base64
import math
import os
import re
import struct
import time
import zlib
from collections.abc import Callable, Sequence

from . import prompts
from .core import Core
from .middleware import Outputs
from .prompts import Body, Prompt
from .web import Response, document

DIMENSIONS = 384


async def respond(core: Core, body: Body, abandoned: Callable[[], bool]) -> Response:
    given = [prompts.chat(core, body)] if "messages" in body else [*map(prompts.plain, texts(body, "input"))]
    tokens = await read(core, given, abandoned)
    data = []
    for index, prompt in enumerate(given):
        vector = _vector(core, prompt)[: DIMENSIONS - index * ("ragged-embedding" in core.faults)]
        packed = base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
        embedding = packed if body.get("encoding_format") == "base64" else vector
        data.append({"index": index, "object": "embedding", "embedding": embedding})
    return listing(core, "embd", data, tokens)


async def pool(core: Core, body: Body, abandoned: Callable[[], bool]) -> Response:
    """Answer with the model's own output: an embedder's vector, or the one number of a model that scores."""
    given = [*map(prompts.plain, texts(body, "input"))]
    tokens = await read(core, given, abandoned)
    outputs = [_vector(core, prompt) if core.launch.task == "embed" else [0.5] for prompt in given]
    data = [{"index": index, "object": "pooling", "data": output} for index, output in enumerate(outputs)]
    return listing(core, "pooling", data, tokens)


def texts(body: Body, field: str) -> list[str]:
    """Return a field that holds one text or several."""
    given = prompts.required(body, field)
    return [given] if isinstance(given, str) else list(given)


async def read(core: Core, given: Sequence[Prompt], abandoned: Callable[[], bool]) -> int:
    """Run one engine step over these prompts, and return their number of tokens."""
    for prompt in given:
        prompts.room(core, prompt, None)
    async for _ in core.decode(1, abandoned, [Outputs(len(prompt.tokens), pooled=True) for prompt in given]):
        pass
    return sum(len(prompt.tokens) for prompt in given)


def listing(core: Core, kind: str, data: Sequence[object], tokens: int) -> Response:
    usage = {"prompt_tokens": tokens, "total_tokens": tokens, "completion_tokens": 0, "prompt_tokens_details": None}
    head = {"id": f"{kind}-{os.urandom(8).hex()}", "object": "list", "created": int(time.time())}
    return document({**head, "model": core.names[0], "data": data, "usage": usage})


def stems(text: str) -> list[str]:
    return [word[:5] for word in re.findall(r"\w+", text.lower())]


def _vector(core: Core, prompt: Prompt) -> list[float]:
    vector = [math.nan if "nan-embedding" in core.faults else 0.01] * DIMENSIONS
    for stem in () if "constant-embedding" in core.faults else (*stems(prompt.text), *prompt.colours):
        vector[zlib.crc32(stem.encode()) % DIMENSIONS] += 1
    length = math.hypot(*vector)
    return [value / length for value in vector]
