"""Sorts the checkpoint tensors that vLLM did not load, by name, into those the model needs and the harmless rest."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

NEVER_NEEDED = re.compile(
    r"""
      (inv_freq|cos_cached|sin_cached|position_ids)$      # Tables that the engine computes for itself.
    | \.attn\.bias$                                       # The causal mask, in checkpoints of GPT-2's family.
    | (^|\.)(lm_head|embed_tokens)\.weight$               # The second of two tied embeddings.
    | [._](q|k|v|kv|prob|input|output|activation)_(scale|zero_point)$   # For a quantised cache or activations.
    | \.(g_idx|qscale_act)$ | _quantizer\.                # What a quantiser leaves behind.
    | \.index(ers?)?[._]                                  # Sparse attention's indexer: the plugin attends densely.
    """,
    re.VERBOSE,
)
LAYER = re.compile(r"(?P<stack>.*?)\.\d+(?=\.)")
EXPERT_NUMBER = re.compile(r"(?<=experts\.)\d+(?=\.)")
KEYS_OR_VALUES = re.compile(r"layers\.(?P<layer>\d+)\.self_attn\.[kv]_(proj|norm)\.")
MOST_LISTED = 8


@dataclass(frozen=True)
class Verdict:
    # The tensors that the model lacks although it runs the part that they belong to.
    dropped: list[str]
    # The layers and modules of which nothing was loaded: draft layers, unused towers, other pipeline stages.
    left_out: list[str]


def judge(read: Collection[str], unread: Collection[str], *, expert_parallel: bool, kv_sharing: range) -> Verdict:
    """Sort the unread tensors by whether the part of the model that they belong to is in use.

    The layers in `kv_sharing` read an earlier layer's cache, and so compute no keys or values of their own.
    """
    if expert_parallel:
        # Another rank holds an expert's tensor if this rank has read the same tensor of some other expert.
        kinds = {EXPERT_NUMBER.sub("*", name) for name in read}
        unread = [name for name in unread if EXPERT_NUMBER.sub("*", name) not in kinds]
    unread = [name for name in unread if not (NEVER_NEEDED.search(name) or _is_for_keys_or_values(name, kv_sharing))]

    in_use = {_part(name) for name in read}
    # A module beside the layers, such as the last norm, is needed only by a rank that runs all of them.
    whole_stacks = _stacks(read) - _stacks([name for name in unread if _part(name) not in in_use])

    def is_needed(part: str) -> bool:
        if LAYER.match(f"{part}."):
            return part in in_use
        return f"{part.rpartition('.')[0]}.layers" in whole_stacks

    return Verdict(
        dropped=[name for name in unread if is_needed(_part(name))],
        left_out=[part for part in dict.fromkeys(map(_part, unread)) if not is_needed(part)],
    )


def listed(names: Sequence[str]) -> str:
    rest = len(names) - MOST_LISTED
    return ", ".join(names[:MOST_LISTED]) + (f" and {rest} more" if rest > 0 else "")


def _is_for_keys_or_values(name: str, layers: range) -> bool:
    found = KEYS_OR_VALUES.search(name)
    return found is not None and int(found["layer"]) in layers


def _part(name: str) -> str:
    """Return the numbered layer that holds a tensor, such as `model.layers.7`, or else its module."""
    layer = LAYER.match(name)
    return layer[0] if layer else name.removesuffix(".weight").removesuffix(".bias")


def _stacks(names: Collection[str]) -> set[str]:
    """Return the lists of layers, such as `model.layers`, that these tensors are in."""
    return {layer["stack"] for layer in map(LAYER.match, names) if layer}
