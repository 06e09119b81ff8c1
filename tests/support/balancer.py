"""Runs real HAProxy on loopback for tests, with the configuration that a deploy would give it.

The caller supplies the engines. Each gets a fake gate (health-check sidecar), which the test opens and closes.
"""

import contextlib
import csv
import http.client
import json
import os
import re
import shutil
import signal
import socket
import socketserver
import subprocess
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import yaml

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.host.haproxy import states_to_load
from gaudi_fleet.agent.model.ledger import Placed
from gaudi_fleet.render import haproxy
from gaudi_fleet.run.secrets import Secrets
from gaudi_fleet.spec import load_fleet
from support.spec_project import REF
from support.standin import free_port, until

# To try other versions, give their programs in HAPROXY, separated by colons.
PROGRAMS = list(filter(None, os.environ.get("HAPROXY", shutil.which("haproxy") or "").split(":")))


@contextlib.contextmanager
def in_background(server):
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


class Gate(socketserver.ThreadingTCPServer):
    """A stand-in for a replica's gate, which a test opens and closes."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError):
                words, service = self.request.recv(4096).decode().split(), self.server.service
                is_open = self.server.open and words[1:2] in ([service], [f"/ready/{service}"])
                if words[:1] == ["agent"]:
                    self.request.sendall(b"ready\n" if is_open else b"maint\n")
                else:
                    self.request.sendall(b"HTTP/1.0 %d \r\n\r\nserving" % (200 if is_open else 503))

    def __init__(self, replica):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.open, self.service = True, replica.rpartition("-")[0]


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        assert self.headers["content-type"] == "application/json"
        return json.loads(self.body)


class Balancer:
    """One balancer. `engines` has the port of each replica, whose name is SERVICE-NUMBER."""

    def __init__(self, program, engines, stack):
        self.program, self.engines, self._stack = program, engines, stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # A socket's path must be short.
        self.marks = {}  # of canaries, by name
        self.gates = {name: stack.enter_context(in_background(Gate(name))) for name in engines}
        self.heirs = {}  # The service that has inherited a replica, by the replica's name.
        self._log = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        self._log.bind(("127.0.0.1", 0))
        self._log.setblocking(False)
        self._lines, self._exporter_port, self.processes = [], free_port(), {}

    def deploy(self, entries):
        """Start or reload HAProxy for a fleet file with these entries, and wait until it has asked every gate."""
        timers = {"check_interval": "50ms", **entries.get("timers", {})}
        file = {"name": "test", "images": {"v0.30.0": REF}, **entries, "timers": timers}
        (self.folder / "fleet.yaml").write_text(yaml.safe_dump(file, sort_keys=False))
        self.fleet = load_fleet(self.folder / "fleet.yaml")
        configuration = self._render()
        for file in configuration.files:
            (self.folder / Path(file.path).name).write_text(self._relocated(file.content))
        if self.processes:
            self.reload()
        for name in ("reader.cfg", "haproxy.cfg"):
            if (self.folder / name).exists() and name not in self.processes:
                self._start(name)
        until(lambda: configuration.description in self._ask("show info"))
        self.await_gates()
        return self

    def reload(self):
        worker = self.worker
        states = states_to_load(self._ask("show servers state"), (self.folder / "haproxy.cfg").read_text())
        (self.folder / "server-state").write_text(states)
        until(lambda: self._ask("show proc", "haproxy.cfg.master"))  # A master that is still starting ignores orders.
        self._ask("reload", "haproxy.cfg.master")
        until(lambda: self.worker not in (worker, None))

    @property
    def worker(self):
        found = re.search(r"^Pid: (\d+)", self._ask("show info"), re.MULTILINE)
        return found and int(found[1])

    def stop_reader(self):
        self.processes["reader.cfg"].terminate()
        self.processes.pop("reader.cfg").wait()

    def memory(self):
        """Return the worker's resident memory in bytes."""
        return int(Path(f"/proc/{self.worker}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    @contextlib.contextmanager
    def without(self, *replicas):
        """Close these replicas' gates for a while."""
        try:
            self._set_gates(replicas, False)
            yield
        finally:
            self._set_gates(replicas, True)

    def await_gates(self):
        wanted = {name for name, gate in self.gates.items() if gate.open}
        until(lambda: {row["svname"].split(":")[0] for row in self._servers() if row["status"][:2] == "UP"} == wanted)

    def open_requests(self):
        return sum(int(row["scur"]) for row in self._statistics() if row["svname"] == "FRONTEND")

    def sessions(self, backend):
        return next(int(row["scur"]) for row in self._statistics() if row["pxname"] == backend)

    def server_sessions(self, server):
        return sum(int(row["scur"]) for row in self._statistics() if row["svname"] == server)

    def log(self):
        """Return the lines of the access log so far."""
        with contextlib.suppress(BlockingIOError):
            while True:
                self._lines.append(self._log.recv(65536).decode())
        return [json.loads(line) for line in self._lines if line.startswith("{")]

    def port(self, service=None):
        return self.fleet.services[service].port if service else self.fleet.endpoint.port

    def connect(self, service=None):
        return http.client.HTTPConnection("127.0.0.1", self.port(service), timeout=30)

    def begin(self, path, body=None, *, key=None, service=None, method=None, headers=None):
        """Send a request to the endpoint, or to a service's own port, and return the connection."""
        sent = {"Content-Type": "application/json"} if body is not None else {}
        sent |= {"Authorization": f"Bearer {key}"} if key else {}
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        connection = self.connect(service)
        connection.request(method or ("GET" if body is None else "POST"), path, data, sent | (headers or {}))
        return connection

    def send(self, *arguments, **options):
        return finish(self.begin(*arguments, **options))

    def _set_gates(self, replicas, is_open):
        for name in replicas:
            self.gates[name].open = is_open
        self.await_gates()

    def _render(self):
        """Render with the ports that are in use here. A replica's slot is its name."""
        ports = {
            "engine_port": self.engines.get,
            "gate_port": lambda name: self.gates[name].server_address[1],
            "EXPORTER_PORT": self._exporter_port,
            "ACCESS_LOG_PORT": self._log.getsockname()[1],
        }
        runs = {name: SimpleNamespace(canary=self.marks.get(name), since=1) for name in self.engines}
        services = {name: self.heirs.get(name, name.rpartition("-")[0]) for name in self.engines}
        replicas = [SimpleNamespace(name=n, service=services[n], slot=n, current=runs[n]) for n in runs]
        with mock.patch.multiple(paths, create=True, **ports):
            placed = [Placed("here", "127.0.0.1", replica) for replica in replicas]
            return haproxy.configuration(self.fleet, placed, Secrets(self.fleet).credentials)

    def _relocated(self, text):
        """Keep a configuration to this folder, to loopback and to the user who runs the tests."""
        text = re.sub(r"/(etc|run|var/lib)/gaudi-[a-z]+", str(self.folder), text)
        return re.sub(r" (user|group) haproxy", "", text).replace("bind :", "bind 127.0.0.1:")

    def _start(self, name):
        for state, text in {"server-state": "1\n", "ejected.map": "", "audits.map": ""}.items():
            (self.folder / state).write_text(text)
        command = [self.program, "-n", "2000", "-f", self.folder / name]  # Room for every descriptor is slow to make.
        checked = subprocess.run([*command, "-c"], capture_output=True, text=True)
        assert (checked.returncode, "WARNING" in checked.stderr) == (0, False), checked.stderr
        command += ["-W", "-db", "-S", self.folder / f"{name}.master"]
        self.processes[name] = process = subprocess.Popen(command, start_new_session=True)
        self._stack.callback(process.wait)
        self._stack.callback(lambda: process.poll() is None and os.killpg(process.pid, signal.SIGKILL))
        until((self.folder / ("reader.sock" if name == "reader.cfg" else "admin.sock")).exists)

    def _servers(self):
        return [row for row in self._statistics() if ":" in row["svname"]]

    def _statistics(self):
        return list(csv.DictReader(self._ask("show stat").removeprefix("# ").splitlines()))

    def _ask(self, command, at="admin.sock"):
        try:
            with socket.socket(socket.AF_UNIX) as admin:
                admin.connect(str(self.folder / at))
                admin.sendall(f"{command}\n".encode())
                admin.shutdown(socket.SHUT_WR)
                with admin.makefile() as reply:
                    return reply.read()
        except OSError:
            return ""


def finish(connection):
    with contextlib.closing(connection), connection.getresponse() as response:
        return Reply(response.status, response.headers, response.read())


@contextlib.contextmanager
def balancer(program, engines):
    with contextlib.ExitStack() as stack:
        yield Balancer(program, engines, stack)
