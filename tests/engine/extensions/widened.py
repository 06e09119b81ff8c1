"""Makes BF16 usable on a CPU with no instructions for it. `--worker-extension-cls widened.Products` loads this.

There, vLLM falls back to PyTorch's matrix product, which is eight times slower in BF16 than in float32. This sums in
float32 and rounds the result, as BF16 hardware does, so every stored tensor and its noise stay those of BF16.
"""

import functools

import torch

widened_once = functools.cache(torch.Tensor.float)


def linear(inputs, weight, bias=None, stock=torch.nn.functional.linear):
    return stock(inputs.float(), widened_once(weight), None if bias is None else bias.float()).to(inputs.dtype)


torch.nn.functional.linear = linear


class Products:
    """Importing this module has done the work."""
