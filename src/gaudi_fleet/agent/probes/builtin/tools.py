"""Checks that a vLLM engine parses tool calls as calls, with arguments that fit the schema and survive streaming."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Mapping
from typing import Any

from ...model.probes import Mode
from ..failures import HttpError, MinorFailure, WrongAnswer, excerpt
from ..probe import MODEL_SAMPLING, Probe, ProbeClient, stream_label
from ..reply import Reply
from ..retries import in_parallel, with_retries
from ..settings import Setting, switch

PARSER = "--tool-call-parser, or the chat template"
GRAMMAR = "--tool-call-parser; on Gemma 4, gemma4-required-tool-grammar"
ESCAPES = "the tool parser, since the model wrote it rightly; on Gemma 4, gemma4-buffered-tool-args"
OVER_ESCAPED = "gemma4-buffered-tool-args, which removes the backslashes that Gemma 4 puts before quotes"
PADDING = """a loop of white space, which --structured-outputs-config '{"disable_any_whitespace": true, \
"backend": "xgrammar"}' forbids"""
NOTE = {"title": 'She said "hello" twice', "path": r"C:\data\logs", "body": "first line\nsecond line"}
FORCED_TOKENS = 128  # several times what a call takes, but few enough to end a loop quickly
BEGINS_AS_JSON = re.compile(r"\s*(?:<[^<>]+>\s*)*[\[{]")  # perhaps after a marker such as <tool_call>
GEMMA_QUOTE = '<|"|>'


def tool(name: str, description: str, properties: Mapping[str, Any]) -> dict[str, Any]:
    schema = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


WEATHER = tool("get_weather", "Get the weather in a city", {"city": {"type": "string"}})
LAMP = tool("set_lamp", "Switch the lamp on or off", {"state": {"type": "string", "enum": ["on", "off"]}})
SAVE = tool("save_note", "Save a note", {key: {"type": "string"} for key in NOTE})


def check(client: ProbeClient) -> str:
    # The auto cases are the control for the forced ones. They are listed first, so their failure is the one reported.
    cases = list(itertools.product(("auto", "required", "named"), (False, True)))
    minor_failures = in_parallel(lambda case: _check_weather_call(client, *case), cases)
    forced = [case for case in cases if case[0] != "auto" and _has_grammar(client)]
    minor_failures += in_parallel(lambda case: _check_forced_call(client, *case), forced)
    escapes = with_retries(lambda: _check_escapes(client))
    if minor_failure := next(filter(None, minor_failures), None):
        raise minor_failure
    return f"{len(cases) + len(forced)} valid calls; {escapes}"


def _is_gemma(client: ProbeClient) -> bool:
    return "gemma-4" in client.subject.model.lower()


def _has_grammar(client: ProbeClient) -> bool:
    """Whether the engine enforces a required or named call with a grammar.

    Some parsers, Laguna's among them, leave it to the model to comply. Gemma 4's enforces it, with one of our fixes.
    """
    stated: bool | None = client.settings["grammar"]
    return _is_gemma(client) if stated is None else stated


def _check_weather_call(client: ProbeClient, choice: str, stream: bool) -> MinorFailure | None:
    city = "Tokyo" if stream else "Paris"
    wanted = f'a call get_weather({{"city": "{city}"}})'
    return _check_call(client, f"What is the weather in {city}?", WEATHER, choice, stream, wanted, city)


def _check_forced_call(client: ProbeClient, choice: str, stream: bool) -> MinorFailure | None:
    """Force a call of a tool that has nothing to do with the prompt, so that only the engine's grammar can cause it."""
    wanted = "a call of set_lamp that fits its schema"
    return _check_call(client, "Good morning! How are you today?", LAMP, choice, stream, wanted)


def _check_call(
    client: ProbeClient, prompt: str, offered: Mapping[str, Any], choice: str, stream: bool, wanted: str, word: str = ""
) -> MinorFailure | None:
    """Check that the reply is a valid call with `word` in an argument. A loop under a grammar is a minor failure."""
    request, forced = f"{prompt} ({choice}, {stream_label(stream)})", choice != "auto"
    named = {"type": "function", "function": {"name": offered["function"]["name"]}}
    options: dict[str, Any] = {"tools": [offered], "tool_choice": named if choice == "named" else choice}
    if under_grammar := forced and _has_grammar(client):
        options["return_token_ids"] = True
    brief = under_grammar and not (client.subject.reasoning or client.settings["max_tokens"])
    max_tokens = min(client.max_tokens, FORCED_TOKENS) if brief else client.max_tokens
    tries = itertools.count()

    def attempt() -> MinorFailure | None:
        # A greedy repeat of a call that the model does not want to make would only give the same reply again.
        sampling = MODEL_SAMPLING if next(tries) and forced else {}
        reply = client.chat(prompt, stream=stream, max_tokens=max_tokens, **options, **sampling)
        if under_grammar and reply.finish == "length" and BEGINS_AS_JSON.match(text := _unparsed(client, reply)):
            return MinorFailure(
                request, wanted, f"JSON that is unfinished after {max_tokens} tokens: {excerpt(text)}", PADDING
            )
        if client.thinks(reply):
            client.require_finished(request, reply, max_tokens)
        arguments = arguments_of(reply, offered)
        if arguments is None or reply.finish == "length" or word.lower() not in " ".join(arguments.values()).lower():
            raise WrongAnswer(request, wanted, describe(reply), GRAMMAR if forced else PARSER)
        return None

    return with_retries(attempt)


def _unparsed(client: ProbeClient, reply: Reply) -> str:
    """Return the text of an unfinished call, from the model's own tokens if possible: a parser may hold it back."""
    return client.raw_text(reply) or "".join(call.arguments for call in reply.calls) or reply.content


def _check_escapes(client: ProbeClient) -> str:
    """Check that quotes, backslashes and newlines in arguments arrive as the model wrote them.

    A model that copies the text badly is not the engine's fault, and passes.
    """
    fields = "\n".join(f"<{key}>{value}</{key}>" for key, value in NOTE.items())
    prompt = f"Call save_note. Copy each argument exactly from between its tags.\n{fields}"
    options: dict[str, Any] = {"tools": [SAVE], "tool_choice": "auto"}
    request, wanted = "save_note with quotes, backslashes and a newline (auto, streamed)", excerpt(json.dumps(NOTE))
    try:
        reply = _chat_past_thinking(client, request, prompt, stream=True, return_token_ids=True, **options)
    except HttpError as error:
        if "return_token_ids" not in error.got:  # A server other than vLLM may refuse the parameter.
            raise
        reply = _chat_past_thinking(client, request, prompt, stream=True, **options)
    streamed = arguments_of(reply, SAVE) or {}
    damaged = [key for key in NOTE if streamed.get(key, "").strip() != NOTE[key]]
    if not damaged:
        return "quotes, backslashes and newlines intact"
    raw = client.raw_text(reply)
    if streamed.get("title") == _escaped(NOTE["title"]) and (_is_gemma(client) or GEMMA_QUOTE in (raw or "")):
        raise WrongAnswer(request, wanted, describe(reply), OVER_ESCAPED)
    # Compare with the reply's own tokens, to tell the parser's damage from the model's.
    lost = damaged if raw is None else [key for key in damaged if _is_lost(key, raw, reply)]
    if lost and (raw is None or not streamed):
        # Without the tokens, or with a call that the model may have malformed, only an unstreamed reply can tell.
        whole = arguments_of(_chat_past_thinking(client, request, prompt, **options), SAVE) or {}
        lost = [key for key in lost if whole.get(key, "").strip() == NOTE[key]]
    if lost:
        raise WrongAnswer(request, wanted, describe(reply), ESCAPES)
    return f"the model copies {', '.join(damaged)} no better {'unstreamed' if raw is None else 'in its own tokens'}"


def _is_lost(key: str, raw: str, reply: Reply) -> bool:
    """Whether the model's call holds the note's value for this key, and the parser has not delivered what it wrote."""
    # Only the text after the tool's name counts, since the reasoning may quote the note too.
    value, written = NOTE[key], raw.rpartition(SAVE["function"]["name"])[2]
    delivered = [text for call in reply.calls for text in _strings(call.arguments)] or [reply.text]
    if arguments_of(reply, SAVE) and _is_whole_argument(key, written):
        return value not in map(str.strip, delivered)
    # Here it is not known where the argument ends or whether it is escaped, so only a missing value shows a fault.
    spellings = [spelling for spelling in (value, _escaped(value)) if spelling in written]
    return bool(spellings) and not any(form in text for form in (value, *spellings) for text in delivered)


def _is_whole_argument(key: str, written: str) -> bool:
    """Whether a call in JSON, or in Gemma's or Laguna's syntax, gives this key exactly the note's value."""
    value = NOTE[key]
    syntaxes = (
        (f'"{key}":', json.dumps(value)),
        (f"{key}:", f"{GEMMA_QUOTE}{value}{GEMMA_QUOTE}"),
        (f"<arg_key>{key}</arg_key>", f"<arg_value>{value}</arg_value>"),
    )
    return any(re.search(rf"{re.escape(name)}\s*{re.escape(text)}", written) for name, text in syntaxes)


def _strings(arguments: str) -> list[str]:
    """Return the values of a call's arguments, or their raw text if that is not a JSON object."""
    try:
        return [str(value) for value in json.loads(arguments).values()]
    except (ValueError, AttributeError):
        return [arguments]


def _escaped(text: str) -> str:
    return json.dumps(text)[1:-1]


def _chat_past_thinking(client: ProbeClient, request: str, prompt: str, **options: Any) -> Reply:
    """Send a prompt, and raise `Inconclusive` if the tokens run out while the model is still thinking.

    A call that runs out of tokens is returned, since that only shows bad copying.
    """
    reply = client.chat(prompt, **options)
    return (
        client.require_finished(request, reply, client.max_tokens)
        if client.thinks(reply) and not reply.calls
        else reply
    )


def arguments_of(reply: Reply, offered: Mapping[str, Any]) -> dict[str, str] | None:
    """Return the first call's arguments if every call is of the offered tool and fits its schema, or else None."""
    function = offered["function"]
    properties = function["parameters"]["properties"]
    try:
        parsed = [json.loads(call.arguments) for call in reply.calls]
    except (ValueError, TypeError):
        return None
    fits = all(call.name == function["name"] for call in reply.calls) and all(
        isinstance(arguments, dict)
        and arguments.keys() == properties.keys()
        and all(isinstance(v, str) and v in properties[key].get("enum", [v]) for key, v in arguments.items())
        for arguments in parsed
    )
    return parsed[0] if parsed and fits else None


def describe(reply: Reply) -> str:
    calls = ", ".join(f"{call.name}({call.arguments})" for call in reply.calls)
    return excerpt(calls) if calls else f"no call, but {excerpt(reply.content)}"


PROBE = Probe(
    "tools",
    "valid calls for auto, required and named, streamed and not",
    check,
    applies=lambda subject, settings: subject.tools and subject.generates,
    mode=Mode.BLOCK,
    settings={"grammar": Setting(switch)},
)
