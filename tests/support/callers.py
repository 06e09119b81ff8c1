"""Provides HTTP clients that keep a connection to a vLLM server open, for the tests of draining a replica.

Some have a request in flight, and some are idle. Each is a context manager.
"""

import contextlib
import http.client
import json
import socket
import threading

LONGEST_RUN = 600  # seconds


def completion(**options):
    return json.dumps({"prompt": "Once upon a time", "max_tokens": 2000, "ignore_eos": True, **options}).encode()


def head(body, *lines):
    fields = ["POST /v1/completions HTTP/1.1", "Host: engine", "Content-Type: application/json"]
    return "\r\n".join([*fields, f"Content-Length: {len(body)}", *lines, "", ""]).encode()


@contextlib.contextmanager
def sending(address, data, awaits=b""):
    with socket.create_connection(address, 30) as line:
        line.sendall(data)
        assert not awaits or line.recv(4096).startswith(awaits)
        yield line


def silent(address):
    return sending(address, b"")


def idle_after_a_request(address):
    return sending(address, b"GET /v1/models HTTP/1.1\r\nHost: engine\r\n\r\n", b"HTTP/1.1 200")


@contextlib.contextmanager
def poller(address, interval=0.05, keep_alive=True):
    line, done, polled = http.client.HTTPConnection(*address, timeout=30), threading.Event(), threading.Event()

    def poll():
        with contextlib.suppress(OSError, http.client.HTTPException):  # The engine has been stopped.
            for _ in range(int(LONGEST_RUN / interval)):
                line.request("GET", "/metrics", headers={} if keep_alive else {"Connection": "close"})
                line.getresponse().read()
                polled.set()
                if done.wait(interval):
                    return

    thread = threading.Thread(target=poll)
    thread.start()
    try:
        assert polled.wait(30)
        yield
    finally:
        done.set()
        thread.join()
        line.close()


def slow_upload(address):
    body = completion()
    return sending(address, head(body) + body[:5])


def invited_upload(address):
    return sending(address, head(completion(), "Expect: 100-continue"), b"HTTP/1.1 100")


def unstreamed(address):
    body = completion()
    return sending(address, head(body) + body)


def streamed(address):
    body = completion(stream=True)
    return sending(address, head(body) + body, b"HTTP/1.1 200")
