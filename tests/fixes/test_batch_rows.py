"""Tests the sampling patches together: whatever else is in the batch, a request gets the tokens it would get alone."""

import random
from dataclasses import dataclass

import pytest
import torch
from selftest.runner import MAX_REQUESTS, VOCAB
from selftest.worker import Worker

pytestmark = [pytest.mark.upstream, pytest.mark.plugin, pytest.mark.usefixtures("fixed_engine")]

TABLE = torch.randn(VOCAB, VOCAB, generator=torch.Generator().manual_seed(0)) * 2
LENGTH = 6


@dataclass
class Client:
    prompt: list[int]
    params: dict
    bad_words: list[list[int]] | None
    forced: list[int] | None


def random_client(rng):
    options = {
        "logit_bias": {rng.randrange(VOCAB): rng.uniform(-5, 8) for _ in range(6)},
        "allowed_token_ids": rng.sample(range(VOCAB), 30),
        "top_k": rng.randint(2, 8),
        "top_p": rng.uniform(0.3, 0.9),
        "min_p": rng.uniform(0.1, 0.6),
        "min_tokens": rng.randint(1, 4),
        "repetition_penalty": 1.8,
        "presence_penalty": 2.0,
        "frequency_penalty": -1.5,
    }
    params = {name: value for name, value in options.items() if rng.random() < 0.3}
    params["stop_token_ids"] = rng.sample(range(VOCAB), 20)
    if rng.random() < 0.15:
        params["logprob_token_ids"] = rng.choices(range(VOCAB), k=rng.choice([1, 5, 128]))
    else:
        params["logprobs"] = rng.randint(0, 3)
    if rng.random() < 0.6:
        params |= {"temperature": rng.uniform(0.3, 2), "seed": rng.randint(-(2**63), 2**63 - 1)}
    prompt = rng.choices(range(VOCAB), k=rng.randint(1, 40))
    if rng.random() < 0.25:
        params.pop("allowed_token_ids", None)
        return Client(prompt, params, None, forced=rng.choices(range(VOCAB), k=LENGTH))
    words = [[token] for token in rng.sample(range(VOCAB), 20)]
    words += [[token, int(TABLE[token].argmax())] for token in range(VOCAB)]
    return Client(prompt, params, words * (rng.random() < 0.3), None)


class Traffic:
    def __init__(self, **mode):
        self.worker = Worker(**mode)
        self.worker.model.table = TABLE
        self.clients, self.replies = {}, {}

    def add(self, req_id, client, cached=0):
        self.clients[req_id], self.replies[req_id] = client, []
        self.worker.add(req_id, client.prompt, cached=cached, **client.params)
        self.worker.requests[req_id].params._bad_words_token_ids = client.bad_words

    def step(self, sizes):
        requests = self.worker.requests
        drawing = [req_id for req_id, size in sizes.items() if size == requests[req_id].remaining]
        grammars = {
            req_id: forced[len(requests[req_id].output)]
            for req_id in drawing
            if (forced := self.clients[req_id].forced)
        }
        tokens = self.worker.step(chunks=sizes, grammars=grammars)
        assert {req_id: len(new) for req_id, new in tokens.items()} == {each: each in drawing for each in sizes}
        result = self.worker.result
        for req_id in drawing:
            # Logprobs are taken after a grammar's mask.
            check_logprobs(requests[req_id], result, result.req_id_to_index[req_id], is_masked=req_id in grammars)
            self.replies[req_id] += tokens[req_id]
            if len(self.replies[req_id]) == LENGTH:
                self.worker.finish(req_id)


def check_logprobs(request, result, row, is_masked):
    *_, before, token = request.prompt + request.output
    ids, values = result.logprobs.logprob_token_ids[row].tolist(), result.logprobs.logprobs[row].tolist()
    assert ids[0] == token
    if not is_masked:
        wanted = [token, *(request.params.logprob_token_ids or TABLE[before].topk(request.params.logprobs)[1].tolist())]
        assert ids[: len(wanted)] == wanted
        assert values[: len(wanted)] == pytest.approx(TABLE[before].log_softmax(-1)[wanted].tolist(), abs=1e-5)


def alone(client):
    traffic = Traffic()
    traffic.add("alone", client)
    while requests := traffic.worker.requests:
        traffic.step({"alone": requests["alone"].remaining})
    return traffic.replies["alone"]


@pytest.mark.parametrize("merged", [False, True], ids=["padded", "merged"])
@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("seed", range(4))
def test_every_request_is_sampled_with_its_own_parameters(seed, is_async, merged):
    rng = random.Random(f"{seed} {is_async} {merged}")
    traffic = Traffic(is_async=is_async, merged=merged)
    requests, batch = traffic.worker.requests, traffic.worker.runner.input_batch
    for step in range(60):
        while not requests or (len(requests) < MAX_REQUESTS and rng.random() < 0.4):
            client = random_client(rng)
            traffic.add(f"r{len(traffic.clients)}", client, cached=rng.choice([0, rng.randrange(len(client.prompt))]))
        if len(requests) > 1 and rng.random() < 0.1:
            traffic.worker.finish(rng.choice(list(requests)))
        if batch.num_reqs > 1 and rng.random() < 0.5:
            with torch.inference_mode():
                batch.swap_states(*rng.sample(range(batch.num_reqs), 2))
        # Some steps keep the batch as it is: only then does upstream skip its own refresh.
        chosen = [each for each in requests if step % 3 or rng.random() < 0.7] or list(requests)
        for req_id in chosen:
            request = requests[req_id]
            if not request.is_new and req_id not in batch.req_id_to_index and rng.random() < 0.4:
                traffic.worker.resume(req_id, cached=rng.randint(0, request.computed))
        traffic.step({each: min(requests[each].remaining, rng.choice([7, 16, 64])) for each in chosen})

    assert len(traffic.clients) > 10
    for req_id, reply in traffic.replies.items():
        client = traffic.clients[req_id]
        assert reply == alone(client)[: len(reply)], client
        # An option that was ignored would be ignored alone too.
        if client.forced:
            assert reply == client.forced[: len(reply)]
        else:
            assert set(reply[: client.params.get("min_tokens", 0)]).isdisjoint(client.params["stop_token_ids"])


def test_a_mask_for_a_request_with_no_row_is_passed_over():
    worker = Worker()
    worker.add("chunk", [1] * 40)
    worker.add("whole", [1])
    tokens = worker.step("whole", chunks={"chunk": 16}, grammars={"chunk": 11, "whole": 22})
    assert tokens == {"chunk": [], "whole": [22]}
    assert worker.step(chunks={"chunk": 16}, grammars={"chunk": 11}) == {"chunk": []}


def test_a_grammar_that_allows_only_a_stop_token_outranks_min_tokens():
    worker = Worker()
    worker.add("a", [1], min_tokens=5, stop_token_ids=[9])
    assert worker.step("a", grammars={"a": 9}) == {"a": [9]}


def test_custom_processors_are_kept_and_finished_requests_forgotten():
    class BanSeven:
        def apply(self, logits):
            return logits.index_fill(-1, torch.tensor([7]), -torch.inf)

    worker = Worker()
    batch = worker.runner.input_batch
    batch.logitsprocs.non_argmax_invariant.append(BanSeven())
    worker.add("a", [1], logit_bias={7: 100.0, 8: 50.0})
    assert worker.step("a") == {"a": [8]}
    worker.finish("a")
    worker.add("b", [1])
    assert worker.step("b") == {"b": [2]}
    assert list(batch._fleet_requests) == ["b"]
    assert len(batch.logitsprocs.non_argmax_invariant) == 1


def test_seeded_tokens_follow_the_models_distribution():
    worker = Worker()
    worker.model.table = (
        torch.full((VOCAB, VOCAB), -torch.inf)
        .index_copy(1, torch.tensor([0, 1]), torch.tensor([0.8, 0.2]).log().expand(VOCAB, 2))
        .nan_to_num(neginf=-1e4)
    )
    for seed in range(MAX_REQUESTS):
        worker.add(str(seed), [0], temperature=1.0, seed=seed)
    texts = list(zip(*(worker.step(*worker.requests).values() for _ in range(100)), strict=True))
    assert len({str(text) for text in texts}) == MAX_REQUESTS
    assert torch.tensor(texts).float().mean() == pytest.approx(0.2, abs=0.04)


def test_a_compiled_sampler_gives_the_same_tokens():
    client = Client([1, 2], {"temperature": 1.0, "seed": 3, "min_p": 0.1, "logit_bias": {5: 3.0}}, [], [])
    client.params |= {"presence_penalty": 1.0, "logprob_token_ids": [4, 9]}
    traffic = Traffic()
    traffic.worker.runner.sampler = torch.compile(traffic.worker.runner.sampler, backend="eager")
    traffic.add("a", client)
    for size in (2, 1, 1):
        traffic.step({"a": size})
    assert traffic.replies["a"] == alone(client)[:3]
