"""Tests that patched vllm-gaudi gives transformers' answers with sliding-window attention and with images in prompts.

The cases are at the edges of prefill chunks, after prefix-cache hits and under preemption. Small chunks keep the
prompts short.
"""

from concurrent.futures import ThreadPoolExecutor

import pytest
from client import random_image, random_prompt
from server import Setup
from tiny_models import GEMMA, ID, LAGUNA, WINDOWS

BLOCK = 128
CHUNK = 512
# The cache holds three prompts of 1,150 tokens, but not their answers too.
SMALL_GEMMA = Setup(
    GEMMA, flags=(f"--max-num-batched-tokens={CHUNK}", "--max-model-len=2048", "--num-gpu-blocks-override=29")
)
CONTIGUOUS_LAGUNA = Setup(
    LAGUNA,
    flags=("--max-num-batched-tokens=300", "--max-model-len=2048", "--no-enable-prefix-caching"),
    env=(("VLLM_CONTIGUOUS_PA", "true"),),
)


def image_positions(answer):
    return [position for position, token in enumerate(answer.prompt) if token == ID["<|image|>"]]


def assert_exact(judge, answer, images=()):
    agreement = judge.compare(answer, images)
    print(f"{len(answer.prompt)} tokens, {len(images)} images: {agreement}")
    assert agreement.is_exact


def at_once(function, arguments):
    with ThreadPoolExecutor(len(arguments)) as pool:
        return list(pool.map(function, arguments))


@pytest.mark.parametrize("edge", [CHUNK, WINDOWS[GEMMA]], ids=["chunk", "window"])
def test_an_image_across_an_edge_is_seen_whole(serve, reference, edge):
    server, image = serve(SMALL_GEMMA), random_image(edge)
    # The second time, the image's encoding is cached and the text before it is not.
    for letter in "ab":
        answer = server.answer_chat(letter * (edge - 100), image, "Colour?")
        assert {edge - 1, edge} <= set(image_positions(answer))
        assert_exact(reference(GEMMA), answer, [image])


def test_a_cache_hit_may_end_inside_an_image(serve, reference):
    server, image = serve(SMALL_GEMMA), random_image(2)
    server.answer_chat("c" * 50, image, "What is this? " * 9)
    before = server.metric("prefix_cache_hits_total")
    answer = server.answer_chat("c" * 50, image, "Colour?")
    hit = server.metric("prefix_cache_hits_total") - before
    assert {hit - 1, hit} <= set(image_positions(answer))
    assert_exact(reference(GEMMA), answer, [image])


def test_the_window_slides_over_an_image_while_decoding(serve, reference):
    image = random_image(3)
    answer = serve(SMALL_GEMMA).answer_chat(image, "d" * 740, tokens=40)
    assert len(answer.prompt) < image_positions(answer)[0] + WINDOWS[GEMMA] < len(answer.prompt) + 40
    assert_exact(reference(GEMMA), answer, [image])


def test_images_that_compete_for_a_chunk_are_each_seen_whole(serve, reference):
    """A chunk that is cut short lets later requests in, which may then have to sit out a step."""
    server, images = serve(SMALL_GEMMA), [random_image(4), random_image(5, width=192)]
    messages = [("efghij"[row] * 70 * row, *images[: row % 3], "Well?") for row in range(6)]
    for row, answer in enumerate(at_once(lambda parts: server.answer_chat(*parts, tokens=16), messages)):
        assert_exact(reference(GEMMA), answer, images[: row % 3])


def test_preempted_requests_keep_their_windows_and_images(serve, reference):
    server, image = serve(SMALL_GEMMA), random_image(6)
    before = server.metric("num_preemptions_total")
    answers = at_once(lambda letter: server.answer_chat(letter * 400, image, letter * 440, tokens=100), "klm")
    assert server.metric("num_preemptions_total") > before
    for answer in answers:
        assert_exact(reference(GEMMA), answer, [image])


def test_windows_are_exact_with_contiguous_paged_attention_and_chunks_that_end_inside_blocks(serve, reference):
    server, window = serve(CONTIGUOUS_LAGUNA), WINDOWS[LAGUNA]
    prompts = [random_prompt(length) for length in (5, window - 10, window + BLOCK - 10, 3 * window + 7)]
    # The first answer passes through every offset in a block.
    for answer in (server.answer(random_prompt(window), tokens=BLOCK + 2), *at_once(server.answer, prompts)):
        assert_exact(reference(LAGUNA), answer)
