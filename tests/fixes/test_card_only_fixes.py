"""Tests on a CPU the patches for bugs that show only on a Gaudi card.

Their results must equal those of the unpatched code, and the operation that is blamed for the bug must not run.
"""

import importlib
import inspect

import pytest
import torch
from selftest.layers import vllm_config
from selftest.operations import Operations

pytestmark = [pytest.mark.upstream, pytest.mark.usefixtures("fixed_engine")]

COMMON = {"head_size": 8, "rotary_dim": 8, "max_position_embeddings": 64, "base": 1e4, "is_neox_style": True}
ROPES = {
    "base.RotaryEmbedding": {},
    "yarn_scaling_rope.YaRNScalingRotaryEmbedding": {"scaling_factor": 4.0},
    "linear_scaling_rope.LinearScalingRotaryEmbedding": {"scaling_factors": [1.0, 2.0]},
    "dynamic_ntk_alpha_rope.DynamicNTKAlphaRotaryEmbedding": {"scaling_alpha": 2.0},
    "deepseek_scaling_rope.DeepseekScalingRotaryEmbedding": {"scaling_factor": 4.0},
    "mrope.MRotaryEmbedding": {"scaling_factor": 2.0},
}


@pytest.fixture
def old_profile(release):
    if release != "v0.26.0":
        pytest.skip("rope-cpu-cache is not in this profile")


def trigonometry_devices(operations):
    return {result.device.type for result in operations.results_of("cos", "sin")}


@pytest.mark.usefixtures("old_profile")
@pytest.mark.parametrize("name", ROPES)
def test_rotary_tables_are_unchanged_and_computed_on_the_cpu(name):
    module, cls = name.split(".")
    rope_class = getattr(importlib.import_module(f"vllm.model_executor.layers.rotary_embedding.{module}"), cls)
    with vllm_config():
        rope = rope_class(**COMMON, dtype=torch.float32, **ROPES[name])
    assert torch.equal(rope.cos_sin_cache, inspect.unwrap(rope_class._compute_cos_sin_cache)(rope))
    with torch.device("meta"), Operations() as operations:
        assert rope._compute_cos_sin_cache().device.type == "meta"
    assert trigonometry_devices(operations) == {"cpu"}


@pytest.mark.usefixtures("old_profile")
def test_a_later_override_that_takes_arguments_names_a_device_and_nests_is_covered():
    from vllm.model_executor.layers.rotary_embedding import RotaryEmbedding

    class Later(RotaryEmbedding):
        def _compute_cos_sin_cache(self, extra=0):
            return torch.cat([super()._compute_cos_sin_cache(), torch.ones(extra, 8, device="meta").cos()])

    with vllm_config(), Operations() as operations:
        table = Later(**COMMON, dtype=torch.float32, init_cache=False)._compute_cos_sin_cache(3)
    assert (table.shape, table.device.type) == ((67, 8), "meta")
    assert trigonometry_devices(operations) == {"cpu"}


@pytest.mark.plugin
@pytest.mark.parametrize("count", [0, 1, 20])
def test_gathered_logprobs_equal_upstreams(count):
    from vllm_gaudi.patches import _hpu_gather_logprobs as gather

    torch.manual_seed(count)
    arguments = (torch.randn(9, 500).log_softmax(-1), count, torch.randint(500, (9,)))
    torch.testing.assert_close(gather(*arguments)[:3], inspect.unwrap(gather)(*arguments)[:3], rtol=0, atol=0)


@pytest.mark.plugin
@pytest.mark.parametrize("shape", [(12, 4), (3, 4, 4)])
def test_merged_embeddings_equal_upstreams_and_are_written_in_place(shape):
    from vllm_gaudi.models.utils import _merge_multimodal_embeddings as merge

    torch.manual_seed(0)
    text, images, mask = torch.randn(shape).bfloat16(), [torch.randn(2, 4), torch.randn(3, 4)], torch.randperm(12) < 5
    expected = inspect.unwrap(merge)(text.clone(), images, mask)
    torch.testing.assert_close(merge(text, images, mask), expected, rtol=0, atol=0)
    assert torch.equal(text, expected)


@pytest.mark.plugin
@pytest.mark.parametrize("embeddings", [1, 3])
def test_too_few_or_too_many_embeddings_are_refused(embeddings):
    from vllm_gaudi.models.utils import _merge_multimodal_embeddings as merge

    with pytest.raises(ValueError, match=f"{embeddings} multimodal embeddings in 2 placeholders"):
        merge(torch.zeros(3, 4), [torch.ones(embeddings, 4)], torch.tensor([True, False, True]))


def test_logits_with_rows_are_still_gathered(monkeypatch):
    from vllm.model_executor.layers import logits_processor

    monkeypatch.setattr(logits_processor, "tensor_model_parallel_all_gather", lambda shard: shard.repeat(1, 2))
    with vllm_config():
        processor = logits_processor.LogitsProcessor(12)
    processor.use_all_gather = True
    assert processor._gather_logits(torch.ones(1, 6)).tolist() == [[1.0] * 12]
    assert processor._gather_logits(torch.ones(0, 6, dtype=torch.bfloat16)).dtype == torch.bfloat16
