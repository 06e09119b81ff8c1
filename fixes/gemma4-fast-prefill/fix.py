"""Make `--kv-sharing-fast-prefill` work: run Gemma 4's KV-shared layers on each new prompt's last token only.

Those layers write nothing to the cache, so their output matters only where a token is sampled from it.
"""

from typing import Any

from fixkit import Fix, Mentions, Stock

FAST_FORWARD = "vllm.model_executor.models.gemma4:Gemma4Model.fast_prefill_forward"
ATTEND = "vllm_gaudi.attention.backends.hpu_attn:HPUAttentionImpl.forward"

FIX = Fix(
    order=165,
    # Without it, a resumed request samples from tokens other than its last.
    needs=("resumed-prefill-logits",),
    relies_on=(
        Mentions(FAST_FORWARD, "self_decoder cross_decoder"),
        Mentions("vllm_gaudi.models.gemma4:HpuGemma4Model.forward", "fast_prefill_forward"),
        Mentions(ATTEND, "slot_mapping seq_lens_tensor block_list sliding_window num_heads num_kv_heads head_size"),
    ),
)


class LastTokens:
    """Takes the place of the attention metadata while each row of a batch of prompts is only its last token."""

    def __init__(self, metadata: Any) -> None:
        self.slots = metadata.slot_mapping  # (rows, padded length)
        self.positions = (metadata.seq_lens_tensor - 1).clamp(min=0)  # A row of padding has no tokens.


@FIX.wraps(FAST_FORWARD)
def shared_layers_on_last_tokens(
    stock: Stock,
    self: Any,
    input_ids: Any,
    positions: Any,
    inputs_embeds: Any = None,
    per_layer_inputs: Any = None,
    **kwargs: Any,
) -> Any:
    import torch
    from vllm.forward_context import get_forward_context

    hidden, per_layer = self.self_decoder(
        input_ids=input_ids,
        positions=positions,
        inputs_embeds=inputs_embeds,
        per_layer_inputs=per_layer_inputs,
        **kwargs,
    )
    context = get_forward_context()
    metadata = context.attn_metadata
    if not has_one_new_prompt_in_each_row(metadata):
        return self.cross_decoder(positions, hidden, per_layer, **kwargs)

    last = LastTokens(metadata)
    rows, length = last.slots.shape
    chosen = (torch.arange(rows, device=hidden.device) * length + last.positions).long()
    tokens = hidden.flatten(0, -2)
    if per_layer is not None:
        per_layer = per_layer.flatten(0, -3).index_select(0, chosen)
    for layer in self.cross_decoder.decoder_layers:
        # The plugin keeps the rotary tables of the whole prompt, and makes new ones only if it finds none.
        if hasattr(rotary := layer.self_attn.rotary_emb, "sin"):
            del rotary.cos, rotary.sin
    context.attn_metadata = last
    try:
        positions = positions.flatten().index_select(0, chosen)
        finished = self.cross_decoder(positions, tokens.index_select(0, chosen), per_layer, **kwargs)
    finally:
        context.attn_metadata = metadata
    return tokens.index_copy(0, chosen, finished).view(hidden.shape)


def has_one_new_prompt_in_each_row(metadata: Any) -> bool:
    """Decoding, a cached context and merged prefill all take the usual path."""
    if metadata is None or not metadata.is_prompt or metadata.block_list is not None:
        return False
    return len(metadata.seq_lens_tensor) == len(metadata.slot_mapping)


@FIX.wraps(ATTEND)
def attend_from_last_tokens(
    stock: Stock, self: Any, layer: Any, query: Any, key: Any, value: Any, kv_cache: Any, attn_metadata: Any,
    *args: Any, **kwargs: Any,
) -> Any:  # fmt: skip
    if not isinstance(attn_metadata, LastTokens):
        return stock(self, layer, query, key, value, kv_cache, attn_metadata, *args, **kwargs)
    import torch

    rows, length = attn_metadata.slots.shape
    # The layer whose cache this one shares has written the whole prompt there, earlier in this pass.
    keys, values = (
        cache.index_select(0, attn_metadata.slots.flatten()).view(rows, length, -1, self.head_size).transpose(1, 2)
        for cache in kv_cache[:2]
    )
    queries = query.view(rows, self.num_kv_heads, -1, self.head_size)
    scores = queries.float() @ keys.float().transpose(-1, -2) * self.scale
    age = attn_metadata.positions.view(-1, 1, 1, 1) - torch.arange(length, dtype=torch.int32, device=query.device)
    is_hidden = (age < 0) | (age >= (self.sliding_window or length))
    weights = scores.masked_fill(is_hidden, -torch.inf).softmax(-1)
    return (weights @ values.float()).to(query.dtype).view(query.shape)


@FIX.wraps("vllm.engine.arg_utils:EngineArgs.create_engine_config")
def refuse_an_fp8_cache(stock: Stock, self: Any, *args: Any, **kwargs: Any) -> Any:
    config = stock(self, *args, **kwargs)
    if config.cache_config.kv_sharing_fast_prefill and config.cache_config.cache_dtype.startswith("fp8"):
        raise ValueError(
            f"The fix {FIX.id} cannot read an FP8 cache; drop --kv-sharing-fast-prefill or --kv-cache-dtype"
        )
    return config


@FIX.wraps("vllm.v1.engine.input_processor:InputProcessor._validate_params")
def refuse_prompt_logprobs(stock: Stock, self: Any, params: Any, *args: Any, **kwargs: Any) -> Any:
    # vLLM refuses them too, but lets a count of 0 through, which asks for the logprobs of the prompt's own tokens.
    if self.vllm_config.cache_config.kv_sharing_fast_prefill and getattr(params, "prompt_logprobs", None) is not None:
        from vllm.exceptions import VLLMValidationError

        raise VLLMValidationError("This server cannot give a prompt's logprobs, since it has --kv-sharing-fast-prefill")
    return stock(self, params, *args, **kwargs)
