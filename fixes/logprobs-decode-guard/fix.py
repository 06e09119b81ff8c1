"""Patches vLLM to show a placeholder for a logprob token id that cannot be decoded, so that the server stays up."""

import functools
import logging
from typing import Any

from fixkit import PROFILES, Fix, Stock

FIX = Fix(order=130, profiles=PROFILES)


@FIX.wraps("vllm.tokenizers.detokenizer_utils:convert_ids_list_to_tokens")
def keep_the_good_ids(stock: Stock, tokenizer: Any, token_ids: list[int]) -> Any:
    # Tokenizers raise anything from OverflowError to a bare Exception, and this loop serves every request.
    try:
        return stock(tokenizer, token_ids)
    except Exception:
        warn_once()
    if len(token_ids) == 1:
        return [f"<invalid token {token_ids[0]}>"]
    return [text for token_id in token_ids for text in keep_the_good_ids(stock, tokenizer, [token_id])]


@FIX.wraps("vllm.v1.engine.logprobs:LogprobsProcessor._correct_decoded_token")
def or_nothing(stock: Stock, self: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        return stock(self, *args, **kwargs)
    except Exception:
        warn_once()
        return ""


@functools.cache
def warn_once() -> None:
    logging.getLogger("vllm.fleet_fixes").warning(
        "A logprob token id could not be decoded: do not trust this engine's logprobs", exc_info=True
    )
