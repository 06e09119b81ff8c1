"""Tests whether the sampler draws each token as often as the engine's own logprobs say, by Pearson's chi-squared."""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence

from ..probe import ProbeClient
from ..retries import in_parallel
from .outcome import Outcome

# Requests with a seed take another path through the sampler, so each kind is tested by itself.
PROMPTS = {
    "plain": ("My favourite animal is the", "The next morning, she went to the"),
    "seeded": ("For dinner tonight we are having", "He opened the box and found a"),
}
DRAWS, AT_ONCE, TOP = 400, 8, 10
FEWEST_EXPECTED = 10  # in a bin, for the statistic to follow its distribution far into the tail
SIGNIFICANCE = 1e-4  # for each of the two tests
# A model's generation config may narrow the choice, and the logprobs do not show that.
UNSHAPED = {"temperature": 1, "top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1}

Draw = tuple[str, Mapping[str, float]]  # the token, and the logprobs of the likeliest ones


def check(client: ProbeClient) -> Outcome:
    figures, parts = {}, []
    for kind, prompts in PROMPTS.items():
        tests = [chi_squared(_draws(client, prompt, seeded=kind == "seeded")) for prompt in prompts]
        statistic, freedom = sum(each for each, _ in tests), sum(each for _, each in tests)
        if not freedom:
            return Outcome(None, f"not tested: the model leaves no choice after {prompts[0]!r}")
        figures[f"p_{kind}"] = chance = p_value(statistic, freedom)
        parts.append(f"{kind}, chi-squared {statistic:.1f} on {freedom} degrees of freedom, p = {chance:.2g}")
    text = f"{DRAWS} first tokens for each of 4 prompts: {'; '.join(parts)}; it fails below {SIGNIFICANCE:g}"
    return Outcome(min(figures.values()) >= SIGNIFICANCE, text, figures)


def chi_squared(draws: Sequence[Draw]) -> tuple[float, int]:
    """Return the statistic and its degrees of freedom. Each likely token has a bin, and the rest share one.

    The logprobs move a little with the size of the batch, so each draw adds its own to what is expected.
    """
    counts = Counter(token for token, _ in draws)
    listed = set.intersection(*(set(top) for _, top in draws))
    expected = {token: sum(math.exp(top[token]) for _, top in draws) for token in listed}
    bins = sorted((mean, counts[token]) for token, mean in expected.items() if mean >= FEWEST_EXPECTED)
    while bins and len(draws) - sum(mean for mean, _ in bins) < FEWEST_EXPECTED:
        del bins[0]
    bins.append((len(draws) - sum(mean for mean, _ in bins), len(draws) - sum(count for _, count in bins)))
    return sum((count - mean) ** 2 / mean for mean, count in bins), len(bins) - 1


def p_value(statistic: float, freedom: int) -> float:
    """Return the chance of a chi-squared statistic at least this large. For whole degrees, this sum is exact."""
    half = statistic / 2
    if not half:
        return 1
    powers = (freedom / 2 - step for step in range(1, freedom // 2 + 1))
    series = sum(math.exp(power * math.log(half) - half - math.lgamma(power + 1)) for power in powers)
    return series + (math.erfc(math.sqrt(half)) if freedom % 2 else 0)


def _draws(client: ProbeClient, prompt: str, seeded: bool) -> list[Draw]:
    tokens = client.post("/tokenize", prompt=prompt)["tokens"]

    def draw() -> Draw:
        options = {**UNSHAPED, "seed": random.getrandbits(31) if seeded else None, "return_tokens_as_token_ids": True}
        found = client.post("/v1/completions", prompt=tokens, max_tokens=1, logprobs=TOP, **options)
        logprobs = found["choices"][0]["logprobs"]
        return logprobs["tokens"][0], logprobs["top_logprobs"][0]

    by_thread = in_parallel(lambda _: [draw() for _ in range(DRAWS // AT_ONCE)], range(AT_ONCE))
    return [each for thread in by_thread for each in thread]
