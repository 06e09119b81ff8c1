"""Reproduces the bug that gemma4-required-tool-grammar fixes: `tool_choice="required"` sets no grammar."""

from selftest import reproduction
from selftest.gemma_parser import calls_in, gemma_parser, streamed


@reproduction(wrong=(False, []), right=(True, [("run", '{"code": "]"}')]))
def grammar_and_streamed_calls_of_a_required_choice() -> object:
    _, request = gemma_parser("required")
    deltas = streamed('[{"name": "run", "parameters": {"code": "]"}}]', "required")
    return request.structured_outputs is not None, calls_in(deltas)
