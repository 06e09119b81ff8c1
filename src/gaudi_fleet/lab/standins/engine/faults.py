"""Lists the faults that a test can inject into the fake vLLM server, and those that a missing vLLM patch causes."""

from __future__ import annotations

from collections.abc import Iterable

KNOWN = {
    "crash-at-start": "dies while it loads the model",
    "crash": "the engine core dies now, and the process exits 0",
    "stall": "requests stay pending, the step counter stands still, and /health is 200",
    "idle-stall": "the same, with the gauges frozen at zero, as when the core stops between requests",
    "recompile": "every long prompt takes a second",
    "half-speed": "paces its tokens at half the usual rate",
    "wrong-name": "serves under another name",
    "short-context": "has half the context, and says so",
    "hidden-limit": "has half the context, and lists all of it",
    "truncate-prompt": "reads only the last half of a long prompt",
    "empty-answer": "says nothing",
    "miss-needle": "never finds a code",
    "lose-middle": "does not find a code in the middle of a long prompt",
    "swap-secrets": "gives the code of an earlier request with the same prefix",
    "miscount": "arithmetic and counting are wrong",
    "wrong-conclusion": "works a sum out rightly, and then states another answer",
    "think-forever": "never leaves its reasoning",
    "leak-reasoning": "reasoning and its marker arrive as content",
    "leak-reasoning-streamed": "the same, in streams only",
    "box-markers": "answers arrive between GLM-4.5V's box markers",
    "tool-as-text": "a tool call arrives as content",
    "tool-bad-arguments": "arguments do not fit the schema",
    "forced-prose": "answers a required or named tool choice in prose",
    "no-tool-grammar": "obeys a forced choice only when the tool suits the question",
    "over-escape": "quotes in arguments keep a backslash",
    "stream-drops-escapes": "streamed arguments lose their backslashes and newlines",
    "corrupt-logprobs": "every third list is cut short or holds an id outside the vocabulary",
    "unordered-logprobs": "lists are out of order",
    "nan-logprobs": "lists hold NaN",
    "foreign-logprobs": "the list is that of another token",
    "ignore-logprob-ids": "ignores logprob_token_ids",
    "refuse-logprob-ids": "answers logprob_token_ids with a 500, and lives on",
    "no-prompt-logprobs": "ignores prompt_logprobs",
    "ignore-logit-bias": "ignores logit_bias",
    "ignore-bad-words": "ignores bad_words",
    "ignore-schema": "ignores response_format",
    "ignore-seed": "ignores seed",
    "leak-bias": "a logit_bias lands on the next plain request",
    "leak-schema": "a schema lands on the next plain request",
    "drift": "every logit is a little off, and all answers stay right",
    "drift-in-decoding": "the same, while prefill is right",
    "drift-past-window": "the same, only beyond the first 1,024 tokens",
    "stale-cache": "the same, only after a hit in the prefix cache",
    "padded-decode": "the same, only while a long context decodes in a batch that needs padding",
    "skewed-sampler": "draws likely tokens more often than its own logprobs say",
    "flaky-tools": "every twentieth sampled tool call arrives as content",
    "rare-bad-logprobs": "one list in 300 is cut short",
    "slow-seeds": "a paced request with a seed takes twice as long",
    "error-when-full": "answers with a 500 while all of --max-num-seqs are taken",
    "fail-under-traffic": "answers every fifth request with a 500, unless it is a probe's",
    "no-bos": "a raw prompt has no <bos>",
    "double-bos": "a chat prompt has two",
    "blind": "counts an image's tokens, and does not see it",
    "drop-images": "leaves images out of the prompt",
    "first-image-only": "sees only the first of several images",
    "nan-embedding": "vectors hold NaN",
    "ragged-embedding": "vectors differ in length",
    "constant-embedding": "all texts have the same vector",
    "nan-scores": "scores are NaN",
    "constant-scores": "all documents have the same score",
    "swapped-scores": "the scores of a batch come in reverse order",
    "padded-scores": "a document scores lower beside a longer one",
    "die-on-prompt-logprobs": "prompt_logprobs kills it",
    "die-on-bad-words": "bad_words kills it",
    "die-on-abort": "a client that hangs up in a stream kills it",
    "die-on-images": "several images in a prompt kill it",
    "die-on-chunks": "a prompt longer than one step kills it, with synchronous scheduling on several cards",
}

_ANY_MODEL = {"logprob-token-ids": "refuse-logprob-ids"}
_SHARED = {
    **_ANY_MODEL,
    "prompt-order": "swap-secrets",
    "structured-output-rows": "leak-schema",
    "bad-words-index": "die-on-bad-words",
    "logitsprocs-rows": "ignore-logit-bias",
    "gather-logprobs-int32": "corrupt-logprobs",
}
SYMPTOMS = {
    "gemma4": {
        **_SHARED,
        "prompt-logprobs": "die-on-prompt-logprobs",
        "mm-merge-idxcopy": "die-on-images",
        "gemma4-required-tool-grammar": "forced-prose",
        "gemma4-buffered-tool-args": "over-escape",
    },
    "laguna": {**_SHARED, "logits-empty-guard": "die-on-chunks", "laguna-moe-sigmoid-routing": "miscount"},
    "qwen3_next": {**_ANY_MODEL, "gdn-prefix-cache": "stale-cache", "hybrid-decode-pad": "padded-decode"},
    "qwen3_vl": {**_ANY_MODEL, "mm-pooling-inputs": "blind"},
}


def symptoms(model_type: str, fixes: Iterable[str]) -> set[str]:
    """Return the faults that a model shows when only these fixes are applied."""
    active = set(fixes)
    return {fault for fix, fault in SYMPTOMS.get(model_type, _ANY_MODEL).items() if fix not in active}


def named(text: str) -> frozenset[str]:
    """Parse a list of fault names, separated by commas or spaces."""
    return frozenset(text.replace(",", " ").split())
