"""Let the tokens of one image see each other in Gemma 4's sliding layers, and keep each image within one chunk."""

import logging
from typing import Any

from fixkit import PROFILES, Fix, Has, Mentions, Overlay, Stock

WORKER = "vllm_gaudi.v1.worker.hpu_model_runner"
ADAPTER = f"{WORKER}:HpuModelAdapter"
SCHEDULER = "vllm.v1.core.sched.scheduler:Scheduler"

FIX = Fix(
    order=161,
    profiles=PROFILES,
    relies_on=(
        Has(ADAPTER, "vllm_config metadata_processor"),
        Mentions(f"{ADAPTER}.forward", "input_ids metadata_processor process_metadata"),
        Mentions(f"{WORKER}:trim_attn_metadata", "window_attn_bias"),
        Has(SCHEDULER, "vllm_config scheduler_config max_num_scheduled_tokens"),
        Has("vllm.multimodal.inputs:PlaceholderRange", "offset length extract_embeds_range"),
    ),
)


def images_attend_both_ways(model_config: Any) -> bool:
    """The smaller Gemma 4 models do not ask for it, and a checkpoint of the text model alone has no images."""
    is_asked_for = getattr(model_config.hf_text_config, "use_bidirectional_attention", None) == "vision"
    return is_asked_for and hasattr(model_config.hf_config, "image_token_id")


@FIX.wraps(f"{ADAPTER}.forward")
def with_image_mask(stock: Stock, self: Any, *args: Any, **kwargs: Any) -> Any:
    model_config = self.vllm_config.model_config
    if not images_attend_both_ways(model_config):
        return stock(self, *args, **kwargs)
    processor = self.metadata_processor
    # The kernel's built-in window takes no bias, so it could not show an image its later tokens.
    processor.use_window_sdpa = False

    def process_metadata(*args: Any, **options: Any) -> Any:
        metadata = processor.process_metadata(*args, **options)
        if not metadata.is_prompt or metadata.window_attn_bias is None:
            return metadata
        # The token ids are an input of the HPU graph already, so one graph serves prompts with and without images.
        tokens, config = kwargs["input_ids"], model_config.hf_config
        is_image = (tokens == config.image_token_id) | (tokens == config.video_token_id)
        return metadata._replace(window_attn_bias=opened_within_images(metadata.window_attn_bias, is_image))

    return stock(
        Overlay(self, metadata_processor=Overlay(processor, process_metadata=process_metadata)), *args, **kwargs
    )


def opened_within_images(bias: Any, is_image: Any) -> Any:
    """Show each image token the later tokens of its image. The window still limits how far back it sees.

    `bias` is (batch, 1, chunk, context + chunk), and `is_image` is (batch, chunk).
    """
    import torch

    chunk = is_image.size(-1)
    positions = torch.arange(chunk, dtype=torch.int32, device=is_image.device)
    # A later token is in the same image if no text lies between the two, so that this count is the same for both.
    text_so_far = (~is_image).int().cumsum(-1, dtype=torch.int32)
    is_same_image = is_image[:, :, None] & (text_so_far[:, :, None] == text_so_far[:, None, :])
    is_opened = is_same_image & (positions > positions[:, None])
    own = bias[..., -chunk:].masked_fill(is_opened[:, None], 0)
    return own if bias.size(-1) == chunk else torch.cat((bias[..., :-chunk], own), dim=-1)


@FIX.wraps(f"{SCHEDULER}._try_schedule_encoder_inputs")
def end_chunks_between_images(
    stock: Stock, self: Any, request: Any, num_computed_tokens: int, num_new_tokens: int, *args: Any, **kwargs: Any
) -> Any:
    """Shorten a chunk that would end inside an image, to nothing if it starts there.

    vLLM's `--disable-chunked-mm-input` is not enough. It still splits an image whose encoding is cached, and one that
    the chunk starts at or inside.
    """
    if images_attend_both_ways(self.vllm_config.model_config):
        image = image_split_at(num_computed_tokens + num_new_tokens, request.mm_features)
        longest_chunk = self.max_num_scheduled_tokens
        longest_chunk = min(longest_chunk, self.scheduler_config.long_prefill_token_threshold or longest_chunk)
        if len(image) > longest_chunk:
            # Waiting for room would hold up this request, and all behind it, for ever.
            logging.getLogger("vllm.fleet_fixes").warning(
                "An image of %d tokens is split over chunks of %d, so the model sees it imperfectly. "
                "Raise --max-num-batched-tokens, and --long-prefill-token-threshold if it is set.",
                len(image),
                longest_chunk,
            )
        elif image:
            num_new_tokens = max(image.start - num_computed_tokens, 0)
    return stock(self, request, num_computed_tokens, num_new_tokens, *args, **kwargs)


def image_split_at(end: int, features: list[Any]) -> range:
    """Return the positions of the image or video frame that has tokens on both sides of `end`, or an empty range."""
    for feature in features:
        place = feature.mm_position
        if feature.modality != "audio" and place.offset < end < place.offset + place.length:
            for first, last in place.extract_embeds_range():
                if first < end <= last:
                    return range(first, last + 1)
    return range(0)
