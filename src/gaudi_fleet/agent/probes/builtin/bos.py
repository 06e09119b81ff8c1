"""Checks that a vLLM engine begins both raw and chat prompts with exactly one beginning-of-sequence (BOS) token."""

from __future__ import annotations

from ..failures import ProbeFailure
from ..probe import Probe, ProbeClient, messages
from ..settings import Setting, text

SUSPECT = "gemma4-bos-tokenizer, or --tokenizer"


def check(client: ProbeClient) -> str:
    name = client.settings["token"]
    ids = client.tokenize(name)
    if len(ids) != 1:
        raise ProbeFailure(f"/tokenize of {name} without special tokens", "one token", str(ids), SUSPECT)
    for kind, body in (("raw", {"prompt": "Hello world"}), ("chat", {"messages": messages("Hello world")})):
        tokens = client.post("/tokenize", **body)["tokens"]
        if tokens.count(ids[0]) != 1 or tokens[0] != ids[0]:
            got = f"{tokens.count(ids[0])}, in a prompt that begins {tokens[:4]}"
            raise ProbeFailure(f"/tokenize of a {kind} prompt", f"one leading {name} (id {ids[0]})", got, SUSPECT)
    return f"one {name} in each"


PROBE = Probe(
    "bos",
    "one leading BOS token in a raw and in a chat prompt",
    check,
    applies=lambda subject, settings: subject.bos and subject.generates,
    settings={"token": Setting(text, "<bos>")},
)
