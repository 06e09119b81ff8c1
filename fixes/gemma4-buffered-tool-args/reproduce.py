"""Reproduces the bug that gemma4-buffered-tool-args fixes: a tool call's argument keeps stray backslashes."""

import json

from selftest import reproduction
from selftest.gemma_parser import QUOTE, calls_in, streamed

ESCAPED = r"x = 1\nprint(\"x\")"


@reproduction(wrong=ESCAPED, right='x = 1\nprint("x")')
def streamed_code_that_the_model_escaped() -> object:
    [(_, arguments)] = calls_in(streamed(f"<|tool_call>call:run{{code:{QUOTE}{ESCAPED}{QUOTE}}}<tool_call|>", "auto"))
    return json.loads(arguments)["code"]
