"""Answering /v1/embeddings. A vector is a hashed bag of word stems, so texts that share words lie near each other."""

from __future__ import annotations

import base64
import math
import os
import re
import struct
import time
import zlib
from collections.abc import Callable

from . import prompts, tokenizer
from .core import Core
from .middleware import Outputs
from .web import Response, document

DIMENSIONS = 384


async def respond(core: Core, body: prompts.Body, abandoned: Callable[[], bool]) -> Response:
    given = prompts.required(body, "input")
    texts = [given] if isinstance(given, str) else list(given)
    read = [prompts.Prompt(text, text, tokenizer.split(text)) for text in texts]
    for prompt in read:
        prompts.room(core, prompt, None)
    async for _ in core.decode(1, abandoned, [Outputs(len(prompt.tokens), pooled=True) for prompt in read]):
        pass
    data = []
    for index, text in enumerate(texts):
        vector = _vector(core, text)[: DIMENSIONS - index * ("ragged-embedding" in core.faults)]
        packed = base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
        embedding = packed if body.get("encoding_format") == "base64" else vector
        data.append({"index": index, "object": "embedding", "embedding": embedding})
    tokens = sum(len(prompt.tokens) for prompt in read)
    usage = {"prompt_tokens": tokens, "total_tokens": tokens, "completion_tokens": 0, "prompt_tokens_details": None}
    head = {"id": f"embd-{os.urandom(8).hex()}", "object": "list", "created": int(time.time()), "model": core.names[0]}
    return document({**head, "data": data, "usage": usage})


def _vector(core: Core, text: str) -> list[float]:
    vector = [math.nan if "nan-embedding" in core.faults else 0.01] * DIMENSIONS
    for word in () if "constant-embedding" in core.faults else re.findall(r"\w+", text.lower()):
        vector[zlib.crc32(word[:5].encode()) % DIMENSIONS] += 1
    length = math.hypot(*vector)
    return [value / length for value in vector]
