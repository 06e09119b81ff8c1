"""Sends a server concurrent requests with many kinds of sampling option, and checks every token of the replies.

Each token must be one that transformers' logits allow under its own request's settings.
"""

import contextlib
import itertools
import random
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import httpx
from client import GREEDY
from reference import TOLERANCE, torch
from tiny_models import ID, ORDINARY

# A cache of 24 blocks, so that requests are preempted.
SMALL_CACHE = ("--max-model-len=2048", "--num-gpu-blocks-override=24")
AS_IDS = {"return_tokens_as_token_ids": True}
LETTERS = "abcdefghijklmnopqrstuvwxyz"


def _stops_as_soon_as_it_may(draw):
    stop, least = draw.choice(ORDINARY), draw.randint(1, 20)
    return {"stop_token_ids": [stop], "logit_bias": {stop: 50}, "min_tokens": least, "max_tokens": least + 5}


def _wants_a_bad_word(draw):
    letter = draw.choice(LETTERS)
    return {"bad_words": [letter], "logit_bias": {ID[letter]: 50}}


# The options of each kind, from a random generator.
KINDS = {
    "plain": lambda draw: {},
    "cancelled": lambda draw: {},
    "sampled": lambda draw: {"temperature": 2, "top_k": 3},
    "top_k": lambda draw: {"temperature": 2, "top_k": 1},
    "top_p": lambda draw: {"temperature": 2, "top_p": 1e-4},
    "min_p": lambda draw: {"temperature": 2, "min_p": 1},
    "seed": lambda draw: {"temperature": 1, "top_k": 20, "seed": draw.randrange(2**40)},
    "allowed_token_ids": lambda draw: {"allowed_token_ids": draw.sample(ORDINARY, 8)},
    "logit_bias": lambda draw: {"logit_bias": dict.fromkeys(draw.sample(ORDINARY, 3), 5)},
    "min_tokens": _stops_as_soon_as_it_may,
    "bad_words": _wants_a_bad_word,
    "frequency_penalty": lambda draw: {"frequency_penalty": 2},
    "presence_penalty": lambda draw: {"presence_penalty": 1.5},
    "repetition_penalty": lambda draw: {"repetition_penalty": 1.8},
    "grammar": lambda draw: {"structured_outputs": {"regex": "[0-9]{500}"}},
    "logprobs": lambda draw: {"logprobs": 5, **AS_IDS},
    "logprob_token_ids": lambda draw: {"logprobs": 1, "logprob_token_ids": draw.sample(ORDINARY, 3), **AS_IDS},
    "prompt_logprobs": lambda draw: {"prompt_logprobs": 0},
}


@dataclass
class Request:
    kind: str
    prompt: list
    options: dict
    reply: dict = field(default_factory=dict)
    error: str = ""


@dataclass(frozen=True)
class Tally:
    asked: Counter
    faults: list  # of (kind, what was wrong)
    preemptions: int
    survived: bool

    @property
    def wrong(self):
        return Counter(kind for kind, _ in self.faults)

    def __str__(self):
        kinds = "".join(f"; {kind} {count} of {self.asked[kind]}" for kind, count in self.wrong.items())
        end = f"{self.preemptions} preemptions" if self.survived else "the engine died"
        return f"{len(self.faults)} of {self.asked.total()} wrong, {end}{kinds}"


def run(server, reference, count, kinds=tuple(KINDS), concurrency=12, longest=600, output=30, first=0):
    """Sends the requests numbered from `first`. A request follows from its number and these arguments."""
    numbers = range(first, first + count)
    requests = [_request(number, kinds[number % len(kinds)], longest, output) for number in numbers]
    before = server.metric("num_preemptions_total")
    with ThreadPoolExecutor(concurrency) as pool:
        list(pool.map(lambda request: _send(server, request), requests))
    last = Request("plain", [ORDINARY[0]], {"max_tokens": 2})
    _send(server, last)
    faults = [(each.kind, fault) for each in requests if (fault := each.error or _fault(server, reference, each))]
    preemptions = 0 if last.error else int(server.metric("num_preemptions_total") - before)
    return Tally(Counter(request.kind for request in requests), faults, preemptions, survived=not last.error)


def _request(number, kind, longest, output):
    draw = random.Random(number)
    # Neighbours in time share a fresh prefix, so that one may hit blocks that another has yet to fill.
    shared = random.Random(f"prefix {number // 4}").choices(ORDINARY, k=draw.choice([0, 130, 260]))
    # Most prompts end just short of a block, so that their answers need another, for which others are preempted.
    length = draw.randint(1, draw.choice([20, longest // 4, longest]))
    length += (-len(shared) - length - draw.randint(1, 4)) % 128 * (draw.random() < 0.6)
    prompt = shared + draw.choices(ORDINARY, k=length)
    return Request(kind, prompt, {"max_tokens": draw.randint(2, output)} | KINDS[kind](draw))


def _send(server, request):
    try:
        if request.kind != "cancelled":
            request.reply = server.complete(request.prompt, **request.options)
            return
        # It hangs up after `max_tokens`, long before the end of what it has asked for.
        body = GREEDY | {"prompt": request.prompt, "max_tokens": 200}
        with contextlib.closing(server.events("/v1/completions", **body)) as events:
            tokens = (token for event in events for token in event["token_ids"])
            request.reply = {"token_ids": list(itertools.islice(tokens, request.options["max_tokens"]))}
    except httpx.HTTPError as error:
        request.error = repr(error)[:80]


def _fault(server, reference, request):
    """What is wrong with a reply, or None."""
    prompt, options, tokens = request.prompt, request.options, request.reply["token_ids"]
    length = options["min_tokens"] + 1 if "min_tokens" in options else options["max_tokens"]
    if len(tokens) != length:
        return f"{len(tokens)} tokens of {length}"
    logits = reference.logits(prompt + tokens[:-1])
    scores = _scores(reference, request, logits[len(prompt) - 1 :].clone())
    best = scores.topk(options.get("top_k", 1))
    behind = best.values[:, -1] - scores[range(len(tokens)), tokens]
    # Two logprobs that are each within the tolerance may change places.
    if wrong := (~(behind <= 2 * TOLERANCE)).nonzero().flatten().tolist():
        return f"tokens {wrong[:6]} of {len(tokens)} after {len(prompt)}, by {behind.max():.3f}"
    chance_of_greedy = (best.values / options.get("temperature", 1)).softmax(-1)[:, 0].prod()
    if tokens == best.indices[:, 0].tolist() and chance_of_greedy < 1e-7:
        return "greedy, although it should be sampled"
    if request.kind == "seed":
        _send(server, alone := Request("seed", prompt, options))
        return None if alone.reply.get("token_ids") == tokens else "differs when asked alone"
    return _logprobs_fault(request, logits.log_softmax(-1))


def _scores(reference, request, scores):
    """The logits as the request's options should leave them, by the definitions in vLLM's manual."""
    options, tokens, tokenizer = request.options, request.reply["token_ids"], reference.tokenizer
    allowed = options.get("allowed_token_ids", range(len(tokenizer)))
    if request.kind == "grammar":
        allowed = [token for token in ORDINARY if re.fullmatch("[0-9]", tokenizer.decode([token]))]
    scores[:, sorted(set(range(len(tokenizer))) - set(allowed))] = -torch.inf
    for token, bias in options.get("logit_bias", {}).items():
        scores[:, token] += bias
    if "min_tokens" in options:
        ends = options["stop_token_ids"] + reference.model.generation_config.eos_token_id
        scores[: options["min_tokens"], ends] = -torch.inf
    for word in options.get("bad_words", ()):
        scores[:, tokenizer.encode(word, add_special_tokens=False)] = -torch.inf
    repetition = options.get("repetition_penalty", 1)
    for place, row in enumerate(scores):
        seen = sorted({*request.prompt, *tokens[:place]})
        row[seen] = torch.where(row[seen] > 0, row[seen] / repetition, row[seen] * repetition)
        for token, times in Counter(tokens[:place]).items():
            row[token] -= times * options.get("frequency_penalty", 0) + options.get("presence_penalty", 0)
    return scores


def _logprobs_fault(request, logprobs):
    options, reply, start = request.options, request.reply, len(request.prompt) - 1
    wanted = []  # of (place, the tokens that must be listed, the listed logprobs by token)
    if "logprobs" in options:
        for place, top in zip(range(start, len(logprobs)), reply["logprobs"]["top_logprobs"], strict=True):
            ranked = logprobs[place].topk(options["logprobs"] + 1)
            clear = ranked.indices[ranked.values > ranked.values[-1] + 2 * TOLERANCE].tolist()
            listed = {int(name.removeprefix("token_id:")): value for name, value in top.items()}
            wanted.append((place, options.get("logprob_token_ids", clear), listed))
    if "prompt_logprobs" in options:
        for place, (token, top) in enumerate(zip(request.prompt[1:], reply["prompt_logprobs"][1:], strict=True)):
            wanted.append((place, [token], {int(name): each["logprob"] for name, each in top.items()}))
    for place, tokens, listed in wanted:
        if not listed.keys() >= set(tokens):
            return f"place {place} lists {sorted(listed)} and not {sorted(tokens)}"
        if not all(0 <= token < logprobs.size(1) for token in listed):
            return f"place {place} lists {sorted(listed)}"
        if not all(abs(logprobs[place, token] - value) < TOLERANCE for token, value in listed.items()):
            return f"a wrong logprob at place {place} of {start + 1}"
    return None
