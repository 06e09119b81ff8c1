"""Decides how many of the tool calls in one Llama 4 reply are kept, as the variable LLAMA4_TOOL_CALL_POLICY directs.

A later call may be unsound, because the model wrote it without the results of the earlier ones.
"""

import os
import re
from collections.abc import Callable, Sequence

SETTING = "LLAMA4_TOOL_CALL_POLICY"
READING_VERBS = {
    "cat",
    "fetch",
    "find",
    "get",
    "glob",
    "grep",
    "list",
    "lookup",
    "ls",
    "read",
    "search",
    "show",
    "view",
}

# A policy is given the names of the calls so far, and says whether the last of them is kept.
Policy = Callable[[Sequence[str]], bool]


def all_read(names: Sequence[str]) -> bool:
    """Whether each name has a word such as `get` or `search`, in snake_case, camelCase or any other style."""
    return all(READING_VERBS & {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)} for name in names)


POLICIES: dict[str, Policy] = {
    "all": lambda names: True,
    "independent": lambda names: len(set(names)) == 1 or all_read(names),
    "reads": lambda names: len(names) == 1 or all_read(names),
    "first": lambda names: len(names) == 1,
}


def policy_from_environment() -> Policy:
    name = os.environ.get(SETTING, "").strip() or "all"
    if name not in POLICIES:
        raise ValueError(f"{SETTING} is {name!r}. Use one of {', '.join(POLICIES)}.")
    return POLICIES[name]
