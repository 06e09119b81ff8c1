"""Computes reference logits with transformers in float32, and compares a server's answers with them.

It runs in a process that has neither the fake Gaudi bridge, nor vLLM, nor our patches.
"""

from dataclasses import dataclass

import torch

# torchvision's usual wheel is built for CUDA, and imports beside a CPU PyTorch only if these two are declared.
if torch.version.cuda is None:
    for name in ("nms", "qnms"):
        torch.library.define(f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")

import transformers

transformers.logging.disable_progress_bar()
torch.set_num_threads(1)

TOLERANCE = 1e-4
IMAGE_INPUTS = ("pixel_values", "image_position_ids", "image_grid_thw")  # Gemma takes the second, and Qwen the third.


@dataclass(frozen=True)
class Agreement:
    """How a greedy answer compares with what transformers makes of the same tokens."""

    same: int
    tokens: int
    error: float  # the largest difference in a logprob

    @property
    def is_exact(self):
        return self.same == self.tokens and self.error < TOLERANCE

    def __str__(self):
        return f"{self.same} of {self.tokens} tokens, logprobs within {self.error:.1e}"


class Reference:
    def __init__(self, folder):
        (architecture,) = transformers.AutoConfig.from_pretrained(folder).architectures
        self.model = getattr(transformers, architecture).from_pretrained(folder, dtype=torch.float32).eval()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    @torch.no_grad()
    def logits(self, tokens, last=0, images=()):
        """What follows each of the `last` tokens, or each token."""
        ids, media = torch.tensor([tokens]), {}
        if images:
            processor = transformers.AutoProcessor.from_pretrained(self.model.name_or_path).image_processor
            pixels = processor(list(images), return_tensors="pt")
            media = {name: pixels[name] for name in IMAGE_INPUTS if name in pixels}
            media["mm_token_type_ids"] = (ids == self.model.config.image_token_id).long()
        return self.model(ids, logits_to_keep=last, use_cache=False, **media).logits[0]

    def compare(self, answer, images=()):
        wanted = self.logits(answer.prompt + answer.tokens[:-1], len(answer.tokens), images).log_softmax(-1)
        given = torch.tensor(answer.tokens)
        errors = wanted.gather(-1, given[:, None]).flatten() - torch.tensor(answer.logprobs)
        return Agreement(int((wanted.argmax(-1) == given).sum()), len(given), float(errors.abs().max()))
