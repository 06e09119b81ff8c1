"""Reproduces the bug that logprobs-decode-guard fixes: decoding a corrupt logprob token id raises OverflowError."""

from types import SimpleNamespace

from selftest import reproduction
from selftest.gemma_parser import tokenizer


@reproduction(wrong="OverflowError", right=["1", "<invalid token -5>", "2"])
def tokens_of_a_list_with_a_negative_id() -> object:
    # Through the module that imports the function by name.
    from vllm.v1.engine.logprobs import convert_ids_list_to_tokens

    return convert_ids_list_to_tokens(tokenizer(), [1, -5, 2])


@reproduction(wrong="OverflowError", right="")
def correction_after_a_negative_id() -> object:
    from vllm.v1.engine.logprobs import LogprobsProcessor

    return LogprobsProcessor._correct_decoded_token(SimpleNamespace(tokenizer=tokenizer()), 1, [-5])
