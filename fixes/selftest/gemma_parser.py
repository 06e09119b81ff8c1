"""Runs vLLM's real Gemma 4 tool-call parser for tests, on a tiny tokenizer that has Gemma 4's special tokens."""

import functools
import string
from collections.abc import Iterable
from typing import Any

QUOTE = '<|"|>'
MARKERS = ["<eos>", "<turn|>", "<|turn>", "<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", QUOTE]
PARAMETERS = {"type": "object", "properties": {"code": {"type": "string"}, "path": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "run", "parameters": PARAMETERS}}]


@functools.cache
def tokenizer() -> Any:
    return tokenizer_with(MARKERS)


def tokenizer_with(markers: Iterable[str]) -> Any:
    """Build a tokenizer with one token for each printable character, and one for each marker."""
    from tokenizers import Tokenizer, decoders, models
    from transformers import PreTrainedTokenizerFast

    backend = Tokenizer(models.BPE({character: at for at, character in enumerate(string.printable)}, []))
    backend.decoder = decoders.Fuse()
    backend.add_special_tokens(list(markers))
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<eos>")


def gemma_parser(tool_choice: object) -> tuple[Any, Any]:
    """Return a parser for one reply, as Gemma's recipe configures it, and the request that the parser has adjusted."""
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.parser.parser_manager import ParserManager

    messages = [{"role": "user", "content": "Hello"}]
    request = ChatCompletionRequest(model="gemma", messages=messages, tools=TOOLS, tool_choice=tool_choice)
    parser = ParserManager.get_parser(tool_parser_name="gemma4", enable_auto_tools=True)(tokenizer(), request.tools)
    return parser, parser.adjust_request(request)


def streamed(reply: str, tool_choice: object, *, tokens_per_delta: int = 1) -> list[Any]:
    """Stream this reply through the Gemma 4 parser, and return the deltas that a client gets."""
    parser, request = gemma_parser(tool_choice)
    ids = tokenizer().encode(reply)
    deltas = []
    for at in range(0, len(ids), tokens_per_delta):
        new, finished = ids[at : at + tokens_per_delta], at + tokens_per_delta >= len(ids)
        deltas.append(parser.parse_delta(tokenizer().decode(new), new, request, [0], finished=finished))
    return [delta for delta in deltas if delta is not None]


def calls_in(deltas: Iterable[Any]) -> list[tuple[str, str]]:
    """Return the name and arguments of each tool call, put together from the deltas as a client would."""
    calls: dict[int, tuple[str, str]] = {}
    for piece in (piece for delta in deltas for piece in delta.tool_calls):
        name, arguments = calls.get(piece.index, ("", ""))
        calls[piece.index] = (name + (piece.function.name or ""), arguments + (piece.function.arguments or ""))
    return list(calls.values())
