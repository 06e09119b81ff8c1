"""Reproduces the bug that moe-router-weight-on-input fixes: the router's weight goes on an expert's output."""

from selftest import reproduction
from selftest.layers import through_a_squaring_expert


@reproduction(wrong=0.5 * 6**2, right=(0.5 * 6) ** 2)
def six_with_a_weight_of_one_half() -> object:
    return through_a_squaring_expert("hpu_fused_moe:HPUUnquantizedFusedMoEMethod.apply_monolithic", on_input=True)
