"""Writes images straight into the storage of the test lab's Docker registry, since each push would take seconds."""

from __future__ import annotations

import hashlib
import json
import platform
from collections.abc import Sequence
from pathlib import Path

from gaudi_fleet.lab.files import write
from gaudi_fleet.lab.layers import Layer

MEDIA_TYPE = "application/vnd.docker"


def store_image(storage: Path, name: str, tag: str, config: dict[str, object], layers: Sequence[Layer]) -> str:
    """Store an image as NAME:TAG, and return its digest."""
    root = storage / "docker/registry/v2"
    repository = root / "repositories" / name

    def blob(digest: str, listed_in: str) -> Path:
        hexadecimal = digest.removeprefix("sha256:")
        write(repository / listed_in / "sha256" / hexadecimal / "link", digest)
        folder = root / "blobs/sha256" / hexadecimal[:2] / hexadecimal
        folder.mkdir(parents=True, exist_ok=True)
        return folder / "data"

    def document(value: object, listed_in: str) -> tuple[str, int]:
        data = json.dumps(value).encode()
        digest = "sha256:" + hashlib.sha256(data).hexdigest()
        return digest, blob(digest, listed_in).write_bytes(data)

    for layer in layers:
        if not (path := blob(layer.digest, "_layers")).exists():
            path.hardlink_to(layer.tar)
    image = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine()),
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [layer.digest for layer in layers]},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{MEDIA_TYPE}.distribution.manifest.v2+json",
        "config": _descriptor("container.image.v1+json", *document(image, "_layers")),
        # The layers are not compressed, because in the lab processor time is scarcer than bandwidth.
        "layers": [_descriptor("image.rootfs.diff.tar", layer.digest, layer.tar.stat().st_size) for layer in layers],
    }
    digest, _ = document(manifest, "_manifests/revisions")
    write(repository / "_manifests/tags" / tag / "current/link", digest)
    return digest


def _descriptor(kind: str, digest: str, size: int) -> dict[str, object]:
    return {"mediaType": f"{MEDIA_TYPE}.{kind}", "digest": digest, "size": size}
