"""Serves the test lab's fake Hugging Face Hub over HTTP, with the API routes that describe and download a model."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from .store import HubFile, Repository

MODEL = r"(?P<model>\w[\w.-]*/\w[\w.-]*)"
ROUTES = {
    "info": re.compile(rf"/api/models/{MODEL}(/revision/(?P<revision>[^/]+))?"),
    "tree": re.compile(rf"/api/models/{MODEL}/tree/(?P<revision>[^/]+)/?"),
    "file": re.compile(rf"/{MODEL}/resolve/(?P<revision>[^/]+)/(?P<name>.+)"),
}


@dataclass(frozen=True)
class HubReply:
    status: int
    body: bytes
    headers: dict[str, str] = field(default_factory=dict)


def server(root: Path, address: tuple[str, int]) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            reply = answer(root, self.path, self.headers.get("Authorization", ""), self.headers.get("Range", ""))
            self.send_response(reply.status)
            for name, value in {"Content-Length": str(len(reply.body)), **reply.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                cut = "X-Linked-Size" in reply.headers and _is_cut(root, self.path)
                self.wfile.write(reply.body[: len(reply.body) // 2] if cut else reply.body)
                self.close_connection |= cut

        do_HEAD = do_GET

    class Server(ThreadingHTTPServer):
        request_queue_size = 128  # Every host downloads at once, in several threads.

    return Server(address, Handler)


def answer(root: Path, target: str, authorization: str = "", byte_range: str = "") -> HubReply:
    url = urlsplit(target)
    matches = [(route, found) for route, pattern in ROUTES.items() if (found := pattern.fullmatch(url.path))]
    if not matches:
        return _refusal(404, "NotFound", "The stand-in hub has no such route")
    route, match = matches[0]
    model, repository = match["model"], Repository(root / match["model"])
    if not repository.folder.is_dir():
        return _refusal(404 if authorization else 401, "RepoNotFound", "Repository not found")
    if (token := repository.token()) and authorization != f"Bearer {token}":
        return _refusal(401, "GatedRepo", f"Access to model {model} is restricted; a token is needed")
    if not (commit := repository.resolve(unquote(match["revision"] or "main"))):
        return _refusal(404, "RevisionNotFound", "Revision not found")

    files = repository.files(commit)
    if route == "file":
        return _download(repository, commit, unquote(match["name"]), byte_range)
    if route == "tree":
        return _json([_tree_entry(file) for file in files])
    detailed = "blobs" in parse_qs(url.query)
    siblings = [_sibling(file) if detailed else {"rfilename": file.name} for file in files]
    return _json({"id": model, "sha": commit, "private": False, "gated": bool(token) and "auto", "siblings": siblings})


def _is_cut(root: Path, target: str) -> bool:
    """Return whether this download is to break off half way, and use up one injected fault if so."""
    file = ROUTES["file"].match(target)
    return file is not None and Repository(root / file["model"]).take_cut()


def _download(repository: Repository, commit: str, name: str, byte_range: str) -> HubReply:
    file = next((file for file in repository.files(commit) if file.name == name), None)
    path = repository.snapshot(commit) / name
    if file is None or not path.exists():
        return _refusal(404, "EntryNotFound", "Entry not found")
    data = path.read_bytes()
    headers = {"X-Repo-Commit": commit, "ETag": f'"{file.sha256 or file.blob_id}"', "Accept-Ranges": "bytes"}
    if file.sha256:
        headers |= {"X-Linked-Etag": headers["ETag"], "X-Linked-Size": str(file.size)}
    if not (wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", byte_range)):
        return HubReply(200, data, headers)
    first = int(wanted[1])
    if not (part := data[first : int(wanted[2]) + 1 if wanted[2] else None]):
        return HubReply(416, b"", {"Content-Range": f"bytes */{len(data)}"})
    return HubReply(206, part, headers | {"Content-Range": f"bytes {first}-{first + len(part) - 1}/{len(data)}"})


def _sibling(file: HubFile) -> dict[str, object]:
    return {"rfilename": file.name, "blobId": file.blob_id, "size": file.size, **_lfs(file, "sha256")}


def _tree_entry(file: HubFile) -> dict[str, object]:
    return {"type": "file", "path": file.name, "oid": file.blob_id, "size": file.size, **_lfs(file, "oid")}


def _lfs(file: HubFile, hash_key: str) -> dict[str, object]:
    return {"lfs": {hash_key: file.sha256, "size": file.size, "pointerSize": 130}} if file.sha256 else {}


def _json(value: object, status: int = 200, headers: dict[str, str] | None = None) -> HubReply:
    return HubReply(status, json.dumps(value).encode(), {"Content-Type": "application/json", **(headers or {})})


def _refusal(status: int, code: str, message: str) -> HubReply:
    return _json({"error": message}, status, {"X-Error-Code": code, "X-Error-Message": message})
