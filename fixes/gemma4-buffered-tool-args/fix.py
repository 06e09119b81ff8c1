"""Remove the stray backslashes that Gemma 4 sometimes writes into the string arguments of a tool call.

The arguments are buffered, and are repaired and sent once the call is complete.
"""

import json
from typing import Any

from fixkit import Fix, Has, Mentions, Stock

from .unescape import repaired

GEMMA = "vllm.parser.gemma4"
ENGINE = "vllm.parser.engine.parser_engine:ParserEngine"

FIX = Fix(
    order=210,
    relies_on=(
        Mentions(f"{GEMMA}:gemma4_config", "_gemma4_arg_converter"),
        Has(ENGINE, "_stream_arg_deltas"),
        Mentions(f"{ENGINE}._compute_arg_delta", "_stream_arg_deltas"),
    ),
)


@FIX.wraps(f"{GEMMA}:_gemma4_arg_converter")
def unescaped(stock: Stock, raw_args: str, partial: bool) -> Any:
    arguments = stock(raw_args, partial)
    if partial or "\\" not in raw_args:
        return arguments
    return json.dumps(repaired(json.loads(arguments)), ensure_ascii=False)


@FIX.wraps(f"{GEMMA}:Gemma4Parser.__init__")
def buffered(stock: Stock, self: Any, *args: Any, **kwargs: Any) -> None:
    stock(self, *args, **kwargs)
    # The engine drops final arguments that do not extend what it has sent, so it must send none early.
    self._stream_arg_deltas = False
