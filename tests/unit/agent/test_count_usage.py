"""Tests the middleware that counts tokens for each API key, inside a fake vLLM server.

tests/fixes/test_usage.py tests it in vLLM's own code.
"""

import asyncio
import contextlib
import json
import os
import resource
from collections import Counter
from pathlib import Path

import pytest

from gaudi_fleet.agent import container_scripts
from gaudi_fleet.agent.container_scripts import count_usage
from gaudi_fleet.lab import standins
from support.standin import EMBEDDER, PLAIN, RERANKER, events, serving, until

CHAT = "/v1/chat/completions"
STORY = {"messages": [{"role": "user", "content": "Tell a story. " * 100}]}
STREAM = {"stream": True, "stream_options": {"include_usage": True}}


@contextlib.contextmanager
def counting(folder, kind=PLAIN):
    path = os.pathsep.join([str(Path(standins.__file__).parent), *container_scripts.__path__])
    env = {"PYTHONPATH": path, "GAUDI_FLEET_USAGE": str(folder / "usage")}
    flags = "--middleware", "count_usage.Middleware", "--enable-prompt-tokens-details"
    with serving(folder, kind, *flags, env=env) as engine:
        yield engine


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with counting(tmp_path_factory.mktemp("engine")) as engine:
        yield engine


def recorded(folder):
    totals = {}
    for line in (line for path in folder.glob("*.jsonl") for line in path.read_text().splitlines()):
        counts = json.loads(line)
        del counts["format"], counts["at"]
        totals.setdefault(counts.pop("key"), Counter()).update(counts)
    return totals


def ask(engine, key, body, path=CHAT):
    """Return the counts that the answer itself gives."""
    with engine.send(path, body, {"x-gaudi-key": key.encode()} if key else {}) as response:
        text = response.read().decode()
    usage = (events(text)[-1] if body.get("stream") else json.loads(text))["usage"]
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)
    output = usage.get("completion_tokens", 0)
    return Counter(requests=1, prompt_tokens=usage["prompt_tokens"], cached_tokens=cached, output_tokens=output)


def test_each_key_gets_what_its_answers_said_and_a_probe_is_billed_to_nobody(engine):
    hostile = '=1+1,"\\ é'
    ask(engine, None, STORY)
    told = {
        "search": ask(engine, "search", STORY) + ask(engine, "search", STORY | STREAM),
        hostile: ask(engine, hostile, {"prompt": "Once", "max_tokens": 3}, "/v1/completions"),
    }
    assert told["search"]["cached_tokens"]
    until(lambda: hostile in recorded(engine.folder / "usage"))
    assert {key: counts for key, counts in recorded(engine.folder / "usage").items() if key != "gone"} == told


def test_an_abandoned_stream_counts_as_far_as_it_got(engine):
    body = STORY | STREAM | {"max_tokens": 5000, "ignore_eos": True}
    with engine.send(CHAT, body, {"x-gaudi-key": "gone"}) as response:
        response.readline()
    counts = until(lambda: recorded(engine.folder / "usage").get("gone"))
    assert counts["requests"] == 1
    assert 0 < counts["output_tokens"] < 5000


def test_a_batch_of_embeddings_is_one_request_and_counts_wait_for_the_disk(tmp_path):
    (tmp_path / "usage").write_text("a file, where the folder should be")
    with counting(tmp_path, EMBEDDER) as engine:
        told = ask(engine, "search", {"input": ["one", "two words"]}, "/v1/embeddings")
        until(lambda: "keeps usage in memory" in engine.log)
        (tmp_path / "usage").unlink()
        told += ask(engine, "search", {"input": "three"}, "/v1/embeddings")
        until(lambda: recorded(tmp_path / "usage") == {"search": told})


def test_a_ranking_is_one_request_with_the_tokens_of_all_its_pairs(tmp_path):
    with counting(tmp_path, RERANKER) as engine:
        told = ask(engine, "search", {"query": "Who?", "documents": ["one", "two words"]}, "/v1/rerank")
        assert (told["requests"], told["prompt_tokens"]) == (1, 9)
        until(lambda: recorded(tmp_path / "usage") == {"search": told})


def test_a_trailer_cannot_name_another_key(tmp_path, monkeypatch):
    async def app(*_):
        keys.append(count_usage.current_tally.get().key)

    monkeypatch.setenv("GAUDI_FLEET_USAGE", str(tmp_path))
    monkeypatch.setattr(count_usage, "_patch_vllm", lambda: None)
    keys, headers = [], [(b"x-gaudi-key", b"search"), (b"x-gaudi-key", b"forged")]
    asyncio.run(count_usage.Middleware(app)({"headers": headers}, None, None))
    assert keys == ["search"]


def test_a_write_that_is_cut_short_leaves_no_torn_line_and_counts_nothing_twice(tmp_path):
    journal = count_usage.Journal(tmp_path)
    for key in "abc":
        journal.add(key, {"requests": 1})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (80, limits[1]))  # There is room for a line and a half.
    try:
        with pytest.raises(OSError, match="too large"):
            journal.flush()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    journal.flush()
    assert recorded(tmp_path) == {key: {"requests": 1} for key in "abc"}
