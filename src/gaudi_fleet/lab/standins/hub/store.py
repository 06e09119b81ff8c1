"""Stores the models of the test lab's fake Hugging Face Hub on disk, in the layout below.

ORG/MODEL/refs/BRANCH           the commit that the branch names
ORG/MODEL/snapshots/COMMIT/     the files that are served
ORG/MODEL/commits/COMMIT.json   their sizes and hashes when they were published, so that damage can be noticed
ORG/MODEL/token                 if it exists, the token that every request must bear
ORG/MODEL/cuts/                 each file in it makes one download of a large file break off half way, and is used up
"""

from __future__ import annotations

import contextlib
import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

LFS_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".gguf", ".onnx")


@dataclass(frozen=True)
class HubFile:
    name: str
    size: int
    blob_id: str
    sha256: str | None  # None for a file that is not in LFS


@dataclass(frozen=True)
class Repository:
    folder: Path

    def token(self) -> str | None:
        path = self.folder / "token"
        return path.read_text().strip() if path.exists() else None

    def take_cut(self) -> bool:
        """Delete one file of `cuts/`, each of which breaks off one download, and return whether there was one."""
        for cut in self.folder.glob("cuts/*"):
            with contextlib.suppress(FileNotFoundError):  # Another download has just taken it.
                cut.unlink()
                return True
        return False

    def resolve(self, revision: str) -> str | None:
        branches = {path.name: path.read_text().strip() for path in self.folder.glob("refs/*")}
        commit = branches.get(revision, revision)
        return commit if commit in {path.stem for path in self.folder.glob("commits/*.json")} else None

    def files(self, commit: str) -> list[HubFile]:
        return [HubFile(**entry) for entry in json.loads((self.folder / "commits" / f"{commit}.json").read_text())]

    def snapshot(self, commit: str) -> Path:
        return self.folder / "snapshots" / commit

    def publish(self, contents: dict[str, bytes], branch: str = "main") -> str:
        """Move the branch to a new commit, which has these files."""
        listing = json.dumps([asdict(_describe(name, data)) for name, data in sorted(contents.items())])
        commit = hashlib.sha1(f"{self.resolve(branch)} {listing}".encode()).hexdigest()
        writes = {self.snapshot(commit) / name: data for name, data in contents.items()}
        writes[self.folder / "commits" / f"{commit}.json"] = listing.encode()
        writes[self.folder / "refs" / branch] = commit.encode()
        for path, data in writes.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        return commit


def _describe(name: str, data: bytes) -> HubFile:
    sha256 = hashlib.sha256(data).hexdigest() if name.endswith(LFS_SUFFIXES) else None
    # For a file in LFS, git stores only a pointer, so the blob id is that of the pointer.
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize {len(data)}\n".encode()
    blob = pointer if sha256 else data
    return HubFile(name, len(data), hashlib.sha1(b"blob %d\0%s" % (len(blob), blob)).hexdigest(), sha256)
