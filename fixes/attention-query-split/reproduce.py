"""Shows the operation that attention-query-split avoids: the fused attention kernel gets a bias of 2**31 bytes.

The NaN that results can be seen only on a Gaudi card.
"""

from selftest import reproduction
from selftest.kernel import bias_bytes


@reproduction(wrong=[2**31], right=[2**30, 2**30], card_only=True)
def bytes_of_bias_in_gemmas_largest_bucket() -> object:
    return bias_bytes(1, 8192, 960)
