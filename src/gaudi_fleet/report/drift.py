"""Files on hosts that are not as we would write them, as diffs."""

from __future__ import annotations

import difflib
import re
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from gaudi_fleet.agent.model.file import File, Texts

# Whoever edits a unit by hand is often trying out a token.
SECRET = re.compile(r"(?i)(?:token|key|secret|passw\w*|credentials?|auth\w*)\W|bearer |://[^/\s:]+:(?=\S+@)")


@dataclass(frozen=True)
class Drift:
    """The fields are the keys of each entry of `drift` in `plan --json`."""

    hosts: tuple[str, ...]
    path: str
    diff: str  # from what is there to what should be
    restored: bool  # by a deploy


def public(files: Iterable[File]) -> tuple[str, ...]:
    return tuple(file.path for file in files if file.mode & stat.S_IROTH)


def drift(
    wanted: Mapping[str, Sequence[File]], texts: Mapping[str, Texts], launches: Mapping[str, str]
) -> tuple[Drift, ...]:
    """`wanted` has the files that exist on each host and that a deploy would write anew. Equal diffs are joined."""
    hosts: dict[tuple[str, str, bool], list[str]] = {}
    for host, found in texts.items():
        for change in _changes(wanted.get(host, ()), found, launches):
            hosts.setdefault(change, []).append(host)
    return tuple(Drift(tuple(names), *change) for change, names in hosts.items())


def lines(found: Drift) -> Iterator[str]:
    fate = "as a deploy will write it" if found.restored else "as it should be; a deploy leaves this edit, so undo it"
    yield f"--- {found.path} on {', '.join(found.hosts)}"
    yield f"+++ {fate}"
    yield from found.diff.splitlines()


def _changes(wanted: Sequence[File], found: Texts, launches: Mapping[str, str]) -> Iterator[tuple[str, str, bool]]:
    for file in wanted:
        yield file.path, _diff(found.asked.get(file.path), file.content), True
    for path, text in found.drop_ins.items():
        if text != "":
            yield path, _diff(text, ""), False
    for path, text in found.launches.items():
        if path in launches and text != launches[path]:
            yield path, _diff(text, launches[path]), False


def _diff(there: str | None, wanted: str) -> str:
    if there is None:
        return "(a secret file, which is not shown)"
    hunks = list(difflib.unified_diff(there.splitlines(), wanted.splitlines(), n=1, lineterm=""))[2:]
    return "\n".join(_harmless(line) if line.startswith("-") else line for line in hunks) or "(its line endings)"


def _harmless(line: str) -> str:
    """A line that is not ours may hold a secret, or a terminal's control characters."""
    if secret := SECRET.search(line):
        line = f"{line[: secret.end()]}***"
    return "".join(each if each.isprintable() or each == "\t" else "?" for each in line)
