"""Runs a command, and ends its whole process group once standard input closes.

The system closes that pipe however the parent ends, so not even SIGKILL leaves Dagster's processes behind.
"""

import os
import select
import signal
import subprocess
import sys
from contextlib import suppress

GRACE = 20  # seconds that the command gets to stop by itself


def main(command: list[str]) -> None:
    """Run the command. Killing a load in the end is safe, because the next run finishes it."""
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    try:
        while child.poll() is None and not select.select([sys.stdin], [], [], 1)[0]:
            pass
        child.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            child.wait(GRACE)
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)  # this process leads the group


if __name__ == "__main__":
    main(sys.argv[1:])
