"""Parses the fake vLLM server's `vllm serve` command line, from a table of the flags that the real version has."""

from __future__ import annotations

import argparse
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any


def size(text: str) -> int:
    """Parse a number of tokens as vLLM does: 1k is 1000, 1K is 1024, and `auto` is -1."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([kKmM])", text)
    if not match:
        return -1 if text == "auto" else int(text)
    return int(float(match[1]) * {"k": 10**3, "K": 2**10, "m": 10**6, "M": 2**20}[match[2]])


TYPES: dict[str, Callable[[str], Any]] = {
    "--port": int,
    "--max-num-seqs": int,
    "--shutdown-timeout": int,
    "--tensor-parallel-size": int,
    "--pipeline-parallel-size": int,
    "--data-parallel-size": int,
    "--gpu-memory-utilization": float,
    "--max-model-len": size,
    "--max-num-batched-tokens": size,
    "--limit-mm-per-prompt": json.loads,
    "--override-generation-config": json.loads,
    "--default-chat-template-kwargs": json.loads,
}


def parse(argv: Sequence[str], version: str, port: str | None = None) -> argparse.Namespace:
    """Parse the flags, or exit as vLLM does: with 2 for what its parser refuses, and 1 for what fails later.

    `port` is not a TCP port. It names the image's fake model plugin, which registers a tool parser of its own name.
    """
    table = json.loads((Path(__file__).parent / "flags" / f"{version}.json").read_text())
    parser = argparse.ArgumentParser(prog="vllm serve", usage="vllm serve [model_tag] [options]")
    parser.add_argument("model_tag", nargs="?")
    for flag, facts in table["flags"].items():
        aliases = [alias for alias in facts.get("aliases", ()) if alias != f"--no-{flag[2:]}"]
        if facts["takes_value"]:
            shape = {"nargs": facts.get("nargs"), "choices": facts.get("choices"), "type": TYPES.get(flag, str)}
            parser.add_argument(flag, *aliases, action="append" if flag == "--middleware" else "store", **shape)
        else:
            negatable = len(aliases) < len(facts.get("aliases", ()))
            parser.add_argument(flag, *aliases, action=argparse.BooleanOptionalAction if negatable else "store_true")
    if list(argv[:1]) != ["serve"]:
        parser.error("the stand-in engine has only the command `serve`")
    flags = parser.parse_args(_normalized(argv[1:]))
    if flags.enable_auto_tool_choice and not flags.tool_call_parser:
        raise SystemExit("TypeError: Error: --enable-auto-tool-choice requires --tool-call-parser")
    known_tool_parser = flags.tool_parser_plugin or flags.tool_call_parser in (*table["tool_call_parsers"], port)
    if flags.enable_auto_tool_choice and not known_tool_parser:
        raise SystemExit(f"KeyError: 'invalid tool call parser: {flags.tool_call_parser}'")
    if not flags.reasoning_parser_plugin and flags.reasoning_parser not in (None, *table["reasoning_parsers"]):
        raise SystemExit(f"KeyError: 'invalid reasoning parser: {flags.reasoning_parser}'")
    if not 0 < (flags.gpu_memory_utilization or 1) <= 1:
        raise SystemExit("ValidationError: gpu_memory_utilization: Input should be less than or equal to 1")
    return flags


def _normalized(argv: Sequence[str]) -> list[str]:
    """Rewrite vLLM's other spellings for argparse: underscores, `-O3`, and `--flag.key value` for a JSON object."""
    words: list[str] = []
    rest = iter(argv)
    for word in rest:
        name, equals, value = word.partition("=")
        if re.fullmatch(r"-O\d", word):
            words += ["--optimization-level", word[2:]]
        elif dotted := re.fullmatch(r"(--?[A-Za-z][\w-]*)\.(.+)", name):
            value = value if equals else next(rest, "")
            words += [dotted[1].replace("_", "-"), json.dumps({dotted[2]: int(value) if value.isdigit() else value})]
        else:
            words.append(name.replace("_", "-") + equals + value if word.startswith("--") else word)
    return words
