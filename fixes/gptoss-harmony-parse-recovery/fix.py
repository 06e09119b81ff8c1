"""Go on parsing a gpt-oss reply whose message header is broken, and do not answer it with HTTP 500."""

from collections.abc import Iterable, Sequence
from typing import Any

from fixkit import Fix, Has, Mentions, Stock

from .headers import repaired

HARMONY = "vllm.parser.harmony"
PARSER = f"{HARMONY}:HarmonyParser"

FIX = Fix(
    order=194,
    # The parser does not use it. The cookbook's recipe for gpt-oss cannot name it, and no other requires this fix.
    needs=("gptoss-moe-3d-input",),
    relies_on=(
        Has(PARSER, "_parser _num_processed_messages _current_message_tokens"),
        Has(f"{HARMONY}:ChunkResult", "segments reasoning_token_count"),
        Mentions(f"{PARSER}.flush", "_current_message_tokens model_tokenizer"),
    ),
)


@FIX.wraps(f"{PARSER}.process_chunk")
def with_recovery(stock: Stock, self: Any, token_ids: Sequence[int]) -> Any:
    from openai_harmony import HarmonyError

    total = stock(self, [])

    def feed(tokens: Iterable[int]) -> None:
        result = stock(self, list(tokens))
        total.segments += result.segments
        total.reasoning_token_count += result.reasoning_token_count

    for token in token_ids:
        if getattr(self, "_fleet_header_is_broken", False) and not mend_header(self, token, feed):
            continue
        try:
            feed([token])
        except HarmonyError as error:
            log("Recovering from a malformed Harmony message: %s", error)
            # Harmony's parser cannot go on after an error. A new one expects the header of an assistant's message.
            self._parser, self._num_processed_messages = None, 0
            if self._current_message_tokens or self.model_tokenizer.decode([token]) == "<|message|>":
                # Harmony reads a header when the token that ends it arrives. If the reply ends now, it becomes text.
                self._fleet_header_is_broken = True
            else:
                feed([token])  # The model left out `<|start|>assistant`.
    return total


def mend_header(parser: Any, token: int, feed: Any) -> bool:
    """Replace the broken header once `token` shows what kind of payload follows. Return whether it does."""
    tokenizer = parser.model_tokenizer
    if not (payload := tokenizer.decode([token]).strip()):
        return False
    header = repaired(tokenizer.decode(parser._current_message_tokens), is_json=payload.startswith("{"))
    log("Reading on under the header %s", header)
    parser._fleet_header_is_broken = False
    parser._current_message_tokens.clear()
    feed(tokenizer.encode(header, add_special_tokens=False))
    return True


@FIX.wraps(f"{PARSER}.flush")
def forget_at_the_end_of_a_turn(stock: Stock, self: Any) -> Any:
    self._fleet_header_is_broken = False
    return stock(self)


def log(message: str, detail: object) -> None:
    from vllm.logger import init_logger

    init_logger(HARMONY).warning(message, detail)
