"""Reproduces the bug that laguna-moe-sigmoid-routing fixes: the choice of experts ignores the router's bias."""

import torch
from selftest import reproduction
from selftest.layers import route


@reproduction(wrong=[0, 1], right=[2, 3])
def experts_when_the_bias_favours_two_and_three() -> object:
    experts, _ = route(
        "hpu_fused_moe:HPUUnquantizedFusedMoEMethod.apply_monolithic",
        torch.tensor([[2.0, 1.0, 0.0, -1.0]]),
        scoring_func="sigmoid",
        e_score_correction_bias=torch.tensor([0.0, 0.0, 5.0, 5.0]),
    )
    return sorted(experts[0].tolist())
