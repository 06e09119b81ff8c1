"""Lets one host at a time change a folder of weights, even on shared storage whose file locks reach no other host.

Locks are local on NFSv3 with `nolock`, and on many FUSE mounts. Besides the file lock there is therefore a lease: a
folder with one file, which is named after the holder and which the holder keeps touching. A lease is taken by renaming
such a folder into place, which fails while the one there has a file. A dead holder's file is deleted by its unique
name, so two hosts that both find it dead cannot take the lease from each other.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from ..errors import HostError
from ..rpc import job_runner

HEARTBEAT_SECONDS = 10
EXPIRY_SECONDS = 120  # This is twice as long as an NFS client may cache a file's attributes by default.
POLL_SECONDS = 1


def lock_file(folder: Path) -> Path:
    """Return the file that is locked. It stays afterwards, and marks the folder as a download of ours."""
    return folder.with_name(f".{folder.name}.lock")


@contextlib.contextmanager
def held(folder: Path, timeout: float) -> Iterator[Callable[[], None]]:
    """Hold a folder's lock, waiting up to `timeout` for it. The block gets a function that raises if it is lost."""
    import threading

    lease, deadline, finished = Lease(folder), time.monotonic() + timeout, threading.Event()

    def keep_renewing() -> None:
        while not finished.wait(HEARTBEAT_SECONDS):
            with contextlib.suppress(HostError, OSError):  # The holder finds out before it records its result.
                lease.renew()

    with lock_file(folder).open("w") as file:
        while holder := _lock(file.fileno()) or lease.take():
            if time.monotonic() >= deadline:
                raise HostError(f"{folder} is being downloaded by {holder}; try again when that has ended")
            job_runner.report("waiting", f"for the download of {holder}", timeout=timeout)
            time.sleep(POLL_SECONDS)
        heartbeat = threading.Thread(target=keep_renewing)
        heartbeat.start()
        try:
            yield lease.renew
        finally:
            finished.set()
            heartbeat.join()
            lease.give_up()


@contextlib.contextmanager
def unused(folder: Path) -> Iterator[None]:
    """Raise if a folder is being downloaded. This takes no lease, since it must work on a disk that is full."""
    with lock_file(folder).open("w") as file:
        if holder := _lock(file.fileno()) or Lease(folder).holder():
            raise HostError(f"{folder} is being downloaded by {holder}")
        yield


def _lock(descriptor: int) -> str:
    """Take the file lock and return "", or else say who has it."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return "another job"
    return ""


class Lease:
    """One claim to a folder of weights. Only a process that has the file lock may take it."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._host = folder, socket.gethostname()
        self._place = folder.with_name(f".{folder.name}.lease")
        self._name = f"{self._host}.{os.urandom(8).hex()}"

    def take(self) -> str:
        """Take the lease and return "", or else return the host that has it."""
        if holder := self.holder():
            return holder
        draft = self._place.with_name(f".draft-{self._name}")
        draft.mkdir()
        try:
            (draft / self._name).touch()
            draft.rename(self._place)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
            return "another host"
        finally:
            _remove(draft / self._name)
        return ""

    def renew(self) -> None:
        try:
            os.utime(self._place / self._name)
        except FileNotFoundError:
            raise HostError(f"another host took over {self._folder} while this one stalled; deploy again") from None

    def give_up(self) -> None:
        _remove(self._place / self._name)

    def holder(self) -> str:
        """Return the host that has the lease, or "" if none has. A dead holder's lease is deleted."""
        lock_file(self._folder).touch()
        now = lock_file(self._folder).stat().st_mtime  # This is the store's own clock, which hosts need not share.
        with contextlib.suppress(FileNotFoundError):  # There is no lease, or its holder has just given it up.
            for file in self._place.iterdir():
                host = file.name.rpartition(".")[0]
                # A live holder on this host would have the file lock.
                if host != self._host and now - file.stat().st_mtime < EXPIRY_SECONDS:
                    return host
                _remove(file)
        return ""


def _remove(file: Path) -> None:
    """Delete a holder's file, and its folder unless that has become another's meanwhile."""
    file.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        file.parent.rmdir()
