"""Mount a folder of this machine on a lab host, until the lab ends. Usage: mount_on_host.py FOLDER PID TARGET

`mount --bind` cannot cross mount namespaces, but a detached mount can. Only a process with one thread may follow it.
"""

import ctypes
import os
import sys

OPEN_TREE, MOVE_MOUNT = 428, 429
AT_FDCWD, OPEN_TREE_CLONE, MOVE_MOUNT_F_EMPTY_PATH = -100, 1, 4


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


if __name__ == "__main__":
    folder, pid, target = map(os.fsencode, sys.argv[1:])
    libc = ctypes.CDLL(None, use_errno=True)
    tree = checked(libc.syscall(OPEN_TREE, AT_FDCWD, folder, OPEN_TREE_CLONE))
    checked(libc.setns(os.open(b"/proc/%s/ns/mnt" % pid, os.O_RDONLY), 0))
    os.makedirs(target, exist_ok=True)
    checked(libc.syscall(MOVE_MOUNT, tree, b"", AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH))
