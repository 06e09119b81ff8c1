"""Makes an engine generate greedy continuations of prompts, and score given continuations (teacher forcing)."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ...model.reference import Distance, Passage, Reference
from ..failures import HttpError, ProbeFailure, excerpt
from ..probe import NO_THINKING, ProbeClient, fresh_code, messages
from ..retries import in_parallel
from . import corpus
from .judging import Score, distance

COMPLETIONS = "/v1/completions"
SHORT_TOKENS, LONG_TOKENS = 64, 192  # in a continuation; the long one crosses a whole block of the KV cache
DEFAULT_CHUNK = 2048  # vLLM's --max-num-batched-tokens
# The long prompt is a little longer than a chunk. It is also longer than the usual sliding windows, and its scores
# must fit into one reply.
PAST_THE_CHUNK, SHORTEST_CHUNK, LONGEST_CHUNK = 32, 1024, 16384

Tokens = tuple[int, ...]


class TeacherForcer:
    """Generates and scores token sequences on one engine, for one run of a probe. No sequence is scored twice."""

    def __init__(self, client: ProbeClient, with_long: bool = True) -> None:
        self._client, self._with_long = client, with_long
        self._scores: dict[tuple[Tokens, Tokens], list[Score]] = {}
        sample = client.post("/tokenize", prompt=corpus.TOKENIZER_SAMPLE, add_special_tokens=False)
        self.tokenizer: Tokens = tuple(sample["tokens"])
        self.context: int = sample.get("max_model_len") or client.subject.context or 4096

    def record(self) -> Reference:
        """Record a new reference from this engine. Its `source` is left empty for the caller to fill in."""
        prompts = {name: self._template(text) for name, text in corpus.SHORT.items()}
        tools = {"tools": [corpus.TOOL]} if self._client.subject.tools else {}
        prompts |= {name: self._template(text, **tools) for name, text in corpus.WITH_TOOL.items()}
        passages = self.write({**prompts, corpus.LONG: self._long_prompt()})
        return Reference(self._client.subject.model, "", self.tokenizer, passages)

    def write(self, prompts: Mapping[str, Tokens]) -> tuple[Passage, ...]:
        """Decode the prompts that fit the context in one batch, and feed each continuation back to find its noise."""
        names = [name for name, prompt in prompts.items() if self._takes(name, len(prompt) + self._length(name))]
        decoded = in_parallel(lambda name: decode(self._client, prompts[name], self._length(name), fresh_code()), names)
        return tuple(
            Passage(name, prompts[name], tokens, logprobs, distance(logprobs, self.scores(prompts[name], tokens)))
            for name, (tokens, logprobs) in zip(names, decoded, strict=True)
        )

    def distances(self, passages: Sequence[Passage]) -> dict[str, Distance]:
        """Feed the engine each of these passages that fits its context, and return its distance from each."""
        return {
            each.name: distance(each.logprobs, self.scores(each.prompt, each.continuation))
            for each in passages
            if self._takes(each.name, len(each.prompt) + len(each.continuation))
        }

    def scores(self, prompt: Tokens, continuation: Tokens) -> list[Score]:
        if (prompt, continuation) not in self._scores:
            fed = prompt + continuation
            rows = (
                complete(self._client, fed, fresh_code(), max_tokens=1, prompt_logprobs=1).get("prompt_logprobs") or []
            )
            scored = list(zip(continuation, rows[len(prompt) :], strict=False))
            if len(rows) != len(fed) or not all(row and str(token) in row for token, row in scored):
                request = f"{len(fed)} tokens (prompt_logprobs 1)"
                raise ProbeFailure(request, "a logprob for each", f"{len(rows)} rows, or wrong ones", "prompt-logprobs")
            self._scores[prompt, continuation] = [_score(token, row) for token, row in scored]
        return self._scores[prompt, continuation]

    def worst_place(self, passage: Passage) -> str:
        """Quote the token of a passage that the engine disputes most, with the text that leads to it."""
        scores = self.scores(passage.prompt, passage.continuation)
        gaps = [(each.margin, abs(each.logprob - was)) for each, was in zip(scores, passage.logprobs, strict=True)]
        at = gaps.index(max(gaps))
        before = self._text((passage.prompt + passage.continuation[:at])[-12:])
        written = f"after {before} came {self._text([passage.continuation[at]])} at {passage.logprobs[at]:.2f}"
        score = scores[at]
        better = f", below {self._text([score.best])} at {score.best_logprob:.2f}" if score.margin else ""
        return f"{written}, which now scores {score.logprob:.2f}{better}"

    def prompt_of(self, length: int) -> Tokens:
        """Return a prompt of exactly `length` tokens (at least two), whose answer draws on the whole prompt."""
        length = max(length, 2)
        tokens = self._template(corpus.long_prompt(length))
        return tokens[: length // 2] + tokens[length // 2 - length :]  # The excess is cut from the middle.

    def _takes(self, name: str, tokens: int) -> bool:
        return tokens < self.context and (self._with_long or name != corpus.LONG)

    def _length(self, name: str) -> int:
        wanted: int | None = self._client.settings["max_tokens"]
        return wanted or min(LONG_TOKENS if name == corpus.LONG else SHORT_TOKENS, self.context // 4)

    def _template(self, text: str, **options: Any) -> Tokens:
        try:
            return tuple(self._client.post("/tokenize", messages=messages(text), **NO_THINKING, **options)["tokens"])
        except HttpError as error:
            if error.status != 400:  # A model with no chat template continues the bare text.
                raise
            return tuple(self._client.post("/tokenize", prompt=text)["tokens"])

    def _long_prompt(self) -> Tokens:
        chunk = min(max(self._client.subject.chunk or DEFAULT_CHUNK, SHORTEST_CHUNK), LONGEST_CHUNK)
        return self.prompt_of(min(chunk + PAST_THE_CHUNK, self.context - self._length(corpus.LONG) - 1))

    def _text(self, tokens: Sequence[int]) -> str:
        return repr(self._client.post("/detokenize", tokens=tokens)["prompt"])


def decode(client: ProbeClient, prompt: Tokens, length: int, salt: str) -> tuple[Tokens, tuple[float, ...]]:
    """Return the tokens of a prompt's greedy continuation, and their logprobs."""
    choice = complete(client, prompt, salt, max_tokens=length, logprobs=1, return_token_ids=True)
    tokens, logprobs = choice.get("token_ids") or [], (choice.get("logprobs") or {}).get("token_logprobs") or []
    if not tokens or len(tokens) != len(logprobs) or not all(map(math.isfinite, logprobs)):
        got = f"{len(tokens)} ids and the logprobs {excerpt(logprobs)}"
        wanted = "an id and a finite logprob for each token"
        raise ProbeFailure(f"a greedy continuation of {len(prompt)} tokens", wanted, got, "gather-logprobs-int32")
    return tuple(tokens), tuple(round(logprob, 4) for logprob in logprobs)


def complete(client: ProbeClient, prompt: Tokens, salt: str, **options: Any) -> Mapping[str, Any]:
    """Send a greedy completion. A fresh salt keeps the prefix cache out of it."""
    plain = {"temperature": 0, "repetition_penalty": 1.0, "cache_salt": salt}  # A generation config may set a penalty.
    choice: Mapping[str, Any] = client.post(COMPLETIONS, prompt=prompt, **plain, **options)["choices"][0]
    return choice


def _score(token: int, row: Mapping[str, Mapping[str, Any]]) -> Score:
    best = max(row, key=lambda candidate: row[candidate]["logprob"])
    return Score(row[str(token)]["logprob"], int(best), row[best]["logprob"])
