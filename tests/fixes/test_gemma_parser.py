"""Tests that vLLM's real Gemma 4 tool parser, once patched, enforces forced tool calls and streams complete arguments.

The patches are gemma4-required-tool-grammar and gemma4-buffered-tool-args.
"""

import json
from types import SimpleNamespace

import pytest
from selftest.gemma_parser import QUOTE, calls_in, gemma_parser, streamed

pytestmark = [pytest.mark.upstream, pytest.mark.usefixtures("fixed_engine")]

NAMED = {"type": "function", "function": {"name": "run"}}
ARGUMENTS = [{"code": 'a["}"]],{'}, {"path": "x", "parameters": {"n": [1]}}, {}]
NATIVE = rf"<|tool_call>call:run{{path:{QUOTE}C:\new{QUOTE},code:{QUOTE}print(\"a\"){QUOTE}}}<tool_call|>"


def parsed(calls):
    return [(name, json.loads(arguments)) for name, arguments in calls]


def whole(reply, tool_choice):
    parser, request = gemma_parser(tool_choice)
    _, _, calls = parser.parse(reply, request, enable_auto_tools=True)
    return [(call.name, call.arguments) for call in calls]


@pytest.mark.parametrize(("choice", "is_forced"), [("required", True), (NAMED, True), ("auto", False), ("none", False)])
def test_only_a_forced_choice_gets_a_grammar(choice, is_forced):
    _, request = gemma_parser(choice)
    assert (request.structured_outputs is not None) == is_forced
    assert request.skip_special_tokens is False


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("size", [1, 2, 3, 7, 1000])
def test_required_calls_arrive_whole_however_the_stream_is_cut(size, indent):
    reply = json.dumps([{"name": "run", "parameters": each} for each in ARGUMENTS], indent=indent)
    deltas = streamed(reply, "required", tokens_per_delta=size)
    assert parsed(calls_in(deltas)) == parsed(whole(reply, "required")) == [("run", each) for each in ARGUMENTS]
    assert len({call.id for delta in deltas for call in delta.tool_calls}) == len(ARGUMENTS)
    assert not any(delta.content for delta in deltas)


@pytest.mark.parametrize("reply", ["]", "}]", "[1}", '[{"a": 1}]', '[{"name": "run", "parameters": {"code": "x'])
def test_a_broken_or_cut_required_reply_gives_no_call_and_no_error(reply):
    assert calls_in(streamed(reply, "required")) == []


def test_a_named_call_is_the_reply_itself():
    reply = json.dumps(ARGUMENTS[0])
    assert calls_in(streamed(reply, NAMED)) == whole(reply, NAMED) == [("run", reply)]


@pytest.mark.parametrize("size", [1, 5])
def test_an_auto_call_sends_its_name_early_and_its_arguments_once(size):
    deltas = streamed(NATIVE, "auto", tokens_per_delta=size)
    functions = [call.function for delta in deltas for call in delta.tool_calls]
    assert [(each.name, bool(each.arguments)) for each in functions] == [("run", False), (None, True)]
    expected = [("run", {"path": r"C:\new", "code": 'print("a")'})]
    assert parsed(calls_in(deltas)) == parsed(whole(NATIVE, "auto")) == expected


def test_an_auto_call_that_is_cut_short_still_sends_the_arguments_that_it_has():
    reply = f"<|tool_call>call:run{{path:{QUOTE}a{QUOTE}"
    assert parsed(calls_in(streamed(reply, "auto"))) == [("run", {"path": "a"})]


def test_speculative_decoding_is_refused_at_start():
    from vllm.engine.arg_utils import EngineArgs

    # Building a real configuration needs a platform, so the wrapper is given one ready-made.
    from fleet_fix_gemma4_required_tool_grammar import refuse_speculation  # isort: skip

    assert "gemma4-required-tool-grammar" in EngineArgs.create_engine_config.fleet_fixes
    plain = SimpleNamespace(speculative_config=None)
    assert refuse_speculation(lambda _: plain, None) is plain
    with pytest.raises(ValueError, match="speculative decoding"):
        refuse_speculation(lambda _: SimpleNamespace(speculative_config=object()), None)
