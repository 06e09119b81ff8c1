"""Patches vLLM to tell our Llama 4 tool-call parser when a stream ends, so that it sends any text it has buffered.

The parser and the chat template are separate files in this folder, which a recipe names in its `vllm serve` flags.
"""

from typing import Any

from fixkit import Fix, Mentions, Stock, Takes

DELEGATING = "vllm.parser.abstract_parser:DelegatingParser"
UTILS = "vllm.tool_parsers.utils"

FIX = Fix(
    order=195,
    relies_on=(
        Mentions(f"{DELEGATING}.parse_delta", "finalize_generation _tool_parser"),
        Takes(f"{UTILS}:find_tool_properties", "tools tool_name"),
        Takes(f"{UTILS}:extract_types_from_schema", "schema"),
        Takes(f"{UTILS}:coerce_to_schema_type", "value schema_type"),
    ),
)


@FIX.wraps(f"{DELEGATING}.finalize_generation")
def send_what_was_held_back(stock: Stock, self: Any, delta_message: Any, *args: Any, **kwargs: Any) -> Any:
    """vLLM does not tell a tool parser that a stream has ended, and text that only began like a call would be lost."""
    from .parser import LenientParser

    if isinstance(self._tool_parser, LenientParser):
        delta_message = self._tool_parser.last_delta(delta_message)
    return stock(self, delta_message, *args, **kwargs)
