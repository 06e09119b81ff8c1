"""Shows how the files on hosts differ from what a deploy would write, as diffs that `gaudi-fleet plan` prints.

They come after the plan itself.
"""

from __future__ import annotations

import difflib
import re
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from gaudi_fleet.agent.model.file import File, HostFileTexts
from gaudi_fleet.agent.text import count

AFFINITY_MAP_SUFFIX = ".homes"
MAX_DIFF_LINES = 12  # For each file, without `-v`.
# Matches the text just before a likely secret. Someone who edits a unit by hand is often trying out a token.
SECRET = re.compile(r"(?i)(?:token|key|secret|passw\w*|credentials?|auth\w*)\W|bearer |://[^/\s:]+:(?=\S+@)")


@dataclass(frozen=True)
class FileDrift:
    """A file that differs in the same way on some hosts. The fields are the keys of `drift` in `plan --json`."""

    hosts: tuple[str, ...]
    path: str
    diff: str  # From the file on the host to the file as it should be.
    restored: bool  # Whether a deploy writes the file again. If not, the operator must undo the edit.


def world_readable(files: Iterable[File]) -> tuple[str, ...]:
    """Return the paths of the files that any user of a host may read. Only those are fetched and shown."""
    return tuple(file.path for file in files if file.mode & stat.S_IROTH)


def compare(
    wanted: Mapping[str, Sequence[File]], texts: Mapping[str, HostFileTexts], launches: Mapping[str, str]
) -> tuple[FileDrift, ...]:
    """Compare the hosts' files with ours, and group the hosts that have the same diff.

    `wanted` has, by host, the existing files that a deploy would replace. `texts` is what the hosts have.
    `launches` has the launch scripts of the fleet file's releases, by path.
    """
    hosts: dict[tuple[str, str, bool], list[str]] = {}
    for host, found in texts.items():
        for change in _changes(wanted.get(host, ()), found, launches):
            hosts.setdefault(change, []).append(host)
    return tuple(FileDrift(tuple(names), *change) for change, names in hosts.items())


def lines(drifts: Sequence[FileDrift], verbose: bool = False) -> Iterator[str]:
    """Format the diffs. Unless `verbose`, a long one is cut short, and a map of 1024 hash buckets gets one line."""
    maps = [] if verbose else [each for each in drifts if each.path.endswith(AFFINITY_MAP_SUFFIX)]
    for each in drifts:
        if each not in maps:
            yield ""
            yield from _diff_lines(each, verbose)
    if maps:
        yield ""
    for each in maps:
        yield f"{_file_and_hosts(each)}: a deploy will rewrite this affinity map; -v shows how"


def _diff_lines(found: FileDrift, verbose: bool) -> Iterator[str]:
    target = "as a deploy will write it" if found.restored else "as it should be; a deploy leaves this edit, so undo it"
    yield f"--- {_file_and_hosts(found)}"
    yield f"+++ {target}"
    diff = found.diff.splitlines()
    if verbose or len(diff) <= MAX_DIFF_LINES + 1:
        yield from diff
    else:
        yield from diff[:MAX_DIFF_LINES]
        yield f"({count(len(diff) - MAX_DIFF_LINES, 'more line')}, which -v shows)"


def _file_and_hosts(found: FileDrift) -> str:
    return f"{found.path} on {', '.join(found.hosts)}"


def _changes(
    wanted: Sequence[File], found: HostFileTexts, launches: Mapping[str, str]
) -> Iterator[tuple[str, str, bool]]:
    """Yield the path and diff of each file that differs on one host, and whether a deploy restores it."""
    for file in wanted:
        yield file.path, _diff(found.asked.get(file.path), file.content), True
    for path, text in found.drop_ins.items():
        if text != "":
            yield path, _diff(text, ""), False
    for path, text in found.launches.items():
        if path in launches and text != launches[path]:
            yield path, _diff(text, launches[path]), False


def _diff(actual: str | None, wanted: str) -> str:
    if actual is None:
        return "(a secret file, which is not shown)"
    hunks = list(difflib.unified_diff(actual.splitlines(), wanted.splitlines(), n=1, lineterm=""))[2:]
    return "\n".join(_sanitized(line) if line.startswith("-") else line for line in hunks) or "(its line endings)"


def _sanitized(line: str) -> str:
    """Hide secrets and terminal control characters in a line that we did not write."""
    if secret := SECRET.search(line):
        line = f"{line[: secret.end()]}***"
    return "".join(each if each.isprintable() or each == "\t" else "?" for each in line)
