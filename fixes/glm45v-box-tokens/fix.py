"""Make vLLM's parser strip `<|begin_of_box|>` and `<|end_of_box|>`, which GLM-4.5V puts round a short answer."""

import dataclasses
import functools
from typing import Any

from fixkit import Fix, Mentions, Stock

GLM = "vllm.parser.glm47_moe"
BOX = {"BOX_START": "<|begin_of_box|>", "BOX_END": "<|end_of_box|>"}

FIX = Fix(
    order=193,
    relies_on=(
        Mentions(f"{GLM}:glm47_moe_config", "ParserEngineConfig Transition _glm47_arg_converter"),
        Mentions(f"{GLM}:Glm47MoeParser.__init__", "glm47_moe_config"),
    ),
)


@FIX.wraps(f"{GLM}:glm47_moe_config")
@functools.cache  # A configuration holds its compiled lexer, and every request asks for one.
def swallow_in_streams(stock: Stock, *args: Any, **kwargs: Any) -> Any:
    from vllm.parser.engine.parser_engine_config import ParserState, Transition

    config = stock(*args, **kwargs)
    # A transition that stays in its state and emits no event consumes its token.
    silent = {
        (state, name): Transition(state) for state in (ParserState.CONTENT, ParserState.REASONING) for name in BOX
    }
    return dataclasses.replace(
        config,
        terminals={**config.terminals, **BOX},
        token_id_terminals={**config.token_id_terminals, **BOX},
        transitions={**config.transitions, **silent},
    )


@FIX.wraps(f"{GLM}:Glm47MoeParser.extract_reasoning")
def remove_from_whole_replies(stock: Stock, self: Any, model_output: str, *args: Any, **kwargs: Any) -> Any:
    # With thinking off, upstream returns the text without consulting the table.
    return stock(self, unboxed(model_output), *args, **kwargs)


@FIX.wraps(f"{GLM}:Glm47MoeParser.extract_content_ids")
def remove_from_the_delta_that_ends_reasoning(stock: Stock, self: Any, input_ids: list[int]) -> list[int]:
    # The tool parser gets that delta's text without the tokens, and would wait for the text of any id that is left.
    box = {self.vocab.get(token) for token in BOX.values()}
    return [token for token in stock(self, input_ids) if token not in box]


@FIX.wraps(f"{GLM}:_glm47_arg_converter")
def remove_from_streamed_arguments(stock: Stock, raw_args: str, *args: Any, **kwargs: Any) -> Any:
    return stock(unboxed(raw_args), *args, **kwargs)


def unboxed(text: str) -> str:
    for token in BOX.values():
        text = text.replace(token, "")
    return text
