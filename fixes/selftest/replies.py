"""Passes a model's text through vLLM's real parsers, whole or token by token, and reads the result as a client does."""

import functools
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from selftest.gemma_parser import TOOLS, calls_in, tokenizer_with

THINKING_AND_CALLS = ("<think>", "</think>", "<tool_call>", "</tool_call>")


@dataclass(frozen=True)
class Dialect:
    """Describes a model's output format: the parsers that its flags name, and the markers that are single tokens."""

    tool_parser: str
    reasoning_parser: str | None
    markers: tuple[str, ...]

    @functools.cached_property
    def tokenizer(self) -> Any:
        return tokenizer_with(self.markers)

    def parser(self, *, is_harmony: bool = False, **options: Any) -> tuple[Any, Any]:
        """Return a parser for one reply, and the request with these options once the parser has adjusted it."""
        from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
        from vllm.parser.parser_manager import ParserManager

        body = {"messages": [{"role": "user", "content": "Hello"}], "tools": TOOLS, "tool_choice": "auto"}
        request = ChatCompletionRequest(model="tiny", **body | options)
        kind = ParserManager.get_parser(self.tool_parser, self.reasoning_parser, True, is_harmony=is_harmony)
        parser = kind(self.tokenizer, request.tools, chat_template_kwargs=request.chat_template_kwargs)
        return parser, parser.adjust_request(request)


QWEN = Dialect("qwen3_coder", "qwen3", THINKING_AND_CALLS)
GLM = Dialect("glm45", "glm45", (*THINKING_AND_CALLS, "<|begin_of_box|>", "<|end_of_box|>"))


@functools.cache
def llama() -> Dialect:
    """Load our Llama 4 parser as `--tool-parser-plugin` does. Without its fix that fails, and vLLM's own is used."""
    from vllm.tool_parsers import ToolParserManager

    ToolParserManager.import_tool_parser(
        str(Path(__file__).parents[1] / "llama4-tools-lenient/llama4_tools_lenient.py")
    )
    name = "llama4_lenient" if "llama4_lenient" in ToolParserManager.list_registered() else "llama4_pythonic"
    return Dialect(name, None, ("<|python_start|>", "<|python_end|>"))


@dataclass(frozen=True)
class Reply:
    reasoning: str
    content: str
    calls: list[tuple[str, Any]]

    @classmethod
    def whole(cls, dialect: Dialect, text: str, **options: Any) -> "Reply":
        parser, request = dialect.parser(**options)
        return cls.of_parts(*parser.parse(text, request, enable_auto_tools=True))

    @classmethod
    def streamed(cls, dialect: Dialect, text: str, tokens_per_delta: int = 1, **options: Any) -> "Reply":
        parser, request = dialect.parser(**options)
        ids, deltas = dialect.tokenizer.encode(text), []
        for at in range(0, len(ids), tokens_per_delta):
            new, finished = ids[at : at + tokens_per_delta], at + tokens_per_delta >= len(ids)
            deltas.append(parser.parse_delta(dialect.tokenizer.decode(new), new, request, [0], finished=finished))
        return cls.of_deltas(deltas)

    @classmethod
    def of_parts(cls, reasoning: str | None, content: str | None, calls: Sequence[Any] | None) -> "Reply":
        return cls(reasoning or "", content or "", [(call.name, json.loads(call.arguments)) for call in calls or ()])

    @classmethod
    def of_deltas(cls, deltas: Iterable[Any]) -> "Reply":
        sent = [delta for delta in deltas if delta is not None]
        return cls(
            "".join(delta.reasoning or "" for delta in sent),
            "".join(delta.content or "" for delta in sent),
            [(name, json.loads(arguments)) for name, arguments in calls_in(sent)],
        )
