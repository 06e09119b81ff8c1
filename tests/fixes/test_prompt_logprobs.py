"""Tests that the patched vllm-gaudi's prompt logprobs equal a plain log-softmax, however the prefill is batched."""

import logging

import pytest
import torch
from selftest.runner import VOCAB
from selftest.worker import Worker

pytestmark = [pytest.mark.upstream, pytest.mark.plugin, pytest.mark.usefixtures("fixed_engine")]

TABLE = torch.randn(VOCAB, VOCAB, generator=torch.Generator().manual_seed(1))


def make_worker(**mode):
    worker = Worker(**mode)
    worker.model.table = TABLE
    return worker


def tokens(count):
    return torch.randint(VOCAB, (count,), generator=torch.Generator().manual_seed(count)).tolist()


def assert_scored(scores, prompt, count):
    table = TABLE.log_softmax(-1)[prompt[:-1]]
    chosen = torch.tensor(prompt[1:], dtype=torch.int64)[:, None]
    ids = torch.cat([chosen, table.topk(count).indices], dim=1)
    assert scores.logprob_token_ids.tolist() == ids.tolist()
    torch.testing.assert_close(scores.logprobs, table.gather(1, ids))
    assert scores.selected_token_ranks.tolist() == (table >= table.gather(1, chosen)).sum(1).tolist()


@pytest.mark.parametrize("flat", [False, True], ids=["3d", "flat"])
@pytest.mark.parametrize("merged", [False, True], ids=["padded", "merged"])
def test_prompts_that_share_a_forward(flat, merged):
    worker = make_worker(flat=flat, merged=merged)
    worker.add("plain", tokens(5))
    for length in (9, 1, 20):
        worker.add(str(length), tokens(length), prompt_logprobs=2)
    worker.step(*worker.requests)
    assert len(worker.model.inputs) == 1
    assert set(worker.result.prompt_logprobs_dict) == {"9", "1", "20"}
    for req_id, scores in worker.result.prompt_logprobs_dict.items():
        assert_scored(scores, tokens(int(req_id)), 2)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_chunked_prompt_that_misses_a_step_is_delivered_whole_and_once(is_async):
    worker = make_worker(flat=True, is_async=is_async)
    worker.add("long", tokens(300), prompt_logprobs=0)
    worker.add("other", [1])
    for step in ({"long": 200}, {"other": 1}, {"long": 99}):
        worker.step(chunks=step)
        assert worker.result.prompt_logprobs_dict == {}
    worker.step("long")
    assert_scored(worker.result.prompt_logprobs_dict["long"], tokens(300), 0)

    worker.step("other")
    worker.resume("long", cached=0)
    worker.step("long")
    assert worker.result.prompt_logprobs_dict == {}


def test_the_vocabulary_is_projected_in_slices_of_one_size():
    worker = make_worker()
    project, rows = worker.model.compute_logits, []
    worker.model.compute_logits = lambda hidden: rows.append(len(hidden)) or project(hidden)
    worker.add("a", tokens(300), prompt_logprobs=-1)
    worker.step("a")
    assert rows == [1, 128, 128, 128]
    assert_scored(worker.result.prompt_logprobs_dict["a"], tokens(300), VOCAB)


def test_an_unknown_layout_is_logged_and_the_request_still_gets_its_token(caplog):
    logging.getLogger("vllm.fleet_fixes").addHandler(caplog.handler)
    worker = Worker(flat=True)
    forward = worker.model.forward
    worker.model.forward = lambda **inputs: forward(**inputs).repeat(2, 1)
    worker.add("a", [1, 2], prompt_logprobs=1)
    assert worker.step("a") == {"a": [3]}
    assert worker.result.prompt_logprobs_dict == {}
    assert "No prompt logprobs for a" in caplog.text
