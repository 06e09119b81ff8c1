"""The ways in which a probe ends without passing. Each carries its evidence."""

from __future__ import annotations

EXCERPT = 200


class Failure(Exception):
    """Proof of a fault: one is enough."""

    def __init__(self, request: str, wanted: str, got: str, suspect: str = "") -> None:
        super().__init__(f"{request}: wanted {wanted}, got {got}")
        self.request, self.wanted, self.got, self.suspect = request, wanted, got, suspect

    def blaming(self, suspect: str) -> Failure:
        """The same failure with another suspect, for when a control has narrowed the cause down."""
        self.suspect = suspect
        return self


class Miss(Failure):
    """A wrong answer, which a sound model also gives now and then."""


class Unsure(Failure):
    """No answer to judge."""


class Caveat(Failure):
    """A shortcoming of an engine that passed the rest of the probe. It only warns, whatever the probe's mode."""


class Broken(Failure):
    """No valid reply at all."""


class Late(Broken):
    """No complete reply by the deadline."""


class Unterminated(Broken):
    """A stream that ended without [DONE]."""


class ErrorEvent(Broken):
    """An error inside a reply whose status was 200."""

    status = 200


class Refused(Broken):
    """An HTTP error."""

    status = 0


def failure_of(error: Exception) -> Failure:
    """Probes index into replies without checking them first, so any other exception means a malformed reply."""
    if isinstance(error, Failure):
        return error
    got = f"a reply of another shape ({type(error).__name__}: {excerpt(error)})"
    return Broken("", "a reply in OpenAI's format", got, "the URL, or a server that is not vLLM")


def excerpt(text: object) -> str:
    """One printable line, with the start and the end of a long text."""
    whole = str(text).strip()
    if len(whole) > EXCERPT:
        whole = f"{whole[: EXCERPT // 2]} ... {whole[-EXCERPT // 2 :]}"
    return repr(whole) if whole else "nothing"
