"""Tests vLLM's patched parsers on replies of Qwen, GLM and gpt-oss. Streamed and whole replies must parse alike.

It also tests the patch for `disable_any_whitespace`.
"""

import json
import re
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
from selftest import harmony
from selftest.replies import GLM, QWEN, Reply

pytestmark = [pytest.mark.upstream, pytest.mark.usefixtures("fixed_engine")]

RUN = [("run", {"code": "1"})]
QWEN_CALL = "<tool_call><function=run><parameter=code>1</parameter></function></tool_call>"
BOXED = "<|begin_of_box|>1<|end_of_box|>"
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}


@pytest.mark.parametrize(
    ("dialect", "text", "options", "reply"),
    [
        (QWEN, f"Say {QWEN_CALL}.</think>No.", {}, Reply(f"Say {QWEN_CALL}.", "No.", [])),
        (QWEN, f"Say <tool_call>.</think>{QWEN_CALL}", {}, Reply("Say <tool_call>.", "", RUN)),
        (QWEN, f"Never done. {QWEN_CALL}", {}, Reply(f"Never done. {QWEN_CALL}", "", [])),
        (GLM, f"Hm.</think>{BOXED}", {"tools": None, "tool_choice": "none"}, Reply("Hm.", "1", [])),
        (GLM, f"Hm.</think>a <| b {BOXED}", {}, Reply("Hm.", "a <| b 1", [])),
        (GLM, f"It is {BOXED}", NO_THINKING, Reply("", "It is 1", [])),
        (
            GLM,
            f"Hm.</think><tool_call>run<arg_key>code</arg_key><arg_value>{BOXED}</arg_value></tool_call>",
            {},
            Reply("Hm.", "", RUN),
        ),
    ],
)
def test_a_reply_is_read_alike_whole_and_streamed(dialect, text, options, reply):
    assert Reply.whole(dialect, text, **options) == reply
    assert [Reply.streamed(dialect, text, size, **options) for size in (1, 3)] == [reply] * 2


def test_qwen_still_calls_tools_with_thinking_off():
    assert Reply.whole(QWEN, QWEN_CALL, **NO_THINKING).calls == RUN


ABANDONED = "<|channel|>commentary to=functions.run we need<|end|><|start|>assistant"


@pytest.mark.parametrize(
    ("text", "reply"),
    [
        (
            '<|channel|>commentary to=functions.run <|constrain|>json<|message|>{"code": "1"}<|call|>',
            Reply("", "", RUN),
        ),
        (f'{ABANDONED}<|channel|>commentary json<|message|>\n{{"code": "1"}}<|call|>', Reply("", "", RUN)),
        (
            f"{ABANDONED}<|channel|>commentary to=functions.other <|constrain|>json<|message|>{{}}<|call|>",
            Reply("", "", [("other", {})]),
        ),
        (f"{ABANDONED}<|channel|>final<|message|>No need.<|return|>", Reply("", "No need.", [])),
        (
            f"{ABANDONED}<|channel|>analysis<|message|>Wait.<|end|><|start|>assistant<|channel|>final<|message|>Hi",
            Reply("Wait.", "Hi", []),
        ),
        ("<|channel|>analysis<|message|>Hm.<|end|><|channel|>final<|message|>Hi<|return|>", Reply("Hm.", "Hi", [])),
        ("<|channel|>analysis<|message|>Hm.<|end|>Just text", Reply("Hm.", "Just text", [])),
        ("<|channel|>analysis<|message|>Hm.<|end|><|message|>Hi<|return|>", Reply("Hm.", "Hi", [])),
        ("<|channel|><|message|>Hi<|return|>", Reply("", "Hi", [])),
        (f"{ABANDONED}<|channel|>final<|message|>", Reply("", f"{ABANDONED}<|channel|>final", [])),
    ],
)
def test_a_malformed_harmony_reply_loses_no_payload(text, reply):
    """With TIKTOKEN_ENCODINGS_BASE set, this runs on Harmony's own parser."""
    assert harmony.replies(text) == [reply] * 2


@pytest.mark.parametrize("compact", [False, True])
def test_outlines_allows_spaces_only_without_the_setting(compact):
    pytest.importorskip("outlines_core")
    from vllm.v1.structured_output import backend_outlines as outlines

    backend = MagicMock(vllm_config=SimpleNamespace(speculative_config=None))
    backend.vllm_config.structured_outputs_config = SimpleNamespace(disable_any_whitespace=compact)
    backend._compile_index.side_effect = StopIteration
    schema = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}
    with pytest.raises(StopIteration):
        outlines.OutlinesBackend.compile_grammar(backend, outlines.StructuredOutputOptions.JSON, json.dumps(schema))
    pattern = backend._compile_index.call_args.args[0]
    assert re.fullmatch(pattern, '{"a":"b c"}')
    assert bool(re.fullmatch(pattern, '{ "a": "b c" }')) is not compact


def test_the_other_check_of_the_structured_outputs_config_still_holds():
    from vllm.config import StructuredOutputsConfig

    with pytest.raises(ValueError, match="disable_additional_properties"):
        StructuredOutputsConfig(disable_any_whitespace=True, disable_additional_properties=True)
