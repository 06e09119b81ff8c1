"""Checks the groups and hosts of an inventory file before pyinfra reads them.

pyinfra takes every list and tuple in the file for a group. It silently skips some malformed ones, turns the letters of
a name into hosts in others, and stops with a traceback on the rest. Every shape that it reads correctly is accepted.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Mapping
from pathlib import Path

from gaudi_fleet.errors import InputError, Problem

OUR_GROUPS = ("gaudi", "balancers")
GROUP_FORMAT = 'a group is a list, or (list, data): write {name} = ["host-a", "host-b"]'
HOST_FORMAT = 'a host is "name", or ("name", {"key": value})'


def is_ignored(inventory: Path, name: str, value: object) -> bool:
    """Whether to hide this variable from pyinfra, which would make a host of each letter of its first item.

    Such a tuple is a ("name", data) for groups to list, or an unrelated constant. One like ("host-a", "host-b") is not
    ignored, because it is probably a group in the wrong brackets, unless the file lists its hosts itself in `all`.
    """
    if name in (*OUR_GROUPS, "all") or not (isinstance(value, tuple) and len(value) >= 2 and isinstance(value[0], str)):
        return False
    return not value[0] or _is_data(value[1]) or _last_assignment(inventory, "all") is not None


def check_group(inventory: Path, name: str, value: object) -> None:
    """Raise InputError if this variable of the inventory file is a malformed group, or would be taken for one."""
    if name.startswith("_") or not (fault := _group_fault(inventory, name, value)):
        return
    what, next_step = fault
    if name not in OUR_GROUPS:
        next_step += "; if it is not a group, start its name with _"
    line = _last_assignment(inventory, name)
    raise InputError(Problem(f"{inventory}:{line}" if line else str(inventory), f"{name} {what}", next_step))


def _group_fault(inventory: Path, name: str, value: object) -> tuple[str, str] | None:
    """Return what is wrong with a group and how to correct it, or None."""
    ours, group_format = name in OUR_GROUPS, GROUP_FORMAT.format(name=name)
    hosts = value
    if isinstance(value, tuple):
        hosts = value[0] if value else None
        if isinstance(hosts, str) or not isinstance(hosts, Collection):
            return "is in round brackets, and does not begin with a list of hosts", group_format
    elif not isinstance(value, list):
        return (f"is a {type(value).__name__}, not a list", group_format) if ours and value else None
    assert isinstance(hosts, Collection)
    if not_hosts := [host for host in hosts if not isinstance(host, (str, tuple))]:
        if not ours:
            return None  # pyinfra skips the group with a warning.
        if isinstance(hosts, tuple) and isinstance(not_hosts[0], Mapping):
            return "has its hosts in round brackets", group_format
        return f"holds a {type(not_hosts[0]).__name__} where a host should be", HOST_FORMAT
    if isinstance(value, tuple) and not (len(value) == 2 and _is_group_data(inventory, name, hosts, value[1])):
        return "is in round brackets, and is not a list of hosts with one dictionary of data", group_format
    return next(filter(None, map(_host_fault, hosts)), None)


def _host_fault(host: str | tuple[object, ...]) -> tuple[str, str] | None:
    """Return what is wrong with a host, or None. The message never quotes its data, which may hold a password."""
    name = host if isinstance(host, str) else next(iter(host), None)
    if not isinstance(name, str) or not name:
        return "holds a host with no name", HOST_FORMAT
    if isinstance(host, tuple) and not (len(host) >= 2 and _is_data(host[1])):
        return f"has {name} in round brackets, with no dictionary of data after it", HOST_FORMAT
    return None


def _is_group_data(inventory: Path, name: str, hosts: Collection[object], data: object) -> bool:
    """Whether pyinfra accepts `data` as a group's data.

    It needs a real dictionary only for `all`, and where it merges a group_data file into the data.
    """
    if name == "all" or any((folder / f"group_data/{name}.py").exists() for folder in (Path(), inventory.parent)):
        return isinstance(data, Mapping)
    return not hosts or _is_data(data)


def _is_data(value: object) -> bool:
    """Whether `dict.update` accepts the value, which is how pyinfra reads data: a mapping, or key-value pairs."""
    if not isinstance(value, Collection):
        return False
    try:
        dict(value)
    except (TypeError, ValueError):
        return False
    return True


def _last_assignment(inventory: Path, name: str) -> int | None:
    """Return the number of the last line in the inventory file that assigns to this name."""
    lines = (
        node.lineno
        for node in ast.walk(ast.parse(inventory.read_bytes()))
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id == name
    )
    return max(lines, default=None)
