"""Reaches a model hub or a package repository through the fleet file's proxy, trusting its CA and the host's own."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from urllib.request import OpenerDirector

SYSTEM_BUNDLE = Path("/etc/ssl/certs/ca-certificates.crt")


def opener(proxy: str | None, ca: str | None) -> OpenerDirector:
    import ssl
    import urllib.request

    context = ssl.create_default_context()
    if ca:
        context.load_verify_locations(cadata=ca)
    proxies = urllib.request.ProxyHandler({"http": proxy, "https": proxy} if proxy else {})
    return urllib.request.build_opener(proxies, urllib.request.HTTPSHandler(context=context))


def bundle_with(ca: str) -> bytes:
    """Return the host's trusted roots followed by `ca`, for programs in which a CA file replaces the roots."""
    roots = SYSTEM_BUNDLE.read_bytes() if SYSTEM_BUNDLE.exists() else b""
    return roots + b"\n" + ca.encode()
