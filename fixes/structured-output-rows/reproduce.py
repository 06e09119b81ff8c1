"""Reproduces a bug: when one request in a batch uses structured output, others get each other's sampling settings.

The structured-output-rows patch fixes it.
"""

from selftest import reproduction
from selftest.worker import Worker


@reproduction(wrong=([22], [2]), right=([11], [22]))
def tokens_of_a_decode_and_a_prompt_beside_a_grammar() -> object:
    worker = Worker()
    worker.add("decode", [1], allowed_token_ids=[11])
    worker.add("prompt", [1], allowed_token_ids=[22])
    worker.add("grammar", [1])
    worker.step("decode")
    tokens = worker.step("decode", "prompt", "grammar", grammars={"grammar": 33})
    return tokens["decode"], tokens["prompt"]
