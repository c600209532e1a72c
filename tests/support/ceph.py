"""Ceph's S3 gateway on loopback, with its data in memory. Unlike moto, it checks signatures and policies."""

import shutil
import socket
import subprocess
import time
import uuid
from contextlib import ExitStack, contextmanager

from support.servers import free_port, missing

CONFIG = """
[global]
fsid = {fsid}
mon host = v2:127.0.0.1:{monitor}
public addr = 127.0.0.1
cluster addr = 127.0.0.1
auth cluster required = none
auth service required = none
auth client required = none
ms mon client mode = crc
run dir = {folder}
crash dir = {folder}
admin socket =
keyring = {folder}/keyring
log file = {folder}/$name.log
mon cluster log file = {folder}/cluster.log
mon data = {folder}/mon
mon data avail crit = 0
paxos propose interval = 0.01
osd data = {folder}/osd
osd objectstore = memstore
osd crush chooseleaf type = 0
osd pool default size = 1
osd pool default pg num = 1
osd pool default pgp num = 1
osd pool default pg autoscale mode = off
rgw data = {folder}
rgw frontends = beast endpoint=127.0.0.1:{gateway}
rgw thread pool size = 16
[mon]
public addr = v2:127.0.0.1:{monitor}
"""


@contextmanager
def ceph(folder, users):
    """Yield the gateway's URL. `users` maps access keys to secret keys."""
    if not all(map(shutil.which, ("ceph-mon", "ceph-osd", "radosgw"))):
        missing("Ceph")
    gateway, osd, config = free_port(), str(uuid.uuid4()), folder / "ceph.conf"
    config.write_text(CONFIG.format(fsid=uuid.uuid4(), monitor=free_port(), gateway=gateway, folder=folder))
    (folder / "osd").mkdir()
    (folder / "keyring").touch()

    def call(program, *arguments):
        subprocess.run([program, "-c", config, *arguments], check=True, stdout=subprocess.DEVNULL, timeout=120)

    def start(program, *arguments):
        process = daemons.enter_context(subprocess.Popen([program, "-c", config, "-f", *arguments]))
        daemons.callback(process.kill)
        return process

    with ExitStack() as daemons:
        call("ceph-mon", "-i", "a", "--mkfs")
        start("ceph-mon", "-i", "a")
        call("ceph", "osd", "new", osd)
        call("ceph-osd", "-i", "0", "--mkfs", "--osd-uuid", osd)
        start("ceph-osd", "-i", "0")
        for name, secret in users.items():
            call(
                "radosgw-admin",
                "user",
                "create",
                f"--uid={name}",
                f"--display-name={name}",
                f"--access-key={name}",
                f"--secret={secret}",
            )
        server = start("radosgw")
        while not _is_listening(gateway):
            assert server.poll() is None, f"The gateway has stopped. Its log is in {folder}."
            time.sleep(0.1)
        yield f"http://127.0.0.1:{gateway}"


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
