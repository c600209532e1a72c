"""Commands that run until they are stopped."""

import subprocess
import time
from contextlib import contextmanager

PATIENCE = 120  # seconds
DYING = 3  # seconds that a process may need to go once it has been sent SIGKILL


@contextmanager
def running(site, *arguments, code=0):
    """The process has its output in the file `log`. Once stopped, it must leave none of Dagster's behind."""
    log = site.root / f"{'-'.join(map(str, arguments))}.log"
    with log.open("w") as output, site.spawn(*map(str, arguments), stdout=output) as process:
        process.log = log
        try:
            wait_until(lambda: _output("pgrep", "-P", process.pid), process)
            [dagster] = _output("pgrep", "-P", process.pid)
            yield process
        finally:
            process.terminate()
    assert process.returncode == code, log.read_text()
    deadline = time.monotonic() + (PATIENCE if code < 0 else DYING)  # a killed command cannot wait for its children
    while any(not state.startswith("Z") for state in _output("ps", "-o", "stat=", "-g", dagster)):
        assert time.monotonic() < deadline, "some of Dagster's processes are left"
        time.sleep(0.5)


def wait_until(is_so, process):
    deadline = time.monotonic() + PATIENCE
    while not is_so():
        assert process.poll() is None and time.monotonic() < deadline, process.log.read_text()
        time.sleep(0.5)


def _output(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True).stdout.split()
