"""Passes a gpt-oss reply through vLLM's real parser, on top of either openai-harmony's parser or a fake of it.

The real one needs a vocabulary that it downloads, so it is used only if TIKTOKEN_ENCODINGS_BASE names a folder that
holds that vocabulary.
"""

import os
import re
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from selftest.replies import Dialect, Reply

ENDS = ("<|end|>", "<|call|>", "<|return|>")
GPT_OSS = Dialect("openai", "openai_gptoss", ("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", *ENDS))
HEADER = re.compile(r"(?:assistant)?<\|channel\|>(\w+)(?: to=([\w.]+))?(?: (?:<\|constrain\|>)?json)?")


class StandInParser:
    """Fakes Harmony's parser. Like the real one, it raises at the end of a bad header, or if a start is missing."""

    def __init__(self) -> None:
        self.messages: list[Any] = []
        self.current_channel: str | None = None
        self.current_recipient: str | None = None
        self.last_content_delta: str | None = None
        self._text: str | None = ""  # the header or payload so far, or None between messages

    def process(self, token: int) -> None:
        from openai_harmony import HarmonyError

        text, self.last_content_delta = GPT_OSS.tokenizer.decode([token]), None
        if self._text is None:
            if text != "<|start|>":
                raise HarmonyError("Unexpected token while expecting start token")
            self._text = ""
        elif self.current_channel is None and text == "<|message|>":
            if not (header := HEADER.fullmatch(self._text)):
                raise HarmonyError("unexpected tokens remaining in message header")
            self.current_channel, self.current_recipient, self._text = header[1], header[2], ""
        elif self.current_channel and text in ENDS:
            self.process_eos()
        else:
            self._text += text
            self.last_content_delta = self.current_channel and text

    def process_eos(self) -> None:
        from openai_harmony import HarmonyError, Message, Role

        if self._text is None:
            return
        if self.current_channel is None:
            raise HarmonyError("Unexpected EOS while waiting for message header to complete")
        message = Message.from_role_and_content(Role.ASSISTANT, self._text).with_channel(self.current_channel)
        self.messages.append(message.with_recipient(self.current_recipient))
        self.current_channel = self.current_recipient = self._text = None


def replies(text: str) -> list[Reply]:
    """Return what a client makes of this text when it comes whole, and when it is streamed."""
    from vllm.parser import harmony

    if os.environ.get("TIKTOKEN_ENCODINGS_BASE"):
        from vllm.entrypoints.openai.parser.harmony_utils import get_encoding

        encoding = get_encoding()
        tokenizer = SimpleNamespace(
            encode=lambda text, **_: encoding.encode(text, allowed_special="all"), decode=encoding.decode
        )
        return _replies(text, tokenizer)
    with patch.object(harmony, "get_streamable_parser_for_assistant", StandInParser):
        return _replies(text, GPT_OSS.tokenizer)


def _replies(text: str, tokenizer: Any) -> list[Reply]:
    (whole, request), (streaming, _) = (GPT_OSS.parser(is_harmony=True) for _ in range(2))
    whole.model_tokenizer = streaming.model_tokenizer = tokenizer
    ids = tokenizer.encode(text)
    deltas = [streaming.parse_delta("", [token], request, finished=at == len(ids)) for at, token in enumerate(ids, 1)]
    return [Reply.of_parts(*whole.parse(text, request, model_output_token_ids=ids)), Reply.of_deltas(deltas)]
