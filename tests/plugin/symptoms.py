"""Lists vLLM patches, each with a model and a check that shows wrong answers if a server on the CPU lacks the patch.

Such a check is called a symptom. It takes a server and the same model in transformers, and returns what is wrong, or
None.
"""

import json

import httpx
import mixed_load
from client import random_image, random_prompt
from tiny_models import GEMMA, LAGUNA

SCHEMA = {
    "type": "object",
    "properties": {"unit": {"enum": ["c", "f"]}},
    "required": ["unit"],
    "additionalProperties": False,
}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]


def in_a_prompt_of(length):
    def symptom(server, reference):
        agreement = reference.compare(server.answer(random_prompt(length)))
        return None if agreement.is_exact else str(agreement)

    return symptom


def after_an_image(server, reference):
    image = random_image(0)
    agreement = reference.compare(server.answer_chat(image, "Colour?"), [image])
    return None if agreement.is_exact else str(agreement)


def after_a_cache_hit(server, reference):
    prompt = random_prompt(790)
    server.answer(prompt, tokens=1)
    server.answer(random_prompt(20), tokens=1)
    before = server.metric("prefix_cache_hits_total")
    agreement = reference.compare(server.answer(prompt))
    assert server.metric("prefix_cache_hits_total") > before
    return None if agreement.is_exact else str(agreement)


def under_load(*kinds, rounds=1, **options):
    """Some defects need requests to meet in a certain way, and so may take several rounds to show."""

    def symptom(server, reference):
        for number in range(rounds):
            tally = mixed_load.run(server, reference, 36, kinds, first=36 * number, **options)
            if tally.faults or not tally.survived:
                return str(tally)
        return None

    return symptom


def in_forced_calls(server, reference):
    # Random weights would fill the reply with white space, or with more calls.
    bias = {reference.tokenizer.encode(text)[-1]: 50 if text == "]" else -50 for text in " \n\t\r]"}
    body = {"messages": [{"role": "user", "content": "Hello"}], "tools": TOOLS, "max_tokens": 100, "logit_bias": bias}
    for choice in ("required", {"type": "function", "function": {"name": "weather"}}):
        request = body | {"tool_choice": choice, "temperature": 0}
        try:
            calls = server.post("/v1/chat/completions", **request)["choices"][0]["message"].get("tool_calls") or []
            deltas = [event["delta"] for event in server.events("/v1/chat/completions", **request)]
            parts = [part for delta in deltas for part in delta.get("tool_calls") or []]
            texts = ["".join(each["function"].get("arguments") or "" for each in found) for found in (calls, parts)]
            if not all(json.loads(text) in ({"unit": "c"}, {"unit": "f"}) for text in texts):
                return f"the arguments {texts}"
        except (httpx.HTTPError, ValueError) as error:
            return f"no valid call: {error}"
    return None


SYMPTOMS = {
    "prompt-order": (GEMMA, under_load("plain", rounds=10, output=4)),
    "sampling-rows-refresh": (GEMMA, under_load("plain", "sampled", "allowed_token_ids", rounds=4)),
    "bad-words-index": (GEMMA, under_load("plain", "bad_words", rounds=4)),
    "logitsprocs-rows": (GEMMA, under_load("logit_bias", "min_tokens", "min_p")),
    "async-penalties": (GEMMA, under_load("frequency_penalty", "presence_penalty", "repetition_penalty")),
    "resumed-prefill-logits": (LAGUNA, under_load("plain", rounds=8)),
    "logprob-token-ids": (GEMMA, under_load("logprob_token_ids", "logprobs")),
    "prompt-logprobs": (GEMMA, under_load("plain", "prompt_logprobs")),
    "seeded-sampling": (GEMMA, under_load("seed", "sampled", rounds=10)),
    "exact-sliding-window": (LAGUNA, in_a_prompt_of(1100)),
    "laguna-moe-sigmoid-routing": (LAGUNA, in_a_prompt_of(100)),
    "gemma4-image-attention": (GEMMA, after_an_image),
    "gemma4-required-tool-grammar": (GEMMA, in_forced_calls),
}
