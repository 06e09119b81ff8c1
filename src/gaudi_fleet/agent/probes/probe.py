"""What a probe is, and what it is given to work with."""

from __future__ import annotations

import enum
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..model.probes import Mode, Reading, Subject
from .failures import Broken, Miss, Refused, Unsure, excerpt
from .http import Transport
from .reply import Reply, from_document, from_events
from .settings import COMMON, Setting

CHAT = "/v1/chat/completions"
# For requests that are judged by their first tokens. A template without this switch ignores it.
NO_THINKING: Mapping[str, Any] = {"chat_template_kwargs": {"enable_thinking": False}}
OWN_SAMPLING: Mapping[str, Any] = {"temperature": None}  # leaves the choice to the model's generation config
NOT_ROUTED = (403, 404, 405)  # how a proxy that passes only OpenAI's routes answers /tokenize and /detokenize
FILLER = "The grass is green. The sky is blue. The sun is yellow. Here we go. There and back again. "
FILLER_TOKENS = 24  # roughly, in any tokenizer

Prompt = str | list[dict[str, Any]]


@dataclass(frozen=True)
class Trial:
    """One probe's turn at one engine."""

    transport: Transport
    subject: Subject
    settings: Mapping[str, Any]
    live: bool = False

    @property
    def budget(self) -> int:
        """The tokens that an answer may take."""
        wanted: int = self.settings["max_tokens"] or (8192 if self.subject.reasoning else 1024)
        return min(wanted, self.subject.context // 2) if self.subject.context else wanted

    def post(self, path: str, **body: Any) -> dict[str, Any]:
        return self.transport.json(path, {"model": self.subject.model, **body}, self.settings["timeout"])

    def tokenize(self, text: str) -> list[int]:
        return list(self.post("/tokenize", prompt=text, add_special_tokens=False)["tokens"])

    def raw_text(self, reply: Reply) -> str | None:
        """What the model wrote before any parser read it, if the server tells. Ask with `return_token_ids`."""
        if not reply.token_ids:
            return None
        try:
            return str(self.post("/detokenize", tokens=list(reply.token_ids))["prompt"])
        except Refused as refusal:
            if refusal.status not in NOT_ROUTED:
                raise
            return None

    def chat(self, prompt: Prompt, *, stream: bool = False, **options: Any) -> Reply:
        # A thinking model can loop for ever at temperature 0, so it keeps its own sampling defaults.
        sampling = {} if self.subject.reasoning else {"temperature": 0}
        body = {"messages": messages(prompt), "max_tokens": self.budget, **sampling, **options}
        body = {key: value for key, value in body.items() if value is not None}
        if not stream:
            return from_document(self.post(CHAT, **body))
        body |= {"model": self.subject.model, "stream": True, "stream_options": {"include_usage": True}}
        reply = from_events(self.transport.events(CHAT, body, self.settings["timeout"], 4 * body["max_tokens"] + 64))
        if reply.finish is None:
            raise Broken(f"POST {CHAT}, streamed", "a finish_reason", "a cut stream: [DONE] came without one")
        return reply

    def answer(self, request: str, prompt: Prompt, **options: Any) -> Reply:
        """A reply that came to its end. `request` names it in the evidence."""
        return self.ended(request, self.chat(prompt, **options), self.budget)

    def thinks(self, reply: Reply) -> bool:
        return bool(self.subject.reasoning or reply.reasoning or "<think>" in reply.content)

    def ended(self, request: str, reply: Reply, tokens: int) -> Reply:
        if reply.finish != "length":
            return reply
        if self.thinks(reply):
            got = f"{tokens} tokens spent while thinking: {excerpt(reply.text)}"
            raise Unsure(request, "an answer", got, "a reasoning loop, or too low a max_tokens")
        raise Miss(request, f"an answer within {tokens} tokens", excerpt(reply.text), "the weights or the tokenizer")


class Turn(enum.Enum):
    FIRST = enum.auto()  # the rest are pointless if this one gets no reply
    TOGETHER = enum.auto()
    ALONE = enum.auto()  # fills the engine, or is disturbed by neighbours


def generates(subject: Subject, settings: Mapping[str, Any]) -> bool:
    return not subject.embedding


@dataclass(frozen=True)
class Probe:
    name: str
    limit: str
    check: Callable[[Trial], str | Reading]  # returns what it measured, or raises a Failure
    applies: Callable[[Subject, Mapping[str, Any]], bool] = generates
    mode: Mode = Mode.WARN
    settings: Mapping[str, Setting] = field(default_factory=dict)
    turn: Turn = Turn.TOGETHER
    fatal: bool = False  # can kill an engine that lacks a fix, and so is left out on one that has users
    kills_without: tuple[str, ...] = ()  # the fixes to name if the engine dies in this probe
    second_run: bool = True  # False if a miss points to a fault that comes and goes, which another run could hide
    # Given the settings, those to change once the release has passed this probe at full length on the host.
    short_form: Callable[[Mapping[str, Any]], Mapping[str, Any]] = lambda settings: {}

    @property
    def all_settings(self) -> Mapping[str, Setting]:
        return {**COMMON, **self.settings}

    def with_defaults(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return {name: given.get(name, setting.default) for name, setting in self.all_settings.items()}


def messages(prompt: Prompt) -> list[dict[str, Any]]:
    return [{"role": "user", "content": prompt}]


def fresh_code() -> str:
    return str(random.SystemRandom().randrange(100_000, 1_000_000))


def manner(stream: bool) -> str:
    return "streamed" if stream else "not streamed"
