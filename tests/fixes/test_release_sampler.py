"""Each release's own sampler takes the noise and the processors that the fixes in vllm_gaudi hand it."""

import importlib
from types import SimpleNamespace

import pytest
import torch

pytestmark = [pytest.mark.upstream, pytest.mark.usefixtures("fixed_engine")]


def sample(logits, noise, before=(), after=()):
    from vllm.v1.sample.logits_processor import LogitsProcessors
    from vllm.v1.sample.metadata import SamplingMetadata
    from vllm.v1.sample.sampler import Sampler

    processors = LogitsProcessors()
    processors.non_argmax_invariant, processors.argmax_invariant = list(before), list(after)
    unused = "top_p top_k max_num_logprobs prompt_token_ids allowed_token_ids_mask bad_words_token_ids"
    penalties = "frequency_penalties presence_penalties repetition_penalties"
    metadata = SamplingMetadata(
        temperature=torch.ones(len(logits)),
        all_greedy=False,
        all_random=True,
        no_penalties=True,
        generators=noise,
        output_token_ids=[[] for _ in logits],
        logitsprocs=processors,
        **dict.fromkeys(f"{unused} {penalties}".split()),
    )
    return Sampler()(logits, metadata).sampled_token_ids.flatten().tolist()


def test_a_seeded_row_follows_its_noise_and_the_others_stay_random():
    noise = torch.ones(1000).index_fill(0, torch.tensor([123]), 0.001)
    seeded, unseeded = zip(*(sample(torch.zeros(2, 1000), {0: noise}) for _ in range(10)), strict=True)
    assert set(seeded) == {123}
    assert len(set(unseeded)) > 1


def test_a_device_generator_still_works_for_speculative_decoding():
    first, second = (sample(torch.zeros(1, 10_000), {0: torch.Generator().manual_seed(1)}) for _ in range(2))
    assert first == second


def test_bias_ban_and_min_p_act_on_their_own_rows():
    from vllm.sampling_params import SamplingParams
    from vllm.v1.sample import sampler  # noqa: F401 (loads the installed fixes)

    processors = importlib.import_module("fleet_fix_logitsprocs_rows.processors")
    params = [
        SamplingParams(logit_bias={2: 100.0}),
        SamplingParams(min_tokens=1, stop_token_ids=[1]),
        SamplingParams(min_p=0.9),
        SamplingParams(),
    ]
    draws = [processors.Draw(row, SimpleNamespace(sampling_params=each), 0) for row, each in enumerate(params)]
    before, after = processors.for_draws(draws, 4, 3, torch.device("cpu"))
    logits, favours_one = torch.tensor([[1.0, 0.0, -1.0]]).repeat(4, 1), torch.tensor([1.0, 0.01, 1.0])
    assert sample(logits, dict.fromkeys(range(4), favours_one), before, after) == [2, 0, 0, 1]
