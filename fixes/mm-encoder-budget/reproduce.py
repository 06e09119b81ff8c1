"""Shows the operation that mm-encoder-budget avoids: all of a step's images go to the vision encoder in one call.

Running out of memory can be seen only on a Gaudi card.
"""

import os
from unittest.mock import patch

from selftest import reproduction
from selftest.media import encoder_calls, image


@reproduction(wrong=[[1, 2, 3, 4, 5]], right=[[1, 2], [3], [4], [5]], card_only=True)
def images_in_each_call_with_a_budget_of_100_patches() -> object:
    with patch.dict(os.environ, VLLM_HPU_MM_ENCODER_MAX_PATCHES="100"):
        return encoder_calls([image(1, 40), image(2, 60), image(3, 2)], [image(4, 300), image(5, 2)])
