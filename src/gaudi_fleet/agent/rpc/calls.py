"""Defines the decorators that let the controller call a function on a host over SSH, and the JSON form of a call.

A function becomes a remote call through one of the decorators here, and the host runs no other function:

    @query            changes nothing, and needs no lock
    @change           is refused unless this controller holds the host's lock
    @job              needs the lock too, and runs as a transient systemd unit, which outlives the controller
    @unlocked_change  is a deliberate exception, which changes the host without the lock

Every parameter and the result need a type that `codec` can decode.
"""

from __future__ import annotations

import importlib
import inspect
import json
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, cast, overload

from .. import codec
from ..errors import HostError

P = ParamSpec("P")
R = TypeVar("R")

# The package is gaudi_fleet.agent on the controller and gaudi_agent on a host, so a call's name leaves it out.
_AGENT_PACKAGE = __name__.removesuffix(".rpc.calls")


class Call(Generic[P, R]):
    """A function of the agent that the controller may call."""

    def __init__(self, function: Callable[P, R], timeout_factor: int = 1) -> None:
        self.function = function
        self.name = f"{function.__module__.removeprefix(f'{_AGENT_PACKAGE}.')}.{function.__name__}"
        self.timeout_factor = timeout_factor  # The controller waits this many times `ssh_timeout` for the reply.

    def request(self, *args: P.args, **kwargs: P.kwargs) -> str:
        """Return the line of JSON that asks for this call. Arguments are sent by name."""
        arguments = inspect.signature(self.function).bind(*args, **kwargs).arguments
        return json.dumps({"call": self.name, "arguments": codec.encode(arguments)})

    def run(self, arguments: dict[str, Any]) -> object:
        """Run the function on a request's arguments, and return its result in a form that JSON can hold."""
        types, function = codec.hints(self.function), cast(Callable[..., R], self.function)
        return codec.encode(function(**{name: codec.decode(types[name], each) for name, each in arguments.items()}))

    def result(self, value: object) -> R:
        """Decode what `run` returned on the host."""
        return cast(R, codec.decode(codec.hints(self.function)["return"], value))


class Query(Call[P, R]):
    """A call that needs no lock. It is the only kind that can also be called as a plain function."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)


class UnlockedChange(Query[P, R]):
    """A call that changes a host and still needs no lock. Its docstring says why that is safe."""


class Change(Call[P, R]):
    """A short call that changes a host. It is refused without the host's lock."""


class Job(Call[P, R]):
    """Long work that changes a host. Starting it needs the lock, and it must set its own deadlines."""


@overload
def query(function: Callable[P, R]) -> Query[P, R]: ...
@overload
def query(*, timeout_factor: int) -> Callable[[Callable[P, R]], Query[P, R]]: ...
def query(function: Callable[P, R] | None = None, *, timeout_factor: int = 1) -> object:
    """Declare a call that changes nothing.

    Give a `timeout_factor` if it waits for several programs in turn, so that one which hangs is reported by its name
    and not as a lost connection.
    """
    return Query(function) if function else lambda function: Query(function, timeout_factor)


@overload
def change(function: Callable[P, R]) -> Change[P, R]: ...
@overload
def change(*, timeout_factor: int) -> Callable[[Callable[P, R]], Change[P, R]]: ...
def change(function: Callable[P, R] | None = None, *, timeout_factor: int = 1) -> object:
    """Declare a short call that changes a host. `timeout_factor` is as for `query`."""
    return Change(function) if function else lambda function: Change(function, timeout_factor)


job = Job
unlocked_change = UnlockedChange


def parse(request: str | bytes) -> tuple[Call[..., Any], dict[str, Any]]:
    """Return the declared call that a request names, and its arguments. Only that call's module is imported."""
    fields = json.loads(request)
    module, _, name = fields["call"].rpartition(".")
    call = getattr(importlib.import_module(f"{_AGENT_PACKAGE}.{module}"), name, None)
    if not isinstance(call, Call):
        raise HostError(f"{fields['call']} is not a declared call of the agent")
    return call, fields["arguments"]
