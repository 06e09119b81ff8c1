"""Reproduces the bug that gptoss-harmony-parse-recovery fixes: an abandoned message header raises HarmonyError."""

from selftest import reproduction
from selftest.harmony import replies
from selftest.replies import Reply

TEXT = (
    "<|channel|>analysis<|message|>Run it.<|end|>"
    "<|start|>assistant<|channel|>commentary to=functions.run we need<|end|>"
    '<|start|>assistant<|channel|>commentary <|constrain|>json<|message|>{"code": "1"}<|call|>'
)


@reproduction(wrong="HarmonyError", right=[Reply("Run it.", "", [("run", {"code": "1"})])] * 2)
def a_whole_and_a_streamed_reply_with_an_abandoned_header() -> object:
    return replies(TEXT)
