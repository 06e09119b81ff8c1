"""Tests `logprob_token_ids`, bad words, penalties and seeds on patched vllm-gaudi, with async and sync scheduling.

These are the sampling cases that the concurrent load of mixed_load.py does not cover by itself.
"""

from concurrent.futures import ThreadPoolExecutor

import httpx
import mixed_load
import pytest
from client import GREEDY, random_prompt
from reference import TOLERANCE
from server import Setup
from tiny_models import GEMMA, LAGUNA, ORDINARY

SMALL_CACHE = ("--max-model-len=1024", "--num-gpu-blocks-override=16")
# Under async scheduling each rank must learn the output for itself, so Gemma runs on two.
SETUPS = {"async": Setup(GEMMA, ranks=2, flags=SMALL_CACHE), "sync": Setup(LAGUNA, flags=SMALL_CACHE)}
OPTIONS = GREEDY | {"max_tokens": 6, "return_tokens_as_token_ids": True}


@pytest.fixture(scope="module", params=SETUPS)
def server(request, serve):
    return serve(SETUPS[request.param])


@pytest.fixture
def judge(server, reference):
    return reference(server.setup.model)


def token_id(name):
    return int(name.removeprefix("token_id:"))


def choices(server, path, stream, **body):
    return list(server.events(path, **body)) if stream else server.post(path, **body)["choices"]


def by_completion(server, seed, stream, **options):
    """The prompt, the answer's tokens, and the logprobs that are listed beside each."""
    prompt = random_prompt(9, seed)
    parts = choices(server, "/v1/completions", stream, prompt=prompt, logprobs=3, **OPTIONS, **options)
    tokens = [token for part in parts for token in part["token_ids"]]
    tops = [top for part in parts for top in part["logprobs"]["top_logprobs"]]
    return prompt, tokens, [{token_id(name): value for name, value in top.items()} for top in tops]


def by_chat(server, seed, stream, **options):
    """The same for a chat. Its answer is held to letters, since the recipe's parsers may keep a marker back."""
    messages = [{"role": "user", "content": f"Question {seed}"}]
    prompt = server.post("/tokenize", messages=messages)["tokens"]
    letters = server.post("/tokenize", prompt="abcdefghij", add_special_tokens=False)["tokens"]
    options |= {"messages": messages, "logprobs": True, "top_logprobs": 3, "allowed_token_ids": letters}
    parts = choices(server, "/v1/chat/completions", stream, **OPTIONS, **options)
    places = [place for part in parts if part.get("logprobs") for place in part["logprobs"]["content"]]
    tops = [{token_id(each["token"]): each["logprob"] for each in place["top_logprobs"]} for place in places]
    return prompt, [token_id(place["token"]) for place in places], tops


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("ask", [by_completion, by_chat])
def test_each_request_gets_the_tokens_that_it_names_beside_others_with_top_lists(server, judge, ask, stream):
    first, second = ORDINARY[:2]
    named = [[second], None, list(ORDINARY[-128:]), [0, first, first], None, [second, first]]

    def send(seed):
        return ask(server, seed, stream, logprob_token_ids=named[seed])

    with ThreadPoolExecutor(len(named)) as pool:
        replies = list(pool.map(send, range(len(named))))
    replies.append(send(0))  # This one runs alone, as a single judgment would.

    for ids, (prompt, tokens, tops) in zip([*named, named[0]], replies, strict=True):
        assert len(tokens) == OPTIONS["max_tokens"]
        expected = judge.logits(prompt + tokens[:-1], len(tokens)).log_softmax(-1)
        for token, top, row in zip(tokens, tops, expected, strict=True):
            wanted = {token, *(ids or row.topk(3).indices.tolist())}
            # A chat's ordinary list is cut to `top_logprobs` entries, of which the sampled token is one.
            assert top.keys() == wanted or (not ids and len(top) == 3 and top.keys() < wanted)
            assert top == pytest.approx({each: float(row[each]) for each in top}, abs=TOLERANCE)


@pytest.mark.parametrize("ids", [list(range(129)), [-1], [10**6]], ids=["too-many", "negative", "unknown"])
def test_tokens_that_cannot_be_named_are_refused_and_the_engine_lives(server, ids):
    with pytest.raises(httpx.HTTPStatusError) as refusal:
        server.complete(random_prompt(5), logprobs=1, logprob_token_ids=ids)
    assert refusal.value.response.status_code == 400
    assert "logprob_token_ids" in refusal.value.response.text
    assert len(server.answer(random_prompt(5), 2).tokens) == 2


def test_a_bad_word_of_several_tokens_is_never_completed(server, judge):
    a, b = judge.tokenizer.encode("ab", add_special_tokens=False)
    reply = server.complete(random_prompt(5), max_tokens=9, logit_bias={a: 100, b: 50}, bad_words=["aaa"])
    assert reply["token_ids"] == [a, a, b] * 3


def test_penalties_and_seeds_outlast_preemption(server, judge):
    kinds = ("frequency_penalty", "presence_penalty", "repetition_penalty", "seed")
    tally = mixed_load.run(server, judge, 32, kinds, concurrency=16, longest=20, output=24)
    print(tally)
    assert tally.faults == []
    assert tally.preemptions > 0


def test_each_choice_of_a_seeded_request_is_its_own_and_repeats(server):
    body = GREEDY | {"prompt": random_prompt(5), "temperature": 2, "seed": 7, "n": 3, "max_tokens": 8}
    first, second = (
        [tuple(choice["token_ids"]) for choice in server.post("/v1/completions", **body)["choices"]] for _ in range(2)
    )
    assert first == second
    assert len(set(first)) == 3
