"""The shapes that a group and a host may have in an inventory file.

pyinfra takes every list and tuple in the file for a group. It skips some wrong ones without a word, takes the letters
of a name for hosts in others, and stops with a traceback on the rest.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Mapping
from pathlib import Path

from gaudi_fleet.errors import InputError, Problem

OUR_GROUPS = ("gaudi", "balancers")
GROUP = 'a group is a list, or (list, data): write {name} = ["host-a", "host-b"]'
HOST = 'a host is "name", or ("name", {"key": value})'


def is_one_host(name: str, value: object) -> bool:
    """Whether this variable holds ("name", data) for groups to list. pyinfra would make a host of each letter."""
    return name not in OUR_GROUPS and isinstance(value, tuple) and _host_fault(value) is None


def check_group(inventory: Path, name: str, value: object) -> None:
    """Raise InputError if this variable of the inventory file is meant as a group, or taken for one, and is wrong."""
    if name.startswith("_") or not (fault := _fault(name, value)):
        return
    what, next_step = fault
    if name not in OUR_GROUPS:
        next_step += "; if it is not a group, start its name with _"
    raise InputError(Problem(_where(inventory, name), f"{name} {what}", next_step))


def _fault(name: str, value: object) -> tuple[str, str] | None:
    ours, group = name in OUR_GROUPS, GROUP.format(name=name)
    hosts = value
    if isinstance(value, tuple):
        hosts = value[0] if value else None
        if isinstance(hosts, str) or not isinstance(hosts, Collection):
            return "is in round brackets, and does not begin with a list of hosts", group
    elif not isinstance(value, list):
        return (f"is a {type(value).__name__}, not a list", group) if ours and value else None
    assert isinstance(hosts, Collection)
    if strangers := [host for host in hosts if not isinstance(host, (str, tuple))]:
        if not ours:
            return None  # pyinfra leaves it out, and says so
        if isinstance(hosts, tuple) and isinstance(strangers[0], Mapping):
            return "has its hosts in round brackets", group
        return f"holds a {type(strangers[0]).__name__} where a host should be", HOST
    if isinstance(value, tuple) and not (len(value) == 2 and isinstance(value[1], Mapping)):
        return "is in round brackets, and is not a list of hosts with one dictionary of data", group
    return next(filter(None, map(_host_fault, hosts)), None)


def _host_fault(host: str | tuple[object, ...]) -> tuple[str, str] | None:
    """No message quotes a host's data, which may hold a password."""
    name = host if isinstance(host, str) else next(iter(host), None)
    if not isinstance(name, str) or not name:
        return "holds a host with no name", HOST
    if isinstance(host, tuple) and not (len(host) >= 2 and isinstance(host[1], Mapping)):
        return f"has {name} in round brackets, with no dictionary of data after it", HOST
    return None


def _where(inventory: Path, name: str) -> str:
    """The file, with the line that last assigns to the name, if one does."""
    lines = [
        node.lineno
        for node in ast.walk(ast.parse(inventory.read_bytes()))
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id == name
    ]
    return f"{inventory}:{max(lines)}" if lines else str(inventory)
