"""Tests that patched vllm-gaudi's sliding-window attention masks let each token see exactly its window.

For prompts with images, Gemma 4's masks must equal those of `transformers`, and a prefill chunk must split no image
that fits in one.
"""

import dataclasses
import random
from unittest.mock import patch

import pytest
import torch
from selftest.attention import IMAGE, TEXT, VIDEO, SlidingLayer, one_hot
from selftest.image_chunks import chunk_end
from selftest.runner import BLOCK
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

pytestmark = [pytest.mark.upstream, pytest.mark.usefixtures("fixed_engine")]
plugin = pytest.mark.plugin

WINDOW = 2 * BLOCK


def window_of(position, window=WINDOW):
    return list(range(position + 1))[-window:]


def gemma(**settings):
    return SlidingLayer(WINDOW, "gemma4", both_ways=True, **settings)


@plugin
@pytest.mark.parametrize("contiguous", [False, True])
@pytest.mark.parametrize(
    ("model_type", "window"), [("laguna", WINDOW), ("gpt_oss", BLOCK), ("laguna", BLOCK + 5), ("laguna", 5)]
)
def test_a_decode_sees_its_window_at_every_position(model_type, window, contiguous):
    layer = SlidingLayer(window, model_type, use_contiguous_pa=contiguous)
    for position in range(5 * BLOCK):
        # Three requests are padded to a batch of four.
        positions = (position, 3, 200 - position)
        assert layer.decode(*positions) == [window_of(each, window) for each in positions]


@plugin
def test_requests_that_share_their_oldest_block_each_see_their_own_part_of_it():
    layer = SlidingLayer(WINDOW)
    metadata = layer.masks(*layer.decode_inputs([34, 41], [[7, 8, 9], [7, 8, 10]]))
    shared = metadata.window_attn_bias[metadata.window_block_list == 7]
    assert shared.isinf().sum(-1).tolist() == [3, 10]


@plugin
def test_warm_up_which_repeats_one_block_hides_no_block_wholly():
    layer = SlidingLayer(WINDOW)
    for position in range(WINDOW, WINDOW + BLOCK):
        metadata = layer.masks(*layer.decode_inputs([position], [[5, 5, 5]]))
        assert (metadata.window_attn_bias == 0).any(-1).all()


@plugin
@pytest.mark.parametrize("model_type", ["laguna", "gemma4"])
@pytest.mark.parametrize("padding", [0, 3])
def test_a_chunk_sees_its_windows_after_any_context(model_type, padding):
    layer = SlidingLayer(WINDOW, model_type)
    layer.runner.bucketing_manager.find_prompt_bucket = lambda batch, length, blocks: (batch, 48, blocks + padding)
    for context in range(4 * BLOCK + 2):
        wanted = [[(0, key) for key in window_of(context + query)] for query in range(40)]
        assert layer.prefill([TEXT] * 40, context=context) == wanted


@plugin
@pytest.mark.parametrize("merged", [False, True])
def test_batched_prompts_see_only_their_own_windows(merged):
    lengths = (40, 3, 20)
    seen = SlidingLayer(WINDOW, use_merged_prefill=merged).prefill(*([TEXT] * length for length in lengths))
    assert seen == [
        [(row, key) for key in window_of(query)] for row, length in enumerate(lengths) for query in range(length)
    ]


def seen_in_transformers(tokens, row=0):
    from transformers import Gemma4TextConfig
    from transformers.models.gemma4 import modeling_gemma4 as reference

    kinds = torch.tensor([[{TEXT: 0, IMAGE: 1, VIDEO: 2}[token] for token in tokens]])
    config = Gemma4TextConfig(sliding_window=WINDOW, attn_implementation="eager")
    images = reference.get_block_sequence_ids_for_mask(kinds, "cpu")
    masks = reference.create_masks_for_vision_model(config, torch.zeros(1, len(tokens), 1), None, None, None, images)
    return [
        [(row, key) for key in (bias == 0).nonzero().flatten().tolist()] for bias in masks["sliding_attention"][0, 0]
    ]


def prompt_with_images(chance):
    """Some of its images are longer than the window, and some have a single token of text between them."""
    tokens = [TEXT]
    for _ in range(3):
        tokens += [chance.choice([IMAGE, VIDEO])] * chance.randint(1, WINDOW + 10) + [TEXT] * chance.choice([1, 2, 30])
    return tokens


@plugin
def test_the_masks_of_images_equal_transformers_wherever_the_chunk_starts():
    chance, layer = random.Random(0), gemma()
    for _ in range(20):
        tokens = prompt_with_images(chance)
        wanted = seen_in_transformers(tokens)
        # After a prefix-cache hit, a chunk may start inside an image.
        for context in (0, chance.randrange(len(tokens))):
            assert layer.prefill(tokens[context:], context=context) == wanted[context:]


@plugin
@pytest.mark.parametrize("merged", [False, True])
def test_the_masks_of_batched_images_equal_transformers(merged):
    prompts = [prompt_with_images(random.Random(0)), [TEXT] * 9, prompt_with_images(random.Random(1))]
    wanted = [seen for row, tokens in enumerate(prompts) for seen in seen_in_transformers(tokens, row)]
    assert gemma(use_merged_prefill=merged).prefill(*prompts) == wanted


@plugin
def test_images_get_a_mask_where_the_kernel_would_use_its_own_window():
    layer, tokens = gemma(), [TEXT, IMAGE, IMAGE, TEXT]
    vars(layer.processor).update(use_window_sdpa=True, slice_thld=4, slice_size=4)
    assert layer.prefill(tokens) == seen_in_transformers(tokens)


@plugin
def test_a_gemma_that_does_not_ask_for_it_stays_causal():
    assert SlidingLayer(WINDOW, "gemma4").prefill([TEXT, IMAGE, IMAGE, TEXT])[1] == [(0, 0), (0, 1)]


class Graph(TorchDispatchMode):
    """Records what lazy mode would compile: each operation, with its shapes and its Python numbers."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.operations.append((func, tree_map_only(torch.Tensor, lambda tensor: tensor.shape, (args, kwargs))))
        return func(*args, **kwargs or {})


def graph_of(layer, tokens, metadata):
    """Meta tensors have no values, so code that waited for one, or branched on one, would raise."""
    fields = {name: value.to("meta") for name, value in vars(metadata).items() if isinstance(value, torch.Tensor)}
    with Graph() as graph:
        layer.masks(tokens.to("meta"), dataclasses.replace(metadata, **fields))
    assert graph.operations
    return graph.operations


@plugin
def test_steps_of_one_bucket_have_one_graph_and_read_nothing_back():
    layer, tables = gemma(), [list(range(8)), list(range(8, 16))]
    layer.runner.bucketing_manager.find_decode_bucket = lambda *_: (2, 1, 16)
    decodes = [layer.decode_inputs(positions, tables) for positions in ([3, 100], [47, 48])]
    prompts = [layer.prefill_inputs([TEXT] * 7, context=50), layer.prefill_inputs([IMAGE] * 4 + [TEXT], context=64)]
    for first, second in (decodes, prompts):
        assert graph_of(layer, *first) == graph_of(layer, *second)


@plugin
def test_the_window_masks_compile_as_one_graph():
    layer = SlidingLayer(WINDOW)
    compiled = torch.compile(layer.processor.process_metadata, backend="eager", fullgraph=True)
    for tokens, metadata in (layer.decode_inputs([40], [[1, 2, 3]]), layer.prefill_inputs([TEXT] * 4, context=40)):
        wanted = layer.masks(tokens, metadata).window_attn_bias
        with patch("torch.nn.functional.one_hot", one_hot):
            result = compiled(layer.upstream.trim_attn_metadata(metadata), *tokens.shape, tokens.device, torch.float32)
        assert torch.equal(result.window_attn_bias, wanted)


def test_a_chunk_is_the_longest_that_splits_no_image():
    images = [range(5, 25), range(27, 40)]
    for start in range(42):
        for budget in range(1, 45, 3):
            ends = [end for end in range(start, start + budget + 1) if not any(end in image[1:] for image in images)]
            assert chunk_end(images, start, budget) == max(ends, default=start)


@pytest.mark.parametrize("limit", [{"longest_chunk": 16}, {"threshold": 16}])
def test_an_image_that_fits_no_chunk_is_split_with_a_warning(limit):
    with patch("logging.Logger.warning") as warning:
        assert chunk_end([range(5, 25)], 5, 16, **limit) == 21
    assert "--max-num-batched-tokens" in warning.call_args.args[0]


@pytest.mark.parametrize("causal", [{"modality": "audio"}, {"both_ways": False}])
def test_what_attends_causally_is_still_split(causal):
    assert chunk_end([range(5, 25)], 0, 16, **causal) == 16
