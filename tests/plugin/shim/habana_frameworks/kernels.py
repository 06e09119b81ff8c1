"""Reimplements Intel's fused Gaudi kernels in plain PyTorch, so that tests can run vllm-gaudi on a CPU.

Their behaviour is inferred from how vllm-gaudi calls them. They sum in float32.
"""

import enum

import torch
import torch.nn.functional as F


class FusedRMSNorm:
    @staticmethod
    def apply(x, weight, epsilon):
        wide = x.float()
        return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + epsilon) * weight).to(x.dtype)


class RotaryPosEmbeddingMode(enum.Enum):
    BLOCKWISE = 0
    PAIRWISE = 1


def apply_rotary_pos_emb(x, cos, sin, position_ids=None, offset=0, mode=RotaryPosEmbeddingMode.BLOCKWISE):
    if position_ids is not None or offset:
        raise NotImplementedError("the stand-in takes tables that are already gathered")
    wide = x.float()
    if mode is RotaryPosEmbeddingMode.BLOCKWISE:
        first, second = wide.chunk(2, dim=-1)
        turned = torch.cat((-second, first), dim=-1)
    else:
        turned = torch.stack((-wide[..., 1::2], wide[..., ::2]), dim=-1).flatten(-2)
    return (wide * cos + turned * sin).to(x.dtype)


class FusedSDPA:
    @staticmethod
    def apply(
        query, key, value, mask=None, dropout=0.0, causal=False, scale=None, softmax_mode=None, recompute=None,
        lengths=None, padding_side="left", _probs=False, _dropout_mask=False, window=None, sinks=None,
    ):  # fmt: skip
        # The real kernel of Gaudi software 1.24.1 is reported to take `sinks` and ignore them, so this one does too.
        if lengths is not None and padding_side != "right":
            raise NotImplementedError("the stand-in has no left padding")
        if window not in (None, (-1, -1)):
            raise NotImplementedError("whether the kernel's own window includes its edge is not known")
        # The real kernel addresses its bias with a signed 32-bit offset, and overflows with no error.
        if mask is not None and mask.nbytes >= 2**31:
            return torch.full_like(query, torch.nan)
        # With a causal mask and right padding, `lengths` changes only rows that nothing reads.
        if mask is not None and mask.is_floating_point():
            mask = mask.float()
        return F.scaled_dot_product_attention(
            query.float(), key.float(), value.float(), mask, is_causal=causal, scale=scale, enable_gqa=True
        ).to(query.dtype)


ACTIVATIONS = {"silu": F.silu, "gelu": lambda x: F.gelu(x, approximate="tanh"), "relu": F.relu}


def mixture_of_experts(hidden_states, expert_routing_table, router_weights, w12, w3, permuted_weights, activation,
                       experts_min, experts_max, **_tuning):  # fmt: skip
    if not permuted_weights:
        raise NotImplementedError("the stand-in takes weights as (out, in)")
    total = torch.zeros_like(hidden_states, dtype=torch.float32)
    for expert, gate_and_up, down in zip(range(experts_min, experts_max + 1), w12, w3, strict=True):
        tokens, choice = torch.where(expert_routing_table == expert)
        gate, up = F.linear(hidden_states[tokens], gate_and_up).chunk(2, dim=-1)
        result = F.linear(ACTIVATIONS[activation](gate) * up, down).float()
        total.index_add_(0, tokens, result * router_weights[tokens, choice, None])
    return total.to(hidden_states.dtype)


def bias_fused_weights(hidden_states, expert_routing_table, router_weights, w12, w3, w12_bias, w3_bias,
                       permuted_weights, experts_min, experts_max):  # fmt: skip
    """gpt-oss's experts, whose gate and up rows alternate. The caller names no activation, so it must be gpt-oss's."""
    if not permuted_weights:
        raise NotImplementedError("the stand-in takes weights as (out, in)")
    total = torch.zeros_like(hidden_states, dtype=torch.float32)
    for index, expert in enumerate(range(experts_min, experts_max + 1)):
        tokens, choice = torch.where(expert_routing_table == expert)
        both = F.linear(hidden_states[tokens], w12[index], w12_bias[index])
        gate, up = both[:, ::2].clamp(max=7), both[:, 1::2].clamp(-7, 7)
        result = F.linear(gate * (1.702 * gate).sigmoid() * (up + 1), w3[index], w3_bias[index]).float()
        total.index_add_(0, tokens, result * router_weights[tokens, choice, None])
    return total.to(hidden_states.dtype)


mixture_of_experts.bias_fused_weights = bias_fused_weights
