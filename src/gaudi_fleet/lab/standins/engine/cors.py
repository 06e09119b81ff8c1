"""Adds CORS to the fake vLLM server as in vLLM's default: any origin may call it, and a preflight needs no key."""

from __future__ import annotations

from .web import App, Message, Receive, Send

ANY_ORIGIN = (b"access-control-allow-origin", b"*")
METHODS = (b"access-control-allow-methods", b"DELETE, GET, HEAD, OPTIONS, PATCH, POST, PUT")


def allow_any_origin(app: App) -> App:
    async def outer(scope: Message, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])

        async def send_with_origin(message: Message) -> None:
            await send({**message, "headers": [*message["headers"], ANY_ORIGIN]} if "headers" in message else message)

        if b"origin" not in headers:
            await app(scope, receive, send)
        elif scope["method"] == "OPTIONS" and b"access-control-request-method" in headers:
            asked = (b"access-control-allow-headers", headers.get(b"access-control-request-headers", b""))
            fields = [METHODS, asked, (b"content-length", b"2")]
            await send_with_origin({"type": "http.response.start", "status": 200, "headers": fields})
            await send({"type": "http.response.body", "body": b"OK"})
        else:
            await app(scope, receive, send_with_origin)

    return outer
