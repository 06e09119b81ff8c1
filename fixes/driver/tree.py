"""Finds the installed vllm and vllm_gaudi packages and writes the patches into them. No other code writes there.

The order of the writes makes a run all or nothing. The loader, the patches' code (in folders named by a hash of it) and
the call that is appended to each patched module do nothing by themselves. One last rename, of applied.json, then
activates every patch.
"""

import contextlib
import fcntl
import hashlib
import importlib.util
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from driver import DriverError
from driver.pack import PACK, code_of
from driver.source import Mismatch
from fixkit import Fix

FOOTER = b"""

# Added by gaudi-fleet. vllm/_fleet_fixes/applied.json lists the fixes in force.
__import__("vllm._fleet_fixes", fromlist=["install"]).install(__name__)
"""


class Tree:
    def __init__(self, root: Path | None) -> None:
        self._where = f"in {root}" if root else "among this Python's packages"
        self._packages = {name: _find_package(name, root) for name in ("vllm", "vllm_gaudi")}
        vllm = self._packages["vllm"]
        if vllm is None:
            raise DriverError(f"no vllm {self._where}; run this inside the image, or give its folder as --root")
        self._home = vllm / "_fleet_fixes"

    def file_of(self, module: str) -> Path:
        package, *parts = module.split(".")
        folder = self._packages[package]
        if folder is None:
            raise Mismatch(f"no {package} {self._where}")
        for path in (folder.joinpath(*parts, "__init__.py"), folder.joinpath(*parts).with_suffix(".py")):
            if path.is_file():
                return path
        raise Mismatch(f"module {module} is missing")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        descriptor = os.open(self._home.parent, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def holds(self, fix: Fix) -> bool:
        return not self._writes([fix])

    def apply(self, fixes: Sequence[Fix]) -> None:
        for path, content in self._writes(fixes).items():
            try:
                _replace(path, content)
            except OSError as error:
                raise DriverError(
                    f"cannot write {path}: {error.strerror}. No fix was applied; "
                    "run as the packages' owner, on a writable file system with free space"
                ) from error

    def _writes(self, fixes: Sequence[Fix]) -> dict[Path, bytes]:
        """Return the new content of each file that must change for `fixes`, in an order that is safe to write in."""
        wanted = {self._home / "__init__.py": (PACK / "driver" / "loader.py").read_bytes()}
        applied = self._applied()
        for name in ("fixkit", *(fix.id for fix in fixes)):
            code = code_of(name)
            applied[name] = f"{name}-{hashlib.sha256(repr(code).encode()).hexdigest()[:12]}"
            wanted |= {self._home / applied[name] / file: content for file, content in code.items()}
        for module in sorted({module for fix in fixes for module in fix.modules}):
            path = self.file_of(module)
            text = path.read_bytes()
            wanted[path] = text if FOOTER in text else text + FOOTER
        wanted[self._home / "applied.json"] = json.dumps(applied, indent=2, sort_keys=True).encode() + b"\n"
        return {path: content for path, content in wanted.items() if not path.exists() or path.read_bytes() != content}

    def _applied(self) -> dict[str, str]:
        path = self._home / "applied.json"
        try:
            return dict(json.loads(path.read_bytes()))
        except FileNotFoundError:
            return {}
        except (ValueError, TypeError) as error:
            raise DriverError(f"{path} is damaged ({error}); delete it and apply the fixes again") from error


def _find_package(name: str, root: Path | None) -> Path | None:
    if root is not None:
        return root / name if (root / name / "__init__.py").is_file() else None
    spec = importlib.util.find_spec(name)  # For a top-level name this imports nothing.
    return Path(spec.origin).parent if spec and spec.origin else None


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # The temporary file has a fixed name, so that the next run replaces one that a killed run left.
    draft = path.with_name(f".{path.name}.draft")
    draft.unlink(missing_ok=True)
    draft.write_bytes(content)
    if path.exists():
        shutil.copymode(path, draft)
    # Bytecode compiled as "unchecked" would outlive the change to its source.
    for bytecode in path.parent.glob(f"__pycache__/{path.stem}.*.pyc"):
        bytecode.unlink()
    draft.replace(path)
