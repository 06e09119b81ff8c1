"""Provides fixtures that run real HAProxy in front of fake engines, which echo the requests that they get."""

import contextlib
import ctypes
import hashlib
import http.server
import json
import select
import socket
import struct
import threading

import pytest

from support.balancer import PROGRAMS, balancer, in_background
from support.spec_project import GEMMA, LAGUNA
from support.standin import free_port

CHAT = "/v1/chat/completions"
REPLICAS = ("gemma-1", "gemma-2", "laguna-1")
STAY = {"x-test": "stay"}  # The engine sends nothing until it is released.
STREAM = {"x-test": "stream"}  # It streams until it is released.
VANISH = {"x-test": "vanish"}  # Its host vanishes after the headers.
SO_ATTACH_FILTER = 26


class Echo(http.server.ThreadingHTTPServer):
    """An engine that answers with its name and the request. `open` has the connections of the unanswered ones."""

    request_queue_size = 128

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            if self.headers["x-test"] == "vanish":
                pull_cable(self.connection)
                self.server.released.wait()
                return
            said = {"replica": self.server.name, "path": self.path, "size": len(self.body())}
            said["headers"] = {name.lower(): ",".join(self.headers.get_all(name)) for name in self.headers}
            self.server.paths.append(self.path)
            self.server.open.append(self.connection)
            try:
                self.answer(json.dumps(said).encode(), self.headers["x-test"])
            finally:
                self.server.open.remove(self.connection)

        do_GET = do_OPTIONS = do_POST

        def answer(self, said, manner):
            head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\naccess-control-allow-origin: *\r\n"
            head += b"transfer-encoding: chunked\r\n\r\n"
            self.wfile.write(head if manner == "stream" else b"")
            while manner and not self.server.released.is_set():
                if select.select([self.connection], [], [], 0.02)[0]:
                    return  # The balancer has hung up.
                self.wfile.write(b"1\r\n \r\n" if manner == "stream" else b"")
            self.wfile.write(b"%s%x\r\n%s\r\n0\r\n\r\n" % (b"" if manner == "stream" else head, len(said), said))

        def body(self):
            if not self.headers["transfer-encoding"]:
                return self.rfile.read(int(self.headers["content-length"] or 0))
            chunks = []
            while length := int(self.rfile.readline(), 16):
                chunks.append(self.rfile.read(length + 2)[:-2])
            self.rfile.readline()
            return b"".join(chunks)

        def handle(self):
            with contextlib.suppress(OSError):
                self.handle_one_request()

    def __init__(self, name):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.name, self.open, self.paths, self.released = name, [], [], threading.Event()


def pytest_generate_tests(metafunc):
    if "program" in metafunc.fixturenames:
        missing = [pytest.param(None, marks=pytest.mark.skip(reason="HAProxy is not installed"))]
        metafunc.parametrize("program", PROGRAMS or missing, scope="module")


@pytest.fixture(scope="module")
def engines():
    with contextlib.ExitStack() as stack:
        yield {name: stack.enter_context(in_background(Echo(name))) for name in REPLICAS}


@pytest.fixture
def release(engines):
    """Give a function that lets the engines finish the requests that they were asked to keep open."""
    for engine in engines.values():
        engine.released = threading.Event()

    def release():
        for engine in engines.values():
            engine.released.set()

    yield release
    release()


@pytest.fixture
def deploy(program, engines):
    """Give a function that deploys a fleet file's entries to a balancer of this test's own."""
    with in_front_of(program, engines) as own:
        yield own.deploy


def in_front_of(program, engines):
    return balancer(program, {name: engine.server_port for name, engine in engines.items()})


def services(gemma=None, laguna=None):
    common = {"image": "v0.30.0", "replicas": 1}
    return {
        "gemma": {"recipe": GEMMA, "port": free_port(), **common, **(gemma or {})},
        "laguna": {"recipe": LAGUNA, "port": free_port(), **common, **(laguna or {})},
    }


def key(secret, **settings):
    return {"sha256": hashlib.sha256(secret.encode()).hexdigest(), **settings}


def from_command(secret):
    return {"command": ["echo", secret]}


def chat(model=GEMMA, text="Hello"):
    """Return a body whose `model` comes last, as older versions of the `openai` package write it."""
    return {"messages": [{"role": "user", "content": text}], "model": model}


def running(engines):
    return [connection for engine in engines.values() for connection in engine.open]


def pull_cable(connection):
    """Have the kernel drop every packet for this one socket, so that its peer never hears from it again."""
    drop_all = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))  # BPF's `ret #0`
    connection.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, struct.pack("HP", 1, ctypes.addressof(drop_all)))
