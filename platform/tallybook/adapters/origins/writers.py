"""Asks the system whether a file on this machine is still being written."""

import fcntl
import os
import signal
import sys
from functools import cache
from pathlib import Path

# On any other file system, such as NFS or a folder shared with a virtual machine, a writer may be out of sight.
LOCAL_FILE_SYSTEMS = {"btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}


def has_writer(path: str) -> bool | None:
    """Return whether any process has the file open for writing, or None if that cannot be known.

    Linux refuses a read lease on such a file. It answers only the file's owner and root.
    """
    if sys.platform != "linux":
        return None
    try:
        if _file_system(Path(path).resolve().parent) not in LOCAL_FILE_SYSTEMS:
            return None
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            # A writer that opens the file during the lease sends a signal, and the default one would end this process.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return True
    except OSError:
        return None
    return False


@cache
def _file_system(folder: Path) -> str | None:
    mounts = (line.split() for line in os.fsdecode(Path("/proc/self/mounts").read_bytes()).splitlines())
    types = {Path(fields[1].replace("\\040", " ")): fields[2] for fields in mounts}
    return next((types[place] for place in (folder, *folder.parents) if place in types), None)
