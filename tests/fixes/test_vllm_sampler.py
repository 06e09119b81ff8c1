"""Tests our sampling patches against each vLLM version's real sampler.

A request's seed, `logit_bias`, penalties and `logprob_token_ids` must take effect on its own row of the batch.
"""

import importlib
import inspect
from types import SimpleNamespace

import pytest
import torch

pytestmark = [pytest.mark.upstream, pytest.mark.usefixtures("fixed_engine")]


CPU = torch.device("cpu")


def installed(module):
    from vllm.v1.sample import sampler  # noqa: F401 (loads the installed fixes)

    return importlib.import_module(f"fleet_fix_{module}")


def draw(row, prompt=(), output=(), **params):
    from fixkit.requests import Draw
    from vllm.sampling_params import SamplingParams

    request = SimpleNamespace(
        sampling_params=SamplingParams(**params), prompt_token_ids=prompt, output_token_ids=output
    )
    return Draw(row, request, len(output))


def sample(logits, *args):
    return run_sampler(logits, *args).sampled_token_ids.flatten().tolist()


def run_sampler(logits, generators, before=(), after=(), **more):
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
        generators=generators,
        output_token_ids=[[] for _ in logits],
        logitsprocs=processors,
        **dict.fromkeys(f"{unused} {penalties}".split()),
        **more,
    )
    return Sampler()(logits, metadata)


def test_a_seeded_row_follows_its_noise_and_the_others_stay_random():
    noise = installed("seeded_sampling.noise")
    seeds = noise.seeds_of([draw(1, seed=7)], 2, CPU)
    unseeded, seeded = zip(*(sample(torch.zeros(2, 1000), seeds) for _ in range(10)), strict=True)
    assert set(seeded) == {int(noise.exponential_noise(seeds.keys, 1000)[1].argmin())}
    assert len(set(unseeded)) > 1


def test_a_sampler_that_the_fix_has_not_reached_cannot_ignore_the_seeds():
    from vllm.v1.sample.ops.topk_topp_sampler import random_sample

    seeds = installed("seeded_sampling.noise").seeds_of([draw(0, seed=7)], 1, CPU)
    with pytest.raises(TypeError, match="Seeds"):
        inspect.unwrap(random_sample)(torch.ones(1, 10), seeds)


def test_a_device_generator_still_works_for_speculative_decoding():
    first, second = (sample(torch.zeros(1, 10_000), {0: torch.Generator().manual_seed(1)}) for _ in range(2))
    assert first == second


def test_bias_ban_and_min_p_act_on_their_own_rows():
    draws = [draw(0, logit_bias={2: 100.0}), draw(1, min_tokens=1, stop_token_ids=[1]), draw(2, min_p=0.9), draw(3)]
    processors = installed("logitsprocs_rows.processors").for_draws(draws, 4, 3, CPU)
    torch.manual_seed(0)
    rows = zip(*(sample(torch.tensor([[1.0, 0.5, 0.0]]).repeat(4, 1), {}, *processors) for _ in range(60)), strict=True)
    assert [set(row) for row in rows] == [{2}, {0, 2}, {0}, {0, 1, 2}]


@pytest.mark.parametrize("size", [1, 1024, 1025, 5000])
def test_a_bias_of_any_size_is_added_once_and_unknown_tokens_are_left_out(size):
    torch.manual_seed(size)
    logits, tokens, amounts = torch.randn(3, 5000), torch.randperm(5000)[:size], torch.randn(size)
    bias = {-1: 1.0, 5000: 1.0} | dict(zip(tokens.tolist(), amounts.tolist(), strict=True))
    (offsets, _), _ = installed("logitsprocs_rows.processors").for_draws([draw(1, logit_bias=bias)], 3, 5000, CPU)
    expected = logits.clone()
    expected[1, tokens] += amounts
    assert torch.equal(offsets.apply(logits), expected)


@pytest.mark.parametrize("length", [1, 30, 3000])
def test_penalties_equal_vllms_own_as_the_output_grows(length):
    from vllm.model_executor.layers.utils import apply_penalties

    torch.manual_seed(length)
    vocab = 2 * length + 3
    prompts, outputs = torch.randint(vocab, (2, 5, length))
    prompts[:, 0] = vocab  # An image's placeholder may lie beyond the vocabulary.
    settings = {
        "presence_penalty": [0.0, 1.5, 0.0, 0.0, -0.5],
        "frequency_penalty": [0.0, 0.0, 0.7, 0.0, -2.0],
        "repetition_penalty": [1.0, 1.0, 1.0, 1.3, 0.6],
    }
    draws = [
        draw(row, prompts[row].tolist(), [], **{name: values[row] for name, values in settings.items()})
        for row in range(1, 5)
    ]
    for known in (0, 1, length // 2 + 1, length):
        for each in draws:
            each.request.output_token_ids = outputs[each.row, :known].tolist()
        logits = torch.randn(5, vocab).index_fill(1, torch.tensor([1]), -torch.inf)
        expected = apply_penalties(logits.clone(), prompts, outputs[:, :known], *map(torch.tensor, settings.values()))
        penalties = installed("async_penalties.penalties").for_draws(draws, 5, vocab, CPU)
        torch.testing.assert_close(penalties.apply(logits), expected)


def test_named_tokens_are_gathered_after_the_best_as_int32(monkeypatch):
    from vllm.v1.sample.sampler import Sampler

    # The plugin installs this function, since vLLM's own needs a compiler.
    monkeypatch.setattr(Sampler, "gather_logprobs", staticmethod(installed("gather_logprobs_int32").chosen_and_best))
    logits = torch.tensor([[0.0, 99.0, 1.0, 2.0], [99.0, 3.0, 2.0, 1.0]])
    wanted = installed("logprob_token_ids").Wanted(2, torch.tensor([[2, 0], [3, 3]], dtype=torch.int32))
    found = run_sampler(logits.clone(), {}, logprob_token_ids=wanted).logprobs_tensors
    assert found.logprob_token_ids.dtype == torch.int32
    assert found.logprob_token_ids.tolist() == [[1, 1, 3, 2, 0], [0, 0, 1, 3, 3]]
    assert torch.equal(found.logprobs, logits.log_softmax(-1).gather(-1, found.logprob_token_ids.long()))
