"""Splits a Llama 4 reply into prose and tool calls as it streams in.

The result is the same however the text is cut into pieces.
"""

from collections.abc import Collection

import regex

from .literals import Call, end_of_brackets, json_calls, object_of, python_calls

SEPARATORS = " \t\r\n;,"


class Unfinished(Exception):
    """More text is needed to tell whether this is a call."""


class Reader:
    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        name = "|".join(map(regex.escape, names)) or "(?!)"
        self._opening = regex.compile(
            r"(?P<marker><\|python_(?:start|end)\|>|</function>)"
            rf"|<function=(?P<tag>{name})>?\s*(?=[{{<])"
            rf"|(?P<list>\[\s*(?:{name})\()"
            rf"|(?P<bare>(?:{name})\()"
            r'|(?P<json>(?:\[\s*)?\{\s*"(?:name|type|function)")'
        )
        self._unread = ""
        self._is_in_brackets = False  # The unread text opens like a call, and has yet to close.
        self._prose = ""  # since the start, or since the last call or marker
        self._gap: str | None = None  # the separators since a call, which are sent only if prose follows them

    def feed(self, text: str, *, is_last: bool = False) -> tuple[str, list[Call]]:
        """Return the prose and the calls that are now certain."""
        self._unread += text
        prose = ""
        calls: list[Call] = []
        if self._is_in_brackets and not is_last and set(text).isdisjoint(")]}"):
            return prose, calls  # A long call would otherwise be scanned again for each of its tokens.
        self._is_in_brackets = False
        while self._unread:
            opening = self._opening.search(self._unread, partial=not is_last)
            if opening is None or opening.start() > 0:
                prose += self._take_prose(opening.start() if opening else len(self._unread))
                continue
            try:
                found, end = self._read(opening, is_last)
            except Unfinished:
                break
            except ValueError:
                prose += self._take_prose(opening.end())
                continue
            calls += found
            self._unread, self._prose = self._unread[end:], ""
            self._gap = "" if found else self._gap
        return prose, calls

    def _take_prose(self, length: int) -> str:
        text, self._unread = self._unread[:length], self._unread[length:]
        self._prose += text
        if self._gap is not None:
            self._gap += text
            if not text.strip(SEPARATORS):
                return ""
            text, self._gap = self._gap, None
        return text

    def _read(self, opening: "regex.Match[str]", is_last: bool) -> tuple[list[Call], int]:
        """Return the calls at the start of the unread text and where they end, or raise ValueError for prose."""
        text, line = self._unread, self._prose.rpartition("\n")[2]
        if opening.partial:
            raise Unfinished
        if self._prose.count("```") % 2 or line.count("`") % 2:
            raise ValueError("quoted as code")
        if opening["marker"]:
            if opening[0] == "</function>" and self._gap is None:
                raise ValueError("closes no call")
            return [], opening.end()
        if opening["tag"] and text[opening.end()] == "<":
            return [Call(opening["tag"], {})], opening.end()

        # Prose may mention a function or show some JSON, so those forms count only on a line of their own.
        needs_its_line = opening["bare"] or opening["json"]
        if needs_its_line and line.strip(SEPARATORS):
            raise ValueError("in the middle of a line")
        end = end_of_brackets(text, 0)
        following = text[end:].lstrip(" \t")[:1] if end else ""
        if not is_last and (end is None or (needs_its_line and not following)):
            self._is_in_brackets = end is None
            raise Unfinished
        if end is None or (needs_its_line and following not in SEPARATORS + "<"):
            raise ValueError("never closed, or followed by prose")

        if opening["tag"]:
            calls = [Call(opening["tag"], object_of(text[opening.end() : end]))]
        else:
            calls = (json_calls if opening["json"] else python_calls)(text[:end])
        if not all(call.name in self._names for call in calls):
            raise ValueError("not one of the request's tools")
        return calls, end
