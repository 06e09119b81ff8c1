"""Tests that the answers of a hybrid (attention and recurrent) model do not depend on what is in the prefix cache.

A fake model runs with vLLM's real scheduler and vllm-gaudi's real, patched model runner.
"""

import random
from unittest.mock import patch

import pytest
import torch
from selftest.hybrid import ATTENTION, BLOCKS, KV_BLOCK, RECURRENT, SLOTS, HybridEngine, history
from selftest.runner import BLOCK, VOCAB

pytestmark = [pytest.mark.upstream, pytest.mark.plugin, pytest.mark.usefixtures("fixed_engine")]


def test_padding_has_the_block_after_the_pool():
    runner = HybridEngine(caching=False).runner
    assert (runner._PAD_BLOCK_ID, runner._PAD_SLOT_ID) == (BLOCKS * KV_BLOCK // BLOCK, BLOCKS * KV_BLOCK)
    assert runner._MAMBA_PAD_BLOCK_ID == BLOCKS


def test_a_cache_with_no_spare_block_is_refused():
    engine = HybridEngine(caching=False)
    engine.cache.num_blocks += 1
    with pytest.raises(RuntimeError, match="needs a spare block"):
        engine.initialize()


@pytest.mark.parametrize(("is_async", "prompts_in_a_batch"), [(False, 2), (True, 1)])
def test_conversations_are_answered_rightly_through_hits_evictions_and_preemptions(is_async, prompts_in_a_batch):
    """The stand-in model also fails if attention reads a block that still holds a state."""
    engine = HybridEngine(budget=70, prompts_in_a_batch=prompts_in_a_batch, is_async=is_async)
    draw, earlier = random.Random(0), [[]]
    with patch.object(engine.scheduler, "_preempt_request", wraps=engine.scheduler._preempt_request) as preempt:
        for _ in range(4):
            prompts = [
                draw.choice(earlier[-6:])[:150] + draw.choices(range(VOCAB), k=draw.choice([1, 31, 32, 33, 70]))
                for _ in range(SLOTS + 2)
            ]
            answers = engine.complete(*prompts, tokens=40)
            assert answers == [history(prompt, 40) for prompt in prompts]
            earlier += [prompt + answer for prompt, answer in zip(prompts, answers, strict=True)]
    assert preempt.called
    assert sorted(engine.runner._gdn_slot_free_list) == list(range(SLOTS))


def test_a_block_that_was_filled_by_decoding_serves_a_hit():
    engine = HybridEngine()
    (answer,) = engine.complete([1, 2, 3], tokens=KV_BLOCK)
    engine.complete([9])
    prompt = [1, 2, 3, *answer, 4]
    assert engine.complete(prompt, tokens=3) == [history(prompt, 3)]
    assert engine.model.starts[-1] == KV_BLOCK


def test_a_nan_that_was_left_in_any_slot_or_block_harms_no_later_request():
    engine = HybridEngine()
    for name in (*RECURRENT, ATTENTION):
        for tensor in engine.model.layers[name].kv_cache[:2]:
            tensor.fill_(torch.nan)
    assert engine.complete([1], [2], [3], tokens=3) == [history([token], 3) for token in (1, 2, 3)]


def test_a_chunk_that_runs_past_an_unsaved_edge_stops_the_engine():
    engine = HybridEngine(budget=50)
    engine.scheduler.need_mamba_block_aligned_split = False
    with pytest.raises(RuntimeError, match="50 tokens from position 50"):
        engine.complete([1] * 120)


def test_a_device_that_alters_nans_is_refused_at_start():
    copy = torch.Tensor.index_copy_
    with (
        patch.object(torch.Tensor, "index_copy_", lambda to, dim, rows, new: copy(to, dim, rows, new.nan_to_num())),
        pytest.raises(RuntimeError, match="alters a recurrent state"),
    ):
        HybridEngine()


@pytest.mark.parametrize(
    ("owner", "name", "value", "obstacle"),
    [
        (lambda runner: runner, "_compact_gdn_enabled", False, "VLLM_COMPACT_GDN=0"),
        (lambda runner: runner.vllm_config, "speculative_config", True, "speculative decoding"),
        (lambda runner: runner.cache_config, "prefix_match_unit", 16, "--prefix-match-unit"),
        (lambda runner: runner.cache_config, "mamba_cache_mode", "all", "--mamba-cache-mode"),
    ],
)
def test_a_setting_that_would_cache_wrong_states_is_refused_by_name(owner, name, value, obstacle):
    engine = HybridEngine()
    setattr(owner(engine.runner), name, value)
    with pytest.raises(ValueError, match=f"{obstacle}.*--no-enable-prefix-caching"):
        engine.initialize()
