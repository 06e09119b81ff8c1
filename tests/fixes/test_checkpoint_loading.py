"""Tests that patched vLLM refuses to start if its loader drops a checkpoint tensor, unless the tensor is unused."""

import re
import weakref
from unittest.mock import patch

import pytest
import torch
from selftest.checkpoint import BIAS, Model, load
from selftest.layers import vllm_config

pytestmark = [pytest.mark.upstream, pytest.mark.usefixtures("fixed_engine")]


class Forgiving(Model):
    """Like many hand-written loaders, it looks at every tensor's shape, and passes over the names that it lacks."""

    def load_weights(self, weights):
        parameters = dict(self.named_parameters())
        for name, tensor in weights:
            if tensor.dim() == len(tensor.shape) and name in parameters:
                parameters[name].data.copy_(tensor)


def ones(*names):
    return {name: torch.ones(4) for name in names}


def refused(tensors, model=None, **config):
    """The names in the error, or none if the model starts."""
    try:
        load(tensors, model, **config)
    except ValueError as error:
        return re.search(r"dropped by the loader of \w+: (.*?)\. The model", str(error))[1].split(", ")
    return []


@pytest.mark.parametrize(
    "name",
    [
        "model.layers.0.self_attn.sink",
        "model.layers.0.proj.bias",
        "model.layers.1.proj.weight_scale",
        "model.layers.1.gate.e_score_correction_bias",
        "model.layers.1.experts.9.up_proj.weight",
        "model.final_gain.weight",
    ],
)
def test_a_tensor_lost_from_a_part_in_use_is_named(name):
    assert refused(ones(name), Forgiving()) == [name]


@pytest.mark.parametrize(
    "names",
    [
        ["model.layers.0.self_attn.rotary_emb.inv_freq", "model.rotary_emb.inv_freq"],
        ["lm_head.weight"],
        ["model.layers.2.eh_proj.weight", "model.layers.2.proj.weight"],
        ["mtp.fc.weight", "mtp.layers.0.proj.weight", "model.mtp.norm.weight"],
        ["model.audio_tower.layers.0.proj.weight", "model.embed_audio.embedding_projection.weight"],
        ["model.visual.blocks.0.attn.qkv.bias", "model.visual.pos_embed.weight"],
        ["model.layers.0.self_attn.k_scale", "model.layers.0.self_attn.v_proj.output_scale"],
        ["model.layers.0.proj.input_scale", "model.layers.0.proj.g_idx"],
        ["model.layers.0.self_attn.indexers_proj.weight", "model.layers.0.self_attn.index_q_proj.weight"],
        ["model.layers.2.proj.weight", "model.norm.weight"],
    ],
    ids=["rotary", "tied", "draft layer", "draft module", "audio", "vision", "cache", "quantiser", "indexer", "stage"],
)
def test_what_models_skip_on_purpose_is_accepted(names):
    assert refused(ones(*names), Forgiving()) == []


def test_a_part_that_is_left_out_is_logged():
    with patch("logging.Logger.info") as info:
        load(ones("mtp.layers.0.a.weight", "mtp.layers.0.b.weight", "mtp.fc.weight"), Forgiving())
    assert info.call_args.args[1] == "mtp.fc, mtp.layers.0"


def test_a_bias_of_zeros_may_be_dropped():
    assert refused({"model.layers.0.proj.bias": torch.zeros(2)}) == []


def test_a_declared_skip_is_accepted_but_a_blanket_suffix_is_not(release):
    from vllm.model_executor.models.utils import WeightsMapper

    name = "model.layers.0.gate_bias"
    assert refused(ones(name), Model(WeightsMapper(orig_to_new_substr={"gate_bias": None}))) == []
    assert refused(ones(name), Model(ignore_unexpected_prefixes=["model.layers.0.gate"])) == []
    if release == "v0.26.0":
        assert refused(ones(name), Model(skip_substrs=["gate_bias"])) == []
    assert refused(ones(name), Model(ignore_unexpected_suffixes=["_bias"])) == [name]


def test_a_renamed_tensor_counts_as_loaded():
    from vllm.model_executor.models.utils import WeightsMapper

    model = Model(WeightsMapper(orig_to_new_substr={"router.bias": "experts.e_score_correction_bias"}))
    assert load(ones("model.layers.0.router.bias"), model).get_parameter(BIAS).tolist() == [1, 1, 1, 1]


@pytest.mark.parametrize("expert_parallel", [False, True])
def test_another_ranks_experts_are_accepted_only_under_expert_parallelism(monkeypatch, expert_parallel):
    from vllm.config import get_current_vllm_config

    with vllm_config():
        monkeypatch.setattr(get_current_vllm_config().parallel_config, "enable_expert_parallel", expert_parallel)
    model = Forgiving()
    model.model.layers[0].experts.add_module("0", torch.nn.ParameterDict({"up": torch.zeros(4)}))
    own, other, unknown = (f"model.layers.0.experts.{name}" for name in ("0.up", "1.up", "1.zoom"))
    assert refused(ones(own, other, unknown), model) == ([unknown] if expert_parallel else [other, unknown])


def test_keys_and_values_may_be_dropped_only_from_layers_that_read_another_layers_cache():
    """Gemma 4 E2B's checkpoint has them in every layer, and vLLM 0.30.0 builds none in the layers that share."""
    from vllm.model_executor.models.gemma4 import Gemma4Model

    class Gemma(Model):
        config = None
        load_weights = Gemma4Model.load_weights

    def names(layer, *modules):
        return [f"model.layers.{layer}.self_attn.{module}.weight" for module in modules]

    own, shared = (names(layer, "k_norm", "k_proj", "v_proj") for layer in (0, 1))
    tensors = ones(*own, *shared, *names(1, "q_norm"))
    assert refused(tensors, Gemma(), num_hidden_layers=2, num_kv_shared_layers=1) == own + names(1, "q_norm")
    assert refused(ones(*shared), Gemma(), num_hidden_layers=2, num_kv_shared_layers=0) == shared


def test_a_mask_that_an_old_checkpoint_stores_as_a_bias_is_accepted_but_a_real_bias_is_not():
    """The plugin's own GPTBigCode passes over the mask without declaring it."""
    mask, bias = "model.layers.0.attn.bias", "model.layers.0.attn.c_attn.bias"
    assert refused(ones(mask, bias), Forgiving()) == [bias]


def test_a_draft_model_may_leave_tensors():
    model = load(ones(BIAS, "model.layers.0.shared_head.weight"), Forgiving(), runner="draft")
    assert model.get_parameter(BIAS).all()


def test_a_long_list_is_cut_short():
    names = refused(ones(*(f"model.layers.0.extra_{number:02}" for number in range(30))), Forgiving())
    assert names[-1] == "model.layers.0.extra_07 and 22 more"


def test_a_router_bias_of_the_wrong_size_is_refused():
    with pytest.raises(ValueError, match=r"shape \[1\].* 4 experts"):
        load({BIAS: torch.ones(1)})


def test_watching_keeps_no_tensor_in_memory():
    load({})
    from fleet_fix_dropped_tensor_fatal.watch import Watch

    with Watch() as watch:
        followed = [weakref.ref(tensor) for _, tensor in watch.follow((name, torch.ones(1)) for name in "ab")]
    assert (watch.unread, [each() for each in followed]) == (["a", "b"], [None, None])
