"""Defines `Probe`, the declaration of one test of a vLLM engine, and `ProbeClient`, which sends the test's requests."""

from __future__ import annotations

import enum
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..model.probes import EngineFeatures, Mode, Reading
from ..model.reference import Reference, ReleaseReference
from .failures import HttpError, Inconclusive, InvalidReply, ProbeFailure, WrongAnswer, excerpt
from .http import Transport
from .reply import Reply, from_document, from_events
from .settings import COMMON, Setting

CHAT = "/v1/chat/completions"
SWITCHES = "chat_template_kwargs"
# Mistral's tokenizer has no chat template, and refuses `chat_template_kwargs` with this message. vLLM may choose that
# tokenizer without any flag.
MISTRAL_REFUSAL = "not supported for Mistral tokenizers"
# Turns thinking off, for a request that is judged by its first tokens. A template without this switch ignores it.
NO_THINKING: Mapping[str, Any] = {SWITCHES: {"enable_thinking": False}}
MODEL_SAMPLING: Mapping[str, Any] = {"temperature": None}  # leaves the choice to the model's generation config
NOT_ROUTED = (403, 404, 405)  # how a proxy that passes only OpenAI's routes answers /tokenize and /detokenize
FILLER = "The grass is green. The sky is blue. The sun is yellow. Here we go. There and back again. "
FILLER_TOKENS = 24  # roughly, in any tokenizer

Prompt = str | list[dict[str, Any]]


@dataclass(frozen=True)
class DriftBaseline:
    """The reference that the drift probe compares an engine with, and how it treats a difference.

    If there is no reference, or `excuse` is set, the probe records a new one.
    """

    reference: Reference | None = None
    excuse: str = ""  # why a difference from the reference is only reported
    advice: str = ""  # what the operator can do if a difference is meant
    leniency: float = 1  # a factor on the limits
    # The probe calls this with its new recording, or with None if that is too noisy. It returns another replica's
    # recording if the controller has chosen that as the reference.
    offer: Callable[[Reference | None], Reference | None] = lambda recorded: None
    damage: ProbeFailure | None = None  # how the probe fails, if there should be a reference and it cannot be read

    @classmethod
    def of(cls, expectation: ReleaseReference | None) -> DriftBaseline:
        return cls(expectation.reference, expectation.excuse) if expectation else cls()


@dataclass(frozen=True)
class ProbeClient:
    """What a probe's check is given: a connection to the engine, the engine's description and the probe's settings."""

    transport: Transport
    subject: EngineFeatures
    settings: Mapping[str, Any]
    live: bool = False  # True if the engine has users, so that a probe must not risk crashing it
    baseline: DriftBaseline = field(default_factory=DriftBaseline)

    @property
    def max_tokens(self) -> int:
        """The most tokens that an answer may take: the probe's setting or a default, within the engine's limits."""
        wanted: int = self.settings["max_tokens"] or (8192 if self.subject.reasoning else 1024)
        wanted = min(wanted, self.subject.max_output or wanted)
        return min(wanted, self.subject.context // 2) if self.subject.context else wanted

    def post(self, path: str, **body: Any) -> dict[str, Any]:
        return self.transport.json(path, {"model": self.subject.model, **body}, self.settings["timeout"])

    def tokenize(self, text: str) -> list[int]:
        return list(self.post("/tokenize", prompt=text, add_special_tokens=False)["tokens"])

    def raw_text(self, reply: Reply) -> str | None:
        """Return what the model wrote before any parser read it, or None if the server does not reveal that.

        The request must have set `return_token_ids`.
        """
        if not reply.token_ids:
            return None
        try:
            return str(self.post("/detokenize", tokens=list(reply.token_ids))["prompt"])
        except HttpError as error:
            if error.status not in NOT_ROUTED:
                raise
            return None

    def chat(self, prompt: Prompt, *, stream: bool = False, **options: Any) -> Reply:
        """Send one user message. `options` go into the request's body, and a value of None removes that key."""
        # A thinking model can loop for ever at temperature 0, so it keeps its own sampling defaults.
        sampling = {} if self.subject.reasoning else {"temperature": 0}
        body = {"messages": messages(prompt), "max_tokens": self.max_tokens, **sampling, **options}
        try:
            return self._send_chat(body, stream)
        except HttpError as error:
            if not (error.status == 400 and MISTRAL_REFUSAL in error.got and body.get(SWITCHES)):
                raise
        effort = "high" if body[SWITCHES].get("enable_thinking") else None
        return self._send_chat({**body, SWITCHES: None, "reasoning_effort": effort}, stream)

    def _send_chat(self, body: Mapping[str, Any], stream: bool) -> Reply:
        body = {key: value for key, value in body.items() if value is not None}
        if not stream:
            return from_document(self.post(CHAT, **body))
        body |= {"model": self.subject.model, "stream": True, "stream_options": {"include_usage": True}}
        reply = from_events(self.transport.events(CHAT, body, self.settings["timeout"], 4 * body["max_tokens"] + 64))
        if reply.finish is None:
            raise InvalidReply(f"POST {CHAT}, streamed", "a finish_reason", "a cut stream: [DONE] came without one")
        return reply

    def answer(self, request: str, prompt: Prompt, **options: Any) -> Reply:
        """Send one user message, and require the reply to finish. `request` describes it in a failure's message."""
        return self.require_finished(request, self.chat(prompt, **options), self.max_tokens)

    def thinks(self, reply: Reply) -> bool:
        """Whether the model reasons before it answers, going by its flags or by this reply."""
        return bool(self.subject.reasoning or reply.reasoning or "<think>" in reply.content)

    def require_finished(self, request: str, reply: Reply, tokens: int) -> Reply:
        """Return the reply unless it hit the token limit, which is inconclusive while thinking and otherwise wrong."""
        if reply.finish != "length":
            return reply
        if self.thinks(reply):
            got = f"{tokens} tokens spent while thinking: {excerpt(reply.text)}"
            raise Inconclusive(request, "an answer", got, "a reasoning loop, or too low a max_tokens")
        raise WrongAnswer(
            request, f"an answer within {tokens} tokens", excerpt(reply.text), "the weights or the tokenizer"
        )


class Scheduling(enum.Enum):
    """When a probe runs, relative to the others of its suite."""

    FIRST = enum.auto()  # before all others, which are skipped if it gets no valid reply
    TOGETHER = enum.auto()  # at the same time as the other probes of this kind
    ALONE = enum.auto()  # by itself, because it fills the engine or other requests would disturb it


def generates_text(subject: EngineFeatures, settings: Mapping[str, Any]) -> bool:
    return subject.generates


@dataclass(frozen=True)
class Probe:
    """A probe's declaration: its check, the engines that it applies to, its settings and how it is run."""

    name: str
    limit: str  # what the probe requires, in the words that a passing result shows
    check: Callable[[ProbeClient], str | Reading]  # returns what it measured, or raises a ProbeFailure
    applies: Callable[[EngineFeatures, Mapping[str, Any]], bool] = generates_text
    mode: Mode = Mode.WARN
    # if this returns False, the probe is off unless the operator's settings name it
    by_default: Callable[[EngineFeatures], bool] = lambda subject: True
    settings: Mapping[str, Setting] = field(default_factory=dict)
    scheduling: Scheduling = Scheduling.TOGETHER
    may_crash_engine: bool = False  # if the engine lacks a fix; such a probe is skipped on an engine that has users
    crashes_without: tuple[str, ...] = ()  # the fixes to name if the engine dies in this probe
    second_run: bool = True  # False if a wrong answer points to an intermittent fault, which a second run could hide
    # Returns the settings that make the probe cheaper. They apply once the release has passed it in full on the host.
    short_form: Callable[[Mapping[str, Any]], Mapping[str, Any]] = lambda settings: {}

    @property
    def all_settings(self) -> Mapping[str, Setting]:
        return {**COMMON, **self.settings}

    def with_defaults(self, given: Mapping[str, Any], subject: EngineFeatures) -> dict[str, Any]:
        defaults = {name: setting.default for name, setting in self.all_settings.items()}
        defaults["timeout"] = max(defaults["timeout"], subject.step_seconds)
        return {name: given.get(name, default) for name, default in defaults.items()}


def messages(prompt: Prompt) -> list[dict[str, Any]]:
    return [{"role": "user", "content": prompt}]


def fresh_code() -> str:
    """Return a random six-digit number, which neither the model nor the prefix cache can already know."""
    return str(random.SystemRandom().randrange(100_000, 1_000_000))


def stream_label(stream: bool) -> str:
    return "streamed" if stream else "not streamed"
