"""Turns a request's body into a prompt for the fake vLLM server, and rejects what real vLLM would reject."""

from __future__ import annotations

import base64
import json
import struct
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from . import tokenizer
from .core import Core
from .errors import ApiError, invalid
from .tokenizer import BOS, IMAGE, TURN

IMAGE_TOKENS = 280
Body = Mapping[str, Any]


@dataclass(frozen=True)
class Prompt:
    text: str
    question: str  # the last turn
    tokens: list[str]
    colours: tuple[str, ...] = ()  # one for each image that is seen
    after_tool: bool = False
    cached: int = 0  # how many of the tokens were found in the prefix cache


def required(body: Body, field: str) -> Any:
    if body.get(field) is None:
        raise invalid(f"{{'type': 'missing', 'loc': 'body.{field}', 'msg': 'Field required'}}", f"body.{field}")
    return body[field]


def plain(text: str) -> Prompt:
    return Prompt(text, text, tokenizer.split(text))


def raw(core: Core, body: Body) -> Prompt:
    """Return the prompt of a completion request, which is a text or a list of token ids."""
    given = required(body, "prompt")
    if isinstance(given, list) and len(given) == 1 and not isinstance(given[0], int):
        given = given[0]
    if not isinstance(given, str):
        pieces = [tokenizer.piece(int(token)) for token in given]
        return Prompt("".join(pieces), "".join(pieces), pieces)
    bos = core.launch.adds_bos and body.get("add_special_tokens", True) and "no-bos" not in core.faults
    return Prompt(given, given, [BOS] * bos + tokenizer.split(given))


def chat(core: Core, body: Body) -> Prompt:
    """Return the prompt of a chat request, with about as many tokens as a chat template would add."""
    messages = required(body, "messages")
    turns, images = [], []
    for message in messages:
        content = message.get("content") or ""
        parts: list[Any] = [{"type": "text", "text": content}] if isinstance(content, str) else content
        turns.append("\n".join(part["text"] for part in parts if part["type"] == "text"))
        images += [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
    _admit_images(core, len(images))
    images = [] if "drop-images" in core.faults else images
    text = "\n".join(turns)
    opening = [BOS] * (2 if "double-bos" in core.faults else 1) + [TURN] * (4 * len(turns) + 3)
    tools = tokenizer.split(json.dumps(body["tools"])) if body.get("tools") else []
    tokens = opening + tools + [IMAGE] * (IMAGE_TOKENS * len(images)) + tokenizer.split(text)
    seen = [] if "blind" in core.faults else images[:1] if "first-image-only" in core.faults else images
    return Prompt(text, turns[-1], tokens, tuple(map(_colour, seen)), messages[-1]["role"] == "tool")


def check_parameters(core: Core, body: Body) -> None:
    """Refuse the sampling and tool parameters that vLLM refuses, with each version's own message."""

    def refused(message: str, param: str, param_before: str | None) -> ApiError:
        if core.launch.version == "0.26.0":
            return invalid(
                f"{{'type': 'value_error', 'loc': ('body',), 'msg': 'Value error, {message}'}}", param_before
            )
        return ApiError(f"{message} (parameter={param})", param)

    ids, choice = body.get("logprob_token_ids") or (), body.get("tool_choice")
    top = body.get("top_logprobs") or int(body.get("logprobs") or 0)
    if ids and body.get("logprobs") in (None, False):
        message = "when using `logprob_token_ids`, `logprobs` must be set to true."
        raise refused(message, "logprob_token_ids", "logprob_token_ids")
    if len(ids) > 128:
        message = f"Requested logprob_token_ids of length {len(ids)}, which is greater than max allowed: 128"
        raise _out_of_range(message, "logprob_token_ids", len(ids))
    if top > 20:
        raise _out_of_range(
            f"Requested sample logprobs of {top}, which is greater than max allowed: 20", "logprobs", top
        )
    if body.get("prompt_logprobs") and core.launch.flags.kv_sharing_fast_prefill:
        raise ApiError(
            "--kv-sharing-fast-prefill produces incorrect logprobs for prompt tokens, please disable it when the "
            "requests need prompt logprobs"
        )
    if body.get("logit_bias") and core.launch.flags.speculative_config:
        raise ApiError("The min_p and logit_bias sampling parameters are not yet supported with speculative decoding.")
    if "messages" in body and body.get("chat_template_kwargs") is not None and core.launch.mistral_tokenizer:
        message = "chat_template is not supported for Mistral tokenizers."
        if core.launch.version == "0.26.0":
            raise ApiError(message)
        raise ApiError(f"{message} (parameter=chat_template)", "chat_template")
    offered = [tool["function"]["name"] for tool in body.get("tools") or ()]
    if isinstance(choice, dict) and choice["function"]["name"] not in offered:
        message = "The tool specified in `tool_choice` does not match any of the specified `tools`"
        raise refused(message, "tool_choice", "tool_choice")
    if offered and choice in (None, "auto") and not core.launch.flags.enable_auto_tool_choice:
        raise ApiError('"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set')


def room(core: Core, prompt: Prompt, asked: int | None) -> int:
    """Return the most tokens that the answer may have, or refuse a request that does not fit the context."""
    context = core.context
    if asked is not None and asked < 1:
        raise _out_of_range(f"max_tokens must be at least 1, got {asked}.", "max_tokens", asked)
    if asked and asked > context:
        message = f"max_tokens={asked} cannot be greater than max_model_len=max_total_tokens={context}."
        raise _out_of_range(f"{message} Please request fewer output tokens.", "max_tokens", asked)
    if len(prompt.tokens) + (asked or 1) > context:
        least = context + 1 - (asked or 1)
        message = (
            f"This model's maximum context length is {context} tokens. However, you requested {asked or 0} output "
            f"tokens and your prompt contains at least {least} input tokens, for a total of at least {context + 1} "
            "tokens. Please reduce the length of the input prompt or the number of requested output tokens."
        )
        raise _out_of_range(message, "input_tokens", least)
    return asked or context - len(prompt.tokens)


def _out_of_range(message: str, param: str, value: int) -> ApiError:
    return ApiError(f"{message} (parameter={param}, value={value})", param)


def _admit_images(core: Core, count: int) -> None:
    limit = core.launch.images
    if count and limit is None:
        raise ApiError(f"{core.names[0]} is not a multimodal model")
    if count > (limit or 0):
        raise ApiError(f"At most {limit} image(s) may be provided in one prompt. (parameter=image)", "image")
    if count > 1 and "die-on-images" in core.faults:
        raise core.die("RuntimeError: Graph compile failed. synStatus=synStatus 26 [Generic failure].")


def _colour(url: str) -> str:
    """Name the colour of the first pixel of an RGB PNG. No PNG filter changes that pixel."""
    try:
        image = base64.b64decode(url.partition(",")[2])
        start = image.index(b"IDAT")
        (length,) = struct.unpack(">I", image[start - 4 : start])
        _, red, green, blue = zlib.decompressobj().decompress(image[start + 4 : start + 4 + length], 4)
    except (ValueError, zlib.error, struct.error):
        raise ApiError("Failed to load image: cannot identify image file") from None
    if max(red, green, blue) - min(red, green, blue) < 48:
        return "white" if red > 127 else "black"
    return max((red, "red"), (green, "green"), (blue, "blue"))[1]
