"""Tests that patched vllm-gaudi answers a mixed load correctly, under cancellations and preemption.

Unpatched, it must get many answers wrong.
"""

import mixed_load
import pytest
from server import Setup
from tiny_models import GEMMA, LAGUNA, WINDOWS

# Gemma's recipe schedules asynchronously, and Laguna's does not.
MODELS = [GEMMA, LAGUNA]
FATAL_ON_STOCK = ("bad_words", "prompt_logprobs")


@pytest.mark.parametrize("model", MODELS)
def test_no_answer_is_wrong_with_the_pack(serve, reference, model):
    server = serve(Setup(model, flags=mixed_load.SMALL_CACHE))
    tally = mixed_load.run(server, reference(model), 1000, longest=WINDOWS[model] + 200)
    print(tally)
    assert tally.faults == []
    assert tally.survived
    assert tally.preemptions > 0


def test_stock_gets_many_kinds_wrong_and_dies_of_another(serve, reference):
    server, kinds = serve(Setup(GEMMA, pack=False)), [kind for kind in mixed_load.KINDS if kind not in FATAL_ON_STOCK]
    tally = mixed_load.run(server, reference(GEMMA), 10 * len(kinds), kinds)
    print(tally)
    assert tally.survived
    assert tally.wrong.keys() >= {"logit_bias", "min_tokens", "min_p", "seed", "frequency_penalty", "logprob_token_ids"}
    assert not mixed_load.run(server, reference(GEMMA), 24, ("plain", "bad_words")).survived
