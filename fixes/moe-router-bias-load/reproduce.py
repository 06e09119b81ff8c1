"""Reproduces the bug that moe-router-bias-load fixes: the router's correction bias stays zero after loading."""

import torch
from selftest import reproduction
from selftest.checkpoint import BIAS, load


@reproduction(wrong=[0, 0, 0, 0], right=[1, 2, 3, 4])
def router_bias_after_loading() -> object:
    return load({BIAS: torch.tensor([1.0, 2.0, 3.0, 4.0])}).get_parameter(BIAS).tolist()
