"""Reproduces a mixture-of-experts bug: vllm-gaudi puts the router's weight on an expert's output, not its input.

Llama 4 asks for it on the input. The moe-router-weight-on-input patch fixes this.
"""

from selftest import reproduction
from selftest.layers import through_a_squaring_expert


@reproduction(wrong=0.5 * 6**2, right=(0.5 * 6) ** 2)
def six_with_a_weight_of_one_half() -> object:
    return through_a_squaring_expert("hpu_fused_moe:HPUUnquantizedFusedMoEMethod.apply_monolithic", on_input=True)
