"""Patches vLLM's Qwen3 parser so that a tool call which the model only quotes while reasoning is not made.

With the patch, only `</think>` ends the reasoning.
"""

import dataclasses
import functools
from types import ModuleType
from typing import Any

from fixkit import Fix, Mentions, Stock

QWEN = "vllm.parser.qwen3"

FIX = Fix(
    order=191,
    relies_on=(
        Mentions(f"{QWEN}:qwen3_config", "ParserEngineConfig REASONING TOOL_START"),
        Mentions(f"{QWEN}:Qwen3Parser.__init__", "qwen3_config"),
    ),
)


@FIX.wraps(f"{QWEN}:qwen3_config")
@functools.cache  # A configuration holds its compiled lexer, and every request asks for one.
def without_calls_in_reasoning(stock: Stock, *args: Any, **kwargs: Any) -> Any:
    from vllm.parser.engine.parser_engine_config import ParserState

    config = stock(*args, **kwargs)
    transitions = dict(config.transitions)
    del transitions[ParserState.REASONING, "TOOL_START"]
    return dataclasses.replace(config, transitions=transitions)


@FIX.on_import(QWEN)
def judge_the_end_by_the_table(module: ModuleType) -> None:
    # vLLM 0.26.0 overrides this only to count an open call as the end. A grammar starts to bind once it is true.
    if "is_reasoning_end" in vars(module.Qwen3Parser):
        del module.Qwen3Parser.is_reasoning_end
