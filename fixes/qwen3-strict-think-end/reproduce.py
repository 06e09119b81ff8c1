"""Reproduces the bug that qwen3-strict-think-end fixes: a tool call that is quoted in reasoning counts as real."""

from selftest import reproduction
from selftest.replies import QWEN, Reply


def call(code: str) -> str:
    return f"<tool_call><function=run><parameter=code>{code}</parameter></function></tool_call>"


QUOTED, MEANT = ("run", {"code": "quoted"}), ("run", {"code": "meant"})
TEXT = f"I could write {call('quoted')} but no.</think>{call('meant')}"


@reproduction(wrong=[[QUOTED, MEANT]] * 2, right=[[MEANT]] * 2)
def calls_of_a_whole_and_of_a_streamed_reply() -> object:
    return [Reply.whole(QWEN, TEXT).calls, Reply.streamed(QWEN, TEXT).calls]


@reproduction(wrong=True, right=False)
def a_grammar_binds_after_a_quoted_marker() -> object:
    parser, _ = QWEN.parser()
    return parser.is_reasoning_end(QWEN.tokenizer.encode("<think>I could write <tool_call>"))
