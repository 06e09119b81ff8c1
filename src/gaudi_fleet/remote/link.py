"""One SSH channel to one host, with the agent at its other end.

The agent travels down the channel and runs from memory, so reading a host leaves no trace, and both ends always have
the same version. Arguments go the same way: none is on a command line, or passes through pyinfra's logging.
"""

from __future__ import annotations

import contextlib
import json
import shlex
import time
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import gevent
import paramiko
from gevent.lock import Semaphore
from pyinfra.api.arguments import auth_argument_meta, pop_global_arguments
from pyinfra.api.command import StringCommand
from pyinfra.api.exceptions import ConnectError
from pyinfra.api.host import Host
from pyinfra.connectors.util import clear_askpass_cache, make_unix_command_for_host

from gaudi_fleet import agent
from gaudi_fleet.agent import codec, paths
from gaudi_fleet.agent.model.job import JobState
from gaudi_fleet.agent.rpc import job_runner, server
from gaudi_fleet.agent.text import last_lines
from gaudi_fleet.errors import FleetError, Problem
from gaudi_fleet.remote import zipapp

P = ParamSpec("P")
R = TypeVar("R")

BOOTSTRAP = (
    "import os, runpy, sys;"
    "file = open(os.memfd_create('agent'), 'wb');"
    "file.write(sys.stdin.buffer.read(int(sys.argv.pop())));"
    "file.flush();"
    "installed = sys.argv.pop();"  # the same version, which starts sooner
    "runpy.run_path(installed if os.path.exists(installed) else f'/proc/self/fd/{file.fileno()}', run_name='__main__')"
)
BROKEN = (OSError, EOFError, paramiko.SSHException)


class Lost(FleetError):
    """The host does not answer. Its lock goes with the channel, so only `reconnect` speaks to it again."""


class StateTooNew(FleetError):
    """The host has state from a newer version."""


class Link:
    def __init__(self, host: Host, timeout: float) -> None:
        self.host, self.timeout = host, timeout
        self.lost: str | None = None
        self._channel: paramiko.Channel | None = None
        self._turn = Semaphore()

    def call(self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        """Runs a function of the agent on the host."""
        return self._call(function, args, self.timeout)

    def slow_call(self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        """The same for one that waits on several programs in turn, so that a hung one is reported as such."""
        return self._call(function, args, 4 * self.timeout)

    def job(
        self, name: str, watch: Callable[[JobState], None], function: Callable[P, R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """The same for long work, which outlives this process. The function has its own deadlines."""
        self.call(job_runner.start, name, zipapp.build().name, _request(function, args))
        job = self.follow(name, watch)
        if job.error:
            raise FleetError(Problem(self.host.name, job.error))
        return _result(function, json.loads(job.value))

    def follow(self, name: str, watch: Callable[[JobState], None]) -> JobState:
        pause = 0.1
        while not (job := self.call(job_runner.read)[name]).done:
            watch(job)
            time.sleep(pause := min(pause * 1.2, 0.3))
        return job

    def reconnect(self) -> None:
        """For a host that we have rebooted. The new channel has no lock until the caller takes it."""
        with self._turn:
            try:
                with contextlib.suppress(*BROKEN):
                    self.host.connector.disconnect()
                self.host.connected = False
                clear_askpass_cache(self.host)  # the helper for a sudo password was in /tmp
                with gevent.Timeout(self.timeout, TimeoutError):
                    self._open()
            except (ConnectError, *BROKEN) as error:
                self.host.connected = False
                raise Lost(Problem(self.host.name, f"cannot be reached ({error})")) from error
            self.lost = None

    def close(self) -> None:
        """Waits for the agent to end, so that the lock is free when this returns."""
        if self._channel is not None and self.lost is None:
            with contextlib.suppress(*BROKEN), gevent.Timeout(self.timeout, TimeoutError):
                self._channel.shutdown_write()
                self._channel.recv_exit_status()
        self.lost = self.lost or "the run is over"

    def _call(self, function: Callable[..., R], args: tuple[object, ...], timeout: float) -> R:
        with self._turn:
            reply = self._exchange(_request(function, args), timeout)
        if "error" in reply:
            raise (StateTooNew if reply["kind"] == "TooNew" else FleetError)(Problem(self.host.name, reply["error"]))
        return _result(function, reply["value"])

    def _exchange(self, request: str, timeout: float) -> dict[str, Any]:
        if self.lost is None:
            limit = self.timeout
            try:
                channel, limit = self._channel or self._open(), timeout
                with gevent.Timeout(timeout, TimeoutError):
                    channel.sendall(f"{request}\n".encode())
                    return cast(dict[str, Any], json.loads(self._read_line(channel)))
            except ConnectError as error:
                self.lost = f"cannot be reached ({error})"
            except TimeoutError:
                self.lost = f"lost contact: no answer within {limit:g} s"
            except BROKEN as error:
                self.lost = f"lost contact: {str(error) or 'the connection or the lock has ended'}"
            if self._channel is not None:
                with contextlib.suppress(*BROKEN):
                    self._channel.close()
        raise Lost(Problem(self.host.name, self.lost))

    def _open(self) -> paramiko.Channel:
        if self.host in self.host.state.failed_hosts and not self.host.connected:
            raise ConnectError("pyinfra could not connect")  # trying again would double the wait
        self.host.connect(show_errors=False, raise_exceptions=True)
        client = getattr(self.host.connector, "client", None)
        if not isinstance(client, paramiko.SSHClient) or (transport := client.get_transport()) is None:
            raise ConnectError("gaudi-fleet needs pyinfra's SSH connector")
        become = self._become(transport.get_username())
        try:
            return self._start_agent(transport, become)
        except EOFError as error:
            if "password" not in str(error):
                raise
        self.host.run_shell_command("true", **become)  # pyinfra asks for the sudo password, and remembers it
        return self._start_agent(transport, become)

    def _start_agent(self, transport: paramiko.Transport, become: dict[str, Any]) -> paramiko.Channel:
        content, installed = zipapp.build().content, str(paths.AGENTS / zipapp.build().name)
        line = StringCommand(
            shlex.join(["exec", "/usr/bin/python3", "-I", "-c", BOOTSTRAP, "session", installed, str(len(content))])
        )
        command = make_unix_command_for_host(self.host.state, self.host, line, **become)
        with gevent.Timeout(self.timeout, TimeoutError):
            channel = self._channel = transport.open_session()
            self._replies = channel.makefile("rb")
            channel.exec_command(command.get_raw_value())
            with contextlib.suppress(OSError):  # it has ended already, and reading will say why
                channel.sendall(content)
            while self._read_line(channel).strip() != server.GREETING.encode():
                pass  # whatever the login scripts print
        return channel

    def _read_line(self, channel: paramiko.Channel) -> bytes:
        line: bytes = self._replies.readline()
        if not line.endswith(b"\n"):
            raise EOFError(last_lines(channel.makefile_stderr("rb").read().decode(errors="replace")))
        return line

    def _become(self, user: str | None) -> dict[str, Any]:
        """The inventory's way to root, or else sudo."""
        arguments, _ = pop_global_arguments(self.host.state, self.host, {})
        become = {key: value for key, value in arguments.items() if key in auth_argument_meta}
        if user != "root" and not any(become.get(key) for key in ("_sudo", "_su_user", "_doas", "_dzdo")):
            become["_sudo"] = True
        return become


def _request(function: Callable[..., object], args: tuple[object, ...]) -> str:
    module = function.__module__.removeprefix(f"{agent.__name__}.")
    return json.dumps({"function": f"{module}.{function.__name__}", "args": codec.encode(args)})


def _result(function: Callable[..., R], value: object) -> R:
    return cast(R, codec.decode(codec.hints(function)["return"], value))
