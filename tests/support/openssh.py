"""OpenSSH's own server on loopback, which lets the user who runs the tests log in with a key."""

import getpass
import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import asyncssh

from support.servers import free_port, missing

SSHD = Path("/usr/sbin/sshd")


@contextmanager
def openssh(folder, *, denied="", max_tries=6):
    """Yield the server's address, the `sftp` entries that log in, and its log. It refuses the `denied` requests."""
    if not SSHD.exists():
        missing("OpenSSH's server")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # root's server needs this empty folder
    host, client = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
    for name, key in {"host": host, "client": client}.items():
        (folder / name).touch(0o600)
        key.write_private_key(folder / name)
    client.write_public_key(folder / "authorized")
    port, log = free_port(), folder / "log"
    settings = {
        "ListenAddress": f"127.0.0.1:{port}",
        "HostKey": folder / "host",
        "AuthorizedKeysFile": folder / "authorized",
        "PidFile": "none",
        "StrictModes": "no",
        "PasswordAuthentication": "no",
        "KbdInteractiveAuthentication": "no",
        "MaxAuthTries": max_tries,
        "LogLevel": "VERBOSE",
        "Subsystem": "sftp internal-sftp -R" + (f" -P {denied}" if denied else ""),
    }
    (folder / "config").write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
    log.touch()
    with subprocess.Popen([SSHD, "-D", "-f", folder / "config", "-E", log]) as server:
        try:
            while "Server listening" not in log.read_text():
                assert server.poll() is None, log.read_text()
                time.sleep(0.01)
            login = {"key": str(folder / "client"), "host_key": host.get_fingerprint()}
            yield f"sftp://{getpass.getuser()}@127.0.0.1:{port}", login, log
        finally:
            server.terminate()
