"""Tool calls arrive as calls, with arguments that fit the schema and survive streaming."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Mapping
from typing import Any

from ...model.probes import Mode
from ..failures import Caveat, Miss, Refused, excerpt
from ..probe import OWN_SAMPLING, Probe, Trial, manner
from ..reply import Reply
from ..retries import settle, together
from ..settings import Setting, switch

PARSER = "--tool-call-parser, or the chat template"
GRAMMAR = "--tool-call-parser; on Gemma 4, gemma4-required-tool-grammar"
ESCAPES = "the tool parser, since the model wrote it rightly; on Gemma 4, gemma4-buffered-tool-args"
OVER_ESCAPED = "gemma4-buffered-tool-args, which removes the backslashes that Gemma 4 puts before quotes"
PADDING = """a loop of white space, which --structured-outputs-config '{"disable_any_whitespace": true, \
"backend": "xgrammar"}' forbids"""
NOTE = {"title": 'She said "hello" twice', "path": r"C:\data\logs", "body": "first line\nsecond line"}
FORCED_TOKENS = 128  # several times what a call takes, and yet a quick end to a loop
BEGINS_AS_JSON = re.compile(r"\s*(?:<[^<>]+>\s*)*[\[{]")  # perhaps after a marker such as <tool_call>
GEMMA_QUOTE = '<|"|>'


def tool(name: str, description: str, properties: Mapping[str, Any]) -> dict[str, Any]:
    schema = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


WEATHER = tool("get_weather", "Get the weather in a city", {"city": {"type": "string"}})
LAMP = tool("set_lamp", "Switch the lamp on or off", {"state": {"type": "string", "enum": ["on", "off"]}})
SAVE = tool("save_note", "Save a note", {key: {"type": "string"} for key in NOTE})


def check(trial: Trial) -> str:
    # The auto cases are the control for the forced ones. They come first, so `together` reports their failure first.
    cases = list(itertools.product(("auto", "required", "named"), (False, True)))
    caveats = together(lambda case: _asks_for_weather(trial, *case), cases)
    forced = [case for case in cases if case[0] != "auto" and _has_grammar(trial)]
    caveats += together(lambda case: _is_forced(trial, *case), forced)
    escapes = settle(lambda: _keeps_escapes(trial))
    if caveat := next(filter(None, caveats), None):
        raise caveat
    return f"{len(cases) + len(forced)} valid calls; {escapes}"


def _is_gemma(trial: Trial) -> bool:
    return "gemma-4" in trial.subject.model.lower()


def _has_grammar(trial: Trial) -> bool:
    """Some parsers, Laguna's among them, leave a forced call to the model's good will. Gemma 4's has a fix for that."""
    stated: bool | None = trial.settings["grammar"]
    return _is_gemma(trial) if stated is None else stated


def _asks_for_weather(trial: Trial, choice: str, stream: bool) -> Caveat | None:
    city = "Tokyo" if stream else "Paris"
    wanted = f'a call get_weather({{"city": "{city}"}})'
    return _calls(trial, f"What is the weather in {city}?", WEATHER, choice, stream, wanted, city)


def _is_forced(trial: Trial, choice: str, stream: bool) -> Caveat | None:
    """With small talk and a tool that has nothing to do with it, only the engine's grammar makes a call."""
    wanted = "a call of set_lamp that fits its schema"
    return _calls(trial, "Good morning! How are you today?", LAMP, choice, stream, wanted)


def _calls(
    trial: Trial, prompt: str, offered: Mapping[str, Any], choice: str, stream: bool, wanted: str, word: str = ""
) -> Caveat | None:
    """Check that the reply is a valid call with `word` in an argument. A loop under a grammar is only a caveat."""
    request, forced = f"{prompt} ({choice}, {manner(stream)})", choice != "auto"
    named = {"type": "function", "function": {"name": offered["function"]["name"]}}
    options: dict[str, Any] = {"tools": [offered], "tool_choice": named if choice == "named" else choice}
    if under_grammar := forced and _has_grammar(trial):
        options["return_token_ids"] = True
    brief = under_grammar and not (trial.subject.reasoning or trial.settings["max_tokens"])
    budget = min(trial.budget, FORCED_TOKENS) if brief else trial.budget
    tries = itertools.count()

    def attempt() -> Caveat | None:
        # A greedy repeat of a call that the model does not want to make would only give the same reply again.
        sampling = OWN_SAMPLING if next(tries) and forced else {}
        reply = trial.chat(prompt, stream=stream, max_tokens=budget, **options, **sampling)
        if under_grammar and reply.finish == "length" and BEGINS_AS_JSON.match(text := _unparsed(trial, reply)):
            return Caveat(request, wanted, f"JSON that is unfinished after {budget} tokens: {excerpt(text)}", PADDING)
        if trial.thinks(reply):
            trial.ended(request, reply, budget)
        arguments = _arguments(reply, offered)
        if arguments is None or reply.finish == "length" or word.lower() not in " ".join(arguments.values()).lower():
            raise Miss(request, wanted, _shown(reply), GRAMMAR if forced else PARSER)
        return None

    return settle(attempt)


def _unparsed(trial: Trial, reply: Reply) -> str:
    """A parser may keep an unfinished call to itself, so the model's own tokens are the better source."""
    return trial.raw_text(reply) or "".join(call.arguments for call in reply.calls) or reply.content


def _keeps_escapes(trial: Trial) -> str:
    """Check that what the model wrote is what arrives. A model that copies badly is no fault of the engine."""
    fields = "\n".join(f"<{key}>{value}</{key}>" for key, value in NOTE.items())
    prompt = f"Call save_note. Copy each argument exactly from between its tags.\n{fields}"
    options: dict[str, Any] = {"tools": [SAVE], "tool_choice": "auto"}
    request, wanted = "save_note with quotes, backslashes and a newline (auto, streamed)", excerpt(json.dumps(NOTE))
    try:
        reply = _thought_through(trial, request, prompt, stream=True, return_token_ids=True, **options)
    except Refused as refusal:
        if "return_token_ids" not in refusal.got:  # A server other than vLLM may refuse the parameter.
            raise
        reply = _thought_through(trial, request, prompt, stream=True, **options)
    streamed = _arguments(reply, SAVE) or {}
    damaged = [key for key in NOTE if streamed.get(key, "").strip() != NOTE[key]]
    if not damaged:
        return "quotes, backslashes and newlines intact"
    raw = trial.raw_text(reply)
    if streamed.get("title") == _escaped(NOTE["title"]) and (_is_gemma(trial) or GEMMA_QUOTE in (raw or "")):
        raise Miss(request, wanted, _shown(reply), OVER_ESCAPED)
    # The control is the same reply's own tokens, from the tool's name on, since the reasoning may quote the note too.
    lost = damaged if raw is None else [key for key in damaged if _is_lost(key, raw, reply)]
    if lost and (raw is None or not streamed):
        # Without the tokens, or with a call that the model may have malformed, only an unstreamed reply can tell.
        whole = _arguments(_thought_through(trial, request, prompt, **options), SAVE) or {}
        lost = [key for key in lost if whole.get(key, "").strip() == NOTE[key]]
    if lost:
        raise Miss(request, wanted, _shown(reply), ESCAPES)
    return f"the model copies {', '.join(damaged)} no better {'unstreamed' if raw is None else 'in its own tokens'}"


def _is_lost(key: str, raw: str, reply: Reply) -> bool:
    """Whether the model's call holds the note's value for this key, and the parser has not delivered what it wrote."""
    value, written = NOTE[key], raw.rpartition(SAVE["function"]["name"])[2]
    delivered = [text for call in reply.calls for text in _strings(call.arguments)] or [reply.text]
    if _arguments(reply, SAVE) and _is_whole_argument(key, written):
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
    """The values of a call's arguments, or their text as it came if that is no JSON object."""
    try:
        return [str(value) for value in json.loads(arguments).values()]
    except (ValueError, AttributeError):
        return [arguments]


def _escaped(text: str) -> str:
    return json.dumps(text)[1:-1]


def _thought_through(trial: Trial, request: str, prompt: str, **options: Any) -> Reply:
    """A call that runs out of tokens is bad copying. Thinking that does shows nothing, and is inconclusive."""
    reply = trial.chat(prompt, **options)
    return trial.ended(request, reply, trial.budget) if trial.thinks(reply) and not reply.calls else reply


def _arguments(reply: Reply, offered: Mapping[str, Any]) -> dict[str, str] | None:
    """Those of the first call, if every call is of this tool and fits its schema."""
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


def _shown(reply: Reply) -> str:
    calls = ", ".join(f"{call.name}({call.arguments})" for call in reply.calls)
    return excerpt(calls) if calls else f"no call, but {excerpt(reply.content)}"


PROBE = Probe(
    "tools",
    "valid calls for auto, required and named, streamed and not",
    check,
    applies=lambda subject, settings: subject.tools and not subject.embedding,
    mode=Mode.BLOCK,
    settings={"grammar": Setting(switch)},
)
