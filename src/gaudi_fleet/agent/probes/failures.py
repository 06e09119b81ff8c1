"""The ways in which a probe ends without passing. Each carries its evidence."""

from __future__ import annotations

EXCERPT = 200


class Failure(Exception):
    """Proof of a fault: one is enough."""

    def __init__(self, request: str, wanted: str, got: str, suspect: str = "") -> None:
        super().__init__(f"{request}: wanted {wanted}, got {got}")
        self.request, self.wanted, self.got, self.suspect = request, wanted, got, suspect


class Miss(Failure):
    """A wrong answer, which a sound model also gives now and then."""


class Unsure(Failure):
    """No answer to judge."""


class Broken(Failure):
    """No valid reply at all."""


class Late(Broken):
    """No complete reply by the deadline."""


class Refused(Broken):
    """An HTTP error."""

    status = 0


def excerpt(text: object) -> str:
    """One printable line, with the start and the end of a long text."""
    whole = str(text).strip()
    if len(whole) > EXCERPT:
        whole = f"{whole[: EXCERPT // 2]} ... {whole[-EXCERPT // 2 :]}"
    return repr(whole) if whole else "nothing"
