"""Defines the exceptions that a probe (a test request with a known answer) raises when a vLLM engine fails it.

The exception's class decides whether the probe is retried, and whether the failure only warns.
"""

from __future__ import annotations

EXCERPT_LENGTH = 200


class ProbeFailure(Exception):
    """A failed check, with what was asked, what was wanted, what came back and the likely cause.

    Raised directly, it is proof of a fault that no model could cause, and so it is never retried.
    """

    def __init__(self, request: str, wanted: str, got: str, suspect: str = "") -> None:
        super().__init__(f"{request}: wanted {wanted}, got {got}")
        self.request, self.wanted, self.got, self.suspect = request, wanted, got, suspect

    def with_suspect(self, suspect: str) -> ProbeFailure:
        """Replace the likely cause, once a control request has narrowed it down, and return this failure."""
        self.suspect = suspect
        return self


class WrongAnswer(ProbeFailure):
    """The answer was wrong. A healthy model also gives one now and then, so the question may be retried."""


class Inconclusive(ProbeFailure):
    """There was no answer to judge, as when a model spends all its tokens on thinking."""


class MinorFailure(ProbeFailure):
    """The engine passed the probe's main checks and failed a lesser one. This only warns, whatever the probe's mode."""


class InvalidReply(ProbeFailure):
    """The server gave no valid reply: the connection, the status or the format was wrong."""


class ReplyTimeout(InvalidReply):
    """The reply was not complete by the deadline."""


class UnterminatedStream(InvalidReply):
    """A stream ended without its closing [DONE]."""


class ErrorEvent(InvalidReply):
    """The server sent an error inside a reply whose status was 200."""

    status = 200


class HttpError(InvalidReply):
    """The server answered with a status other than 200."""

    status = 0


def failure_of(error: Exception) -> ProbeFailure:
    """Turn any exception from a probe into a `ProbeFailure`.

    Probes index into replies without checking them first, so any other exception means a malformed reply.
    """
    if isinstance(error, ProbeFailure):
        return error
    got = f"a reply of another shape ({type(error).__name__}: {excerpt(error)})"
    return InvalidReply("", "a reply in OpenAI's format", got, "the URL, or a server that is not vLLM")


def excerpt(text: object) -> str:
    """Quote a text on one printable line. Of a long text, only the start and the end are kept."""
    whole = str(text).strip()
    if len(whole) > EXCERPT_LENGTH:
        whole = f"{whole[: EXCERPT_LENGTH // 2]} ... {whole[-EXCERPT_LENGTH // 2 :]}"
    return repr(whole) if whole else "nothing"
