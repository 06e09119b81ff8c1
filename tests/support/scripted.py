"""Provides fake HTTP servers on loopback, which send exactly the text and pauses that a test's script gives them."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

OK = "HTTP/1.1 200 OK\r\n\r\n"


class Server(ThreadingHTTPServer):
    request_queue_size = 64  # The probes connect many at once.


@contextlib.contextmanager
def scripted(script, seen=None):
    """A server that writes what `script(path, body)` yields: text as it is, and a number as a pause."""
    over = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            if seen is not None:
                seen.append(self.headers)
            with contextlib.suppress(OSError):
                for piece in script(self.path, body):
                    if over.wait(0 if isinstance(piece, str) else piece):
                        return
                    self.wfile.write(piece.encode() if isinstance(piece, str) else b"")

        do_GET = do_POST

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            over.set()
            server.shutdown()


def relayed(engine, path, body, edit=str):
    """The stand-in engine's own reply, as a script's pieces, with `edit` applied to its text."""
    with engine.send(path, body or None) as response:
        return f"HTTP/1.1 {response.status} Relayed\r\n\r\n", edit(response.read().decode())
