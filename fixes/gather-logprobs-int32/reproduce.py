"""Shows the operation that gather-logprobs-int32 avoids: logprob token ids are concatenated as int64.

The corruption of the ids can be seen only on a Gaudi card.
"""

import torch
from selftest import reproduction
from selftest.operations import Operations
from selftest.worker import Worker


@reproduction(wrong=(2, [[3, 2, 1]]), right=(0, [[3, 2, 1]]), card_only=True)
def int64_concatenations_and_ids() -> object:
    runner = Worker().runner
    logprobs, chosen = torch.tensor([[-4.0, -2.0, -1.0, -3.0]]), torch.tensor([3])
    with Operations() as operations:
        sampled = runner.sampler.gather_logprobs(logprobs, 2, chosen)
        prompt = runner._gather_prompt_logprobs_hpu(logprobs, 2, chosen)
    assert all(torch.equal(ours, theirs) for ours, theirs in zip(sampled[:3], prompt[:3], strict=True))
    wide = [result for result in operations.results_of("cat") if result.dtype == torch.int64]
    return len(wide), sampled.logprob_token_ids.tolist()
