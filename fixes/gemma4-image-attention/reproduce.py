"""Reproduces the bugs that gemma4-image-attention fixes: an image is masked causally, and is split between chunks."""

from selftest import reproduction
from selftest.attention import IMAGE, TEXT, SlidingLayer
from selftest.image_chunks import chunk_end


@reproduction(wrong=[0, 1], right=[0, 1, 2, 3])
def positions_seen_by_the_first_token_of_an_image_of_three() -> object:
    seen = SlidingLayer(32, "gemma4", both_ways=True).prefill([TEXT, IMAGE, IMAGE, IMAGE, TEXT, IMAGE, TEXT])[1]
    return [position for _, position in seen]


@reproduction(wrong=64, right=50)
def end_of_a_chunk_of_64_with_an_image_from_50_to_70() -> object:
    return chunk_end([range(50, 70)], start=0, budget=64)
