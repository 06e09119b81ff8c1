"""Tests that `gaudi-fleet usage` reports the token counts that real vLLM gave its clients.

It also tests that `gaudi-fleet top` shows their running requests and tokens per second.
"""

import hashlib
import json
from collections import Counter

import pytest
from load import TIMEOUT

from lab.rig import wait_for
from lab.traffic import client, inside

ENDPOINT = 8000
TEXT, EMBEDDER = "text", "embedder"
# More than a block of the prefix cache, so that all but the first request have cached tokens.
MESSAGES = [{"role": "user", "content": "Here is a list: " + "apple, pear, plum, " * 40 + "Tell a story."}]
CHAT = {"model": TEXT, "messages": MESSAGES, "max_tokens": 6}
STREAM = {"stream": True, "stream_options": {"include_usage": True}}


def of_openai(usage):
    cached = getattr(usage, "prompt_tokens_details", None)
    cached = cached.get("cached_tokens") if isinstance(cached, dict) else cached and cached.cached_tokens
    return usage.prompt_tokens, cached or 0, getattr(usage, "completion_tokens", 0)


def of_response(usage):
    return usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens


def messages(api, stream):
    """Anthropic's `input_tokens` leaves out those that were read from the cache or written to it."""
    text, usage = api.post("/messages", body={**CHAT, "stream": stream}, cast_to=str), {}
    for event in [line[6:] for line in text.splitlines() if line.startswith("data: {")] if stream else [text]:
        usage |= json.loads(event).get("usage") or {}
    cached, created = (usage.get(f"cache_{kind}_input_tokens") or 0 for kind in ("read", "creation"))
    return usage["input_tokens"] + cached + created, cached, usage["output_tokens"]


def last(stream):
    return list(stream)[-1]


# Each kind of request has a key of its own, and returns the prompt, cached and output tokens that it was told.
KINDS = {
    "chat": lambda api: of_openai(api.chat.completions.create(**CHAT).usage),
    "stream": lambda api: of_openai(last(api.chat.completions.create(**CHAT, **STREAM)).usage),
    "choices": lambda api: of_openai(api.chat.completions.create(**CHAT, n=3).usage),
    "streamed-choices": lambda api: of_openai(last(api.chat.completions.create(**CHAT, n=2, **STREAM)).usage),
    "stop-string": lambda api: of_openai(api.chat.completions.create(**CHAT, stop=[" "]).usage),
    "prompts": lambda api: of_openai(api.completions.create(model=TEXT, prompt=["One", "A b c"], max_tokens=4).usage),
    "beams": lambda api: of_openai(
        api.completions.create(model=TEXT, prompt="One", max_tokens=3, n=2, extra_body={"use_beam_search": True}).usage
    ),
    "response": lambda api: of_response(api.responses.create(model=TEXT, input=MESSAGES, max_output_tokens=16).usage),
    "streamed-response": lambda api: of_response(
        last(api.responses.create(model=TEXT, input=MESSAGES, max_output_tokens=16, stream=True)).response.usage
    ),
    "message": lambda api: messages(api, stream=False),
    "streamed-message": lambda api: messages(api, stream=True),
    "embeddings": lambda api: of_openai(api.embeddings.create(model=EMBEDDER, input=["one", "two words"]).usage),
}


def secret_of(key):
    return f"the-secret-of-{key}-0123456789"


def converge(rig, image, *args):
    rig.restore_files()
    with rig.editing() as fleet:
        services = fleet["services"]
        services[TEXT] |= {"image": image, "args": ["--enable-prompt-tokens-details", *args]}
        fleet["services"], fleet["endpoint"] = {name: services[name] for name in (TEXT, EMBEDDER)}, {"port": ENDPOINT}
        fleet["keys"] = {
            key: {"sha256": hashlib.sha256(secret_of(key).encode()).hexdigest()} for key in (*KINDS, "gone")
        }
    rig.deploy_without("vision")


def usage_by_key(rig):
    names = "requests", "prompt_tokens", "cached_tokens", "output_tokens"
    return Counter({(row["key"], name): row[name] for row in rig.json("usage")["usage"] for name in names})


@pytest.mark.parametrize(("image", "servers"), [("v0.26.0", 1), ("v0.30.0", 1), ("v0.30.0", 2)])
def test_usage_equals_the_sum_of_what_vllm_told_its_clients(rig, image, servers):
    converge(rig, image, *([f"--api-server-count={servers}"] if servers > 1 else []))
    before, told = usage_by_key(rig), Counter()

    def ask(key):
        with client(rig.lab, ENDPOINT, api_key=secret_of(key), timeout=TIMEOUT) as api:
            return key, KINDS[key](api)

    with inside(rig.lab) as executor:
        answers = [executor.submit(ask, "chat").result(), *executor.map(ask, [*KINDS] * 2)]
    for key, (prompt, cached, output) in answers:
        counts = {"requests": 1, "prompt_tokens": prompt, "cached_tokens": cached, "output_tokens": output}
        told += {(key, name): number for name, number in counts.items()}
    print(*sorted(told.items()), sep="\n")
    assert usage_by_key(rig) - before == told
    assert told["stream", "cached_tokens"]

    # vLLM gives an answer that is not streamed no output before its end, and this one's client does not wait for that.
    with client(rig.lab, ENDPOINT, api_key=secret_of("gone"), timeout=40) as api, inside(rig.lab) as executor:
        request = CHAT | {"max_tokens": 4000, "extra_body": {"ignore_eos": True}}
        abandoned = executor.submit(api.chat.completions.create, **request)
        figures = {each["name"]: each["figures"] for each in rig.json("top", "--for", "5s")["services"]}[TEXT]
        assert "Timeout" in repr(abandoned.exception())
    print(figures)
    assert figures["running"] >= 1  # The gate may be asking a question too.
    assert figures["output_tokens_per_second"] > 0
    gone = "gone", "output_tokens"
    assert wait_for(lambda: usage_by_key(rig)[gone] - before[gone], "the abandoned request's tokens") < 4000

    (replica,) = rig.replicas(TEXT)
    page = rig.run(replica.host, f"curl --fail --silent localhost:{replica.port + 1000}/metrics").stdout
    assert f'vllm:request_queue_time_seconds_bucket{{service="text",replica="{replica.name}",' in page
