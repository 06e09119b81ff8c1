"""Asks vLLM's real scheduler how much of a prompt with images it would run in one step."""

from collections.abc import Iterable
from types import SimpleNamespace

import torch
from selftest.attention import model_config


def chunk_end(
    images: Iterable[range],
    start: int,
    budget: int,
    *,
    longest_chunk: int = 64,
    threshold: int = 0,
    modality: str = "image",
    both_ways: bool = True,
) -> int:
    """Return where the scheduler ends a chunk of up to `budget` tokens from `start`. Image encodings are cached."""
    from vllm.multimodal.inputs import PlaceholderRange
    from vllm.v1.core.sched.scheduler import Scheduler

    def feature(image: range) -> SimpleNamespace:
        # Gemma puts one token of text on either side of an image.
        is_embed = torch.tensor([False, *(True for _ in image), False])
        place = PlaceholderRange(image.start - 1, len(is_embed), is_embed)
        return SimpleNamespace(modality=modality, identifier=str(image), mm_position=place)

    scheduler = SimpleNamespace(
        vllm_config=SimpleNamespace(model_config=model_config("gemma4", both_ways=both_ways)),
        scheduler_config=SimpleNamespace(disable_chunked_mm_input=True, long_prefill_token_threshold=threshold),
        max_num_scheduled_tokens=longest_chunk,
        encoder_cache_manager=SimpleNamespace(check_and_update_cache=lambda *_: True),
        is_encoder_decoder=False,
    )
    request = SimpleNamespace(has_encoder_inputs=True, mm_features=[feature(image) for image in images])
    scheduled: int = Scheduler._try_schedule_encoder_inputs(scheduler, request, start, budget, longest_chunk)[1]
    return start + scheduled
