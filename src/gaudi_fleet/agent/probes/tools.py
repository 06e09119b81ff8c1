"""Tool calls arrive as calls, with arguments that fit the schema and survive streaming."""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping
from typing import Any

from .failures import Miss, excerpt
from .model import Mode
from .probe import Probe, Trial, manner
from .repeats import settle, together
from .reply import Reply
from .settings import Setting, switch

PARSER = "--tool-call-parser, or the chat template"
GRAMMAR = "--tool-call-parser; on Gemma 4, gemma4-required-tool-grammar"
ESCAPES = "the parser's streaming; on Gemma 4, gemma4-buffered-tool-args"
NOTE = {"title": 'She said "hello" twice', "path": r"C:\data\logs", "body": "first line\nsecond line"}


def tool(name: str, description: str, properties: Mapping[str, Any]) -> dict[str, Any]:
    schema = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


WEATHER = tool("get_weather", "Get the weather in a city", {"city": {"type": "string"}})
LAMP = tool("set_lamp", "Switch the lamp on or off", {"state": {"type": "string", "enum": ["on", "off"]}})
SAVE = tool("save_note", "Save a note", {key: {"type": "string"} for key in NOTE})


def check(trial: Trial) -> str:
    cases = list(itertools.product(("auto", "required", "named"), (False, True)))
    together(lambda case: settle(lambda: _asks_for_weather(trial, *case)), cases)
    forced = [case for case in cases if case[0] != "auto" and _has_grammar(trial)]
    together(lambda case: settle(lambda: _is_forced(trial, *case)), forced)
    return f"{len(cases) + len(forced)} valid calls; {settle(lambda: _keeps_escapes(trial))}"


def _has_grammar(trial: Trial) -> bool:
    """Some parsers, Laguna's among them, leave a forced call to the model's good will. Gemma 4's has a fix for that."""
    stated: bool | None = trial.settings["grammar"]
    return "gemma-4" in trial.subject.model.lower() if stated is None else stated


def _asks_for_weather(trial: Trial, choice: str, stream: bool) -> None:
    city = "Tokyo" if stream else "Paris"
    request, reply = _ask(trial, f"What is the weather in {city}?", WEATHER, choice, stream)
    if city.lower() not in (_arguments(reply, WEATHER) or {}).get("city", "").lower():
        suspect = PARSER if choice == "auto" else GRAMMAR
        raise Miss(request, f'a call get_weather({{"city": "{city}"}})', _shown(reply), suspect)


def _is_forced(trial: Trial, choice: str, stream: bool) -> None:
    """With small talk and a tool that has nothing to do with it, only the engine's grammar makes a call."""
    request, reply = _ask(trial, "Good morning! How are you today?", LAMP, choice, stream)
    if _arguments(reply, LAMP) is None:
        raise Miss(request, "a call of set_lamp that fits its schema", _shown(reply), GRAMMAR)


def _keeps_escapes(trial: Trial) -> str:
    fields = "\n".join(f"<{key}>{value}</{key}>" for key, value in NOTE.items())
    prompt = f"Call save_note. Copy each argument exactly from between its tags.\n{fields}"
    options: dict[str, Any] = {"tools": [SAVE], "tool_choice": "auto"}
    request = "save_note with quotes, backslashes and a newline (auto, streamed)"
    reply = _thought_through(trial, request, prompt, stream=True, **options)
    streamed = _arguments(reply, SAVE) or {}
    damaged = [key for key in NOTE if streamed.get(key, "").strip() != NOTE[key]]
    if not damaged:
        return "quotes, backslashes and newlines intact"
    # A model that cannot copy the text is no fault of the engine, so the same request unstreamed is the control.
    whole = _arguments(_thought_through(trial, request, prompt, **options), SAVE) or {}
    over_escaped = streamed.get("title") == NOTE["title"].replace('"', '\\"')
    if over_escaped or any(whole.get(key, "").strip() == NOTE[key] for key in damaged):
        raise Miss(request, excerpt(json.dumps(NOTE)), _shown(reply), ESCAPES)
    return f"the model copies {', '.join(damaged)} no better unstreamed"


def _thought_through(trial: Trial, request: str, prompt: str, **options: Any) -> Reply:
    """A call that runs out of tokens is bad copying. Thinking that does shows nothing, and is inconclusive."""
    reply = trial.chat(prompt, **options)
    return trial.ended(request, reply, trial.budget) if trial.thinks(reply) and not reply.calls else reply


def _ask(trial: Trial, prompt: str, offered: Mapping[str, Any], choice: str, stream: bool) -> tuple[str, Reply]:
    named = {"type": "function", "function": {"name": offered["function"]["name"]}}
    request = f"{prompt} ({choice}, {manner(stream)})"
    options = {"tools": [offered], "tool_choice": named if choice == "named" else choice}
    return request, trial.answer(request, prompt, stream=stream, **options)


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
