"""Patches vLLM so that Gemma 4 must make a tool call when `tool_choice` is "required" or names a tool.

The tools' JSON schema constrains the reply, which is then parsed as JSON.
"""

from types import ModuleType
from typing import Any

from fixkit import Fix, Has, Mentions, Stock

TOOL_PARSER = "vllm.tool_parsers.gemma4_engine_tool_parser"
DELEGATING = "vllm.parser.abstract_parser:DelegatingParser"

FIX = Fix(
    order=200,
    # Forced calls become grammar steps.
    needs=("structured-output-rows", "so-row-owners"),
    relies_on=(
        Has(f"{TOOL_PARSER}:Gemma4EngineToolParser", "supports_required_and_named"),
        Mentions(f"{DELEGATING}._extract_tool_calls", "supports_required_and_named"),
        Mentions(f"{DELEGATING}._extract_tool_calls_streaming", "supports_required_and_named _tool_parser"),
        Mentions(f"{DELEGATING}.parse_delta", "_extract_tool_calls_streaming"),
        Mentions("vllm.tool_parsers.abstract_tool_parser:ToolParser.adjust_request", "structured_outputs"),
        Has("vllm.config.vllm:VllmConfig", "speculative_config"),
    ),
)


@FIX.on_import(TOOL_PARSER)
def parse_forced_calls_as_json(module: ModuleType) -> None:
    module.Gemma4EngineToolParser.supports_required_and_named = True


@FIX.wraps(f"{TOOL_PARSER}:Gemma4EngineToolParser.adjust_request")
def with_grammar(stock: Stock, self: Any, request: Any) -> Any:
    from vllm.tool_parsers.gemma4_engine_tool_parser import Gemma4EngineToolParser

    # The override exists only to keep forced calls from the base class, which attaches the schema.
    return super(Gemma4EngineToolParser, self).adjust_request(request)


@FIX.wraps(f"{DELEGATING}._extract_tool_calls_streaming")
def stream_required_calls(
    stock: Stock,
    self: Any,
    previous_text: str,
    current_text: str,
    delta_text: str,
    previous_token_ids: Any,
    current_token_ids: Any,
    delta_token_ids: Any,
    request: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    from vllm.tool_parsers.gemma4_engine_tool_parser import Gemma4EngineToolParser

    if request.tool_choice != "required" or not isinstance(self._tool_parser, Gemma4EngineToolParser):
        texts = (previous_text, current_text, delta_text)
        return stock(self, *texts, previous_token_ids, current_token_ids, delta_token_ids, request, *args, **kwargs)

    from .stream import CallStream

    # An engine-based stream keeps no history of its own. A parser serves one reply.
    stream = vars(self).setdefault("_fleet_call_stream", CallStream())
    return stream.feed(delta_text), False


@FIX.wraps("vllm.engine.arg_utils:EngineArgs.create_engine_config")
def refuse_speculation(stock: Stock, self: Any, *args: Any, **kwargs: Any) -> Any:
    config = stock(self, *args, **kwargs)
    if config.speculative_config is not None:
        raise ValueError(f"The fix {FIX.id} crashes the engine under speculative decoding; drop one of the two")
    return config
