"""Makes remote procedure calls to one host, over an SSH channel to the agent (gaudi-fleet's program on the host).

Both ends always have the same version, since a host that lacks it is sent the agent and runs it from memory. Arguments
travel down the channel, so none appears on a command line or passes through pyinfra's logging.
"""

from __future__ import annotations

import contextlib
import json
import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar, cast

import gevent
import paramiko
from gevent.lock import Semaphore
from pyinfra.api.arguments import auth_argument_meta, pop_global_arguments
from pyinfra.api.command import StringCommand
from pyinfra.api.exceptions import ConnectError
from pyinfra.api.host import Host
from pyinfra.connectors.util import clear_askpass_cache, make_unix_command_for_host

from gaudi_fleet.agent import paths, store
from gaudi_fleet.agent.model.job import JobState
from gaudi_fleet.agent.rpc import job_runner, server
from gaudi_fleet.agent.rpc.calls import Change, Job, Query
from gaudi_fleet.agent.text import last_lines
from gaudi_fleet.errors import FleetError, Problem
from gaudi_fleet.remote import zipapp

P = ParamSpec("P")
R = TypeVar("R")

CONNECTION_ERRORS = (OSError, EOFError, paramiko.SSHException)


class Lost(FleetError):
    """The host does not answer. Its lock ended with the channel, so only `reconnect` tries it again."""


class StateTooNew(FleetError):
    """The host has state files from a newer gaudi-fleet."""


class Link:
    """Calls the agent on one host, one call at a time. It connects at the first call."""

    def __init__(self, host: Host, timeout: float) -> None:
        self.host, self.timeout = host, timeout
        self.lost: str | None = None  # Why the host can no longer be called, once that is so.
        self._channel: paramiko.Channel | None = None
        self._one_at_a_time = Semaphore()

    def call(self, call: Query[P, R] | Change[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run a declared call on the host, and return its result."""
        return self.within(self.timeout * call.timeout_factor).call(call, *args, **kwargs)

    def within(self, seconds: float) -> TimedLink:
        """Return this link with another timeout for the reply: `link.within(600).call(...)`."""
        return TimedLink(self, seconds)

    def job(
        self, name: str, watch: Callable[[JobState], None], job: Job[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """Start a background job, or join the running one of this name, and return its result.

        `watch` is called with the job's progress.
        """
        self.call(job_runner.start, name, zipapp.build().name, job.request(*args, **kwargs))
        state = self.follow(name, watch)
        if state.error:
            raise FleetError(self._problem(state.error, state.traceback))
        return job.result(json.loads(state.value))

    def follow(self, name: str, watch: Callable[[JobState], None]) -> JobState:
        """Poll a job until it is done, and return its final state. `watch` gets each state before that."""
        pause = 0.1
        lost = JobState(name, done=True, error=f"the result of the job {name} is lost; run this again")
        while not (job := self.call(job_runner.read).get(name, lost)).done:
            watch(job)
            time.sleep(pause := min(pause * 1.2, 0.3))
        return job

    def reconnect(self) -> None:
        """Connect again to a host that has rebooted. The new channel has no lock until the caller takes it."""
        with self._one_at_a_time:
            try:
                self.disconnect()
                with gevent.Timeout(self.timeout, TimeoutError):
                    self._open()
            except (ConnectError, *CONNECTION_ERRORS) as error:
                self.host.connected = False
                raise Lost(Problem(self.host.name, f"cannot be reached ({error})")) from error
            self.lost = None

    def disconnect(self) -> None:
        """Drop the SSH connection, which may be dead, so that the next channel to this host makes a new one."""
        with contextlib.suppress(*CONNECTION_ERRORS):
            self.host.connector.disconnect()
            if client := getattr(self.host.connector, "client", None):  # pyinfra leaves its socket and thread.
                client.close()
        self.host.connected = False
        clear_askpass_cache(self.host)  # The helper program for a sudo password was in /tmp, which a reboot empties.

    def close(self) -> None:
        """Hang up and wait for the agent to end, so that the lock is free when this returns."""
        if self._channel is not None and self.lost is None:
            with contextlib.suppress(*CONNECTION_ERRORS), gevent.Timeout(self.timeout, TimeoutError):
                self._channel.shutdown_write()
                self._channel.recv_exit_status()
        self.lost = self.lost or "the run is over"

    def start_as_root(self, command: str) -> paramiko.Channel:
        """Start a shell command as root on a new channel. A call must have opened the connection already."""
        transport = self._transport()
        become = self._become(transport.get_username())
        line = make_unix_command_for_host(self.host.state, self.host, StringCommand(command), **become)
        channel = transport.open_session(timeout=self.timeout)
        channel.exec_command(line.get_raw_value())
        return channel

    def send(self, request: str, timeout: float) -> object:
        """Send one request and return the reply's value, still encoded. Callers use `call`, which is typed."""
        with self._one_at_a_time:
            reply = self._exchange(request, timeout)
        if "error" in reply:
            kind = StateTooNew if reply["kind"] == store.TooNew.__name__ else FleetError
            raise kind(self._problem(reply["error"], reply["traceback"]))
        return reply["value"]

    def _problem(self, error: str, traceback: str) -> Problem:
        report = f"this is a bug in gaudi-fleet; report it with this traceback:\n{traceback.rstrip()}"
        return Problem(self.host.name, error, report if traceback else "")

    def _exchange(self, request: str, timeout: float) -> dict[str, Any]:
        """Send a request and read its reply. After any failure the link stays lost, since its lock may be gone."""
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
            except CONNECTION_ERRORS as error:
                self.lost = f"lost contact: {str(error) or 'the connection or the lock has ended'}"
            if self._channel is not None:
                with contextlib.suppress(*CONNECTION_ERRORS):
                    self._channel.close()
        raise Lost(Problem(self.host.name, self.lost))

    def _open(self) -> paramiko.Channel:
        """Connect to the host and start the agent."""
        if self.host in self.host.state.failed_hosts and not self.host.connected:
            raise ConnectError("pyinfra could not connect")  # Trying again would double the wait.
        self.host.connect(show_errors=False, raise_exceptions=True)
        try:
            return self._start_agent()
        except EOFError as error:
            if "password" not in str(error):
                raise
        try:
            # This makes pyinfra ask for the sudo password, and remember it.
            self.host.run_shell_command("true", **self._become(self._transport().get_username()))
        except EOFError:
            what = "sudo wants a password and there is no terminal to ask on; set `_sudo_password` in the inventory"
            raise ConnectError(what) from None
        return self._start_agent()

    def _transport(self) -> paramiko.Transport:
        client = getattr(self.host.connector, "client", None)
        if not isinstance(client, paramiko.SSHClient) or (transport := client.get_transport()) is None:
            raise ConnectError("gaudi-fleet needs pyinfra's SSH connector")
        return transport

    def _start_agent(self) -> paramiko.Channel:
        """Start the agent on a new channel, send its archive if the host asks for it, and wait for its greeting."""
        agent, program = zipapp.build(), f"exec({zipapp.BOOTSTRAP!r})"  # Some login shells refuse a quoted newline.
        command = ["exec", "/usr/bin/python3", "-I", "-S", "-c", program, str(paths.AGENTS / agent.name)]
        with gevent.Timeout(self.timeout, TimeoutError):
            channel = self._channel = self.start_as_root(shlex.join(command))
            self._replies = channel.makefile("rb")
            # Any other line comes from a login script.
            while (line := self._read_line(channel).strip()) != server.GREETING.encode():
                if line == zipapp.SEND_ARCHIVE.encode():
                    channel.sendall(b"%d\n%s" % (len(agent.content), agent.content))
        return channel

    def _read_line(self, channel: paramiko.Channel) -> bytes:
        line: bytes = self._replies.readline()
        if not line.endswith(b"\n"):
            raise EOFError(last_lines(channel.makefile_stderr("rb").read().decode(errors="replace")))
        return line

    def _become(self, user: str | None) -> dict[str, Any]:
        """Return pyinfra's arguments for becoming root: those of the inventory, or else sudo."""
        arguments, _ = pop_global_arguments(self.host.state, self.host, {})
        become = {key: value for key, value in arguments.items() if key in auth_argument_meta}
        if user != "root" and not any(become.get(key) for key in ("_sudo", "_su_user", "_doas", "_dzdo")):
            become["_sudo"] = True
        return become


@dataclass(frozen=True)
class TimedLink:
    """A link whose calls all have the given timeout, in place of the one that each call declares."""

    link: Link
    timeout: float

    def call(self, call: Query[P, R] | Change[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return call.result(self.link.send(call.request(*args, **kwargs), self.timeout))
