"""Tests that patched vllm-gaudi gives the same tokens and logprobs as Hugging Face transformers on tiny models.

Without our patches, it must differ.
"""

from concurrent.futures import ThreadPoolExecutor

import pytest
from client import random_image, random_prompt
from server import Setup
from tiny_models import GEMMA, LAGUNA, WINDOWS

BLOCK = 128
CHUNKS = {GEMMA: 8192, LAGUNA: 2048}  # the recipes' --max-num-batched-tokens
# One parameter with a module's scope keeps the tests of each server together.
SETUPS = [Setup(model, ranks=ranks) for model in (GEMMA, LAGUNA) for ranks in (1, 2)]


@pytest.fixture(scope="module", params=SETUPS, ids=str)
def setup(request):
    return request.param


def lengths_round_the_window(model):
    """Answers of 24 tokens to these cross a block's edge, the window's edge, or both."""
    window = WINDOWS[model]
    return [1, 5, BLOCK - 10, window - 10, window + 1, window + BLOCK - 10, 2 * window + 50, 3 * window + 7]


def shown(label, agreement):
    print(f"{label}: {agreement}")
    return agreement


def test_answers_equal_the_reference_up_to_three_windows(setup, serve, reference):
    server, judge = serve(setup), reference(setup.model)
    lengths = lengths_round_the_window(setup.model)
    alone = [server.answer(random_prompt(length)) for length in lengths]
    # The first half hits the prefix cache, and the second is read in batches.
    prompts = [random_prompt(length, seed) for seed in (0, 1) for length in lengths]
    with ThreadPoolExecutor(len(prompts)) as pool:
        together = list(pool.map(server.answer, prompts))
    found = [shown(f"{len(answer.prompt)} tokens", judge.compare(answer)) for answer in (*alone, *together)]
    assert [each for each in found if not each.is_exact] == []
    assert server.metric("prefix_cache_hits_total") > 0


def test_answers_with_images_equal_the_reference(setup, serve, reference):
    if setup.model != GEMMA:
        pytest.skip("Laguna reads no images")
    server, judge = serve(setup), reference(GEMMA)
    first, second = random_image(0), random_image(1, width=192)
    messages = [(first, "Colour?"), ("Compare", first, "with", second, "please"), ("far " * 400, second, "away " * 300)]
    for parts in messages:
        images = [part for part in parts if not isinstance(part, str)]
        assert shown(f"{len(images)} images", judge.compare(server.answer_chat(*parts), images)).is_exact


def test_an_answer_after_three_chunks_equals_the_reference(setup, serve, reference):
    answer = serve(setup).answer(random_prompt(3 * CHUNKS[setup.model] + 100))
    assert shown(f"{len(answer.prompt)} tokens", reference(setup.model).compare(answer)).is_exact


def test_stock_gemma_is_right_only_inside_its_window_and_without_images(serve, reference):
    server, judge, image = serve(Setup(GEMMA, pack=False)), reference(GEMMA), random_image(0)
    assert shown("inside the window", judge.compare(server.answer(random_prompt(700)))).is_exact
    assert shown("beyond it", judge.compare(server.answer(random_prompt(2100)))).error > 0.01
    assert shown("an image", judge.compare(server.answer_chat(image, "Colour?"), [image])).error > 0.01


def test_stock_laguna_is_wrong_even_inside_its_window(serve, reference):
    answer = serve(Setup(LAGUNA, pack=False)).answer(random_prompt(100))
    assert shown("inside the window", reference(LAGUNA).compare(answer)).error > 0.01
