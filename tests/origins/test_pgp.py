"""`decrypt`: what it reads, what it refuses, and that its keys and a refused file leave no trace."""

import gzip
import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

import dagster as dg
import pytest

from support.dagster import Orchestrator
from support.dovecot import PASSWORD
from support.dovecot import message as mail
from support.example import contents
from support.pgp import BEFORE_EXPIRY, PASSPHRASES
from support.sftp import PASSWORD as SFTP_PASSWORD
from support.sftp import SftpServer
from support.site import ids
from support.web import Reply, Web
from tallybook.adapters.formats import expansion
from tallybook.adapters.lake.scratch import READER_PREFIX, reader_folder
from tallybook.adapters.origins.base import (
    ChangingError,
    ListedFile,
    ListingRequest,
    LoginError,
    OriginContext,
    OriginError,
    RefusedError,
)
from tallybook.adapters.origins.pgp import DecryptingOrigin
from tallybook.config.decryption import Decrypt
from tallybook.project import Project
from tallybook.service.orchestrated.polling import has_delivered
from tallybook.service.whatif.review import try_upload
from tallybook.testing import OriginSuite

TEXT = b"id,v\r\n" + b"".join(b"%d,plain%d\n" % (n, n * n) for n in range(5000))
ENTRY = {"key": "keys/ours.asc", "passphrase": "${PGP_OURS}", "signed_by": "keys/vendor.asc"}
LISTED = ListedFile("a.csv.gpg", "", datetime.now(UTC), "1")


class Pieces:
    """An origin of one file, whose pieces are bytes or an error."""

    pieces = ()

    def listing(self):
        return []

    def fetch(self, listed):
        for piece in self.pieces:
            if isinstance(piece, Exception):
                raise piece
            yield piece


def reader(root, **entry):
    inner = Pieces()
    origin = DecryptingOrigin(inner, Decrypt(**entry), OriginContext(root, None, ListingRequest()))

    def read(*pieces):
        inner.pieces = pieces
        return b"".join(origin.fetch(LISTED))

    return read


@pytest.fixture(scope="module")
def keys(gpg, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pgp") / "keys"
    folder.mkdir()
    (folder / "ours.asc").write_bytes(gpg.secret("ours"))
    (folder / "vendor.asc").write_bytes(gpg.public("vendor"))
    (folder / "old.asc").write_bytes(b"".join(map(gpg.secret, ["rsa", "elgamal", "expired"])))
    (folder / "others.asc").write_bytes(gpg.public("expired") + gpg.revoked("revoked"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PGP_OURS", PASSPHRASES["ours"])
        patch.setenv("PGP_NEXT", PASSPHRASES["next"] + "\n")
        patch.setenv("PGP_KEY", gpg.secret("next").decode())
        yield folder


@pytest.fixture(scope="module")
def read(keys):
    return reader(
        keys,
        key=["ours.asc", "old.asc", "${PGP_KEY}"],
        passphrase=["${PGP_NEXT}", "${PGP_OURS}"],
        signed_by=["vendor.asc", "others.asc"],
    )


@pytest.fixture
def site(embedded, keys):
    shutil.copytree(keys, embedded.root / "keys")
    embedded.config(files="inbox/*", decrypt=ENTRY, retries=0)
    return embedded


@pytest.fixture
def web():
    with Web() as server:
        yield server


def flipped(message, at):
    return message[:at] + bytes([message[at] ^ 1]) + message[at + 1 :]


def sealed(gpg, packets):
    """Encrypt packets as they are."""
    return gpg.message(packets, "--no-literal", "-z0", by=None)


def signed(gpg):
    return gpg.message(TEXT, "-z0", to=None)


READ = {
    **{name: lambda g, name=name: g.message(TEXT, to=name) for name in ("ours", "next", "rsa", "elgamal")},
    **{name: lambda g, name=name: g.message(TEXT, f"--compress-algo={name}") for name in ("none", "zip", "bzip2")},
    "OCB": lambda g: g.with_ocb(signed(g)),
    "our expired key": lambda g: g.message(TEXT, BEFORE_EXPIRY, to="expired"),
    "armour with CRLF": lambda g: g.message(TEXT, "--armor").replace(b"\n", b"\r\n"),
    "armour with a BOM": lambda g: b"\xef\xbb\xbf" + g.message(TEXT, "--armor"),
    "armour in a letter": lambda g: "Über\n\n".encode() + g.message(TEXT, "--armor") + b"\n-- \nSales\n",
    "hidden recipient": lambda g: g.message(TEXT, "--throw-keyids", to="next"),
    "a further recipient": lambda g: g.message(TEXT, "--recipient", g.key("stranger")),
    "a further signer": lambda g: g.message(TEXT, "--local-user", g.key("stranger")),
    "for your eyes only": lambda g: g.message(TEXT, "--for-your-eyes-only"),
    "signed, then encrypted": lambda g: sealed(g, signed(g)),
}
REFUSED = {
    "cut off": (lambda g: g.message(TEXT)[:-5000], "cut off"),
    "last byte lost": (lambda g: g.message(TEXT, "-z0")[:-1], "cut off"),
    "cut in its header": (lambda g: g.message(TEXT)[:40], "cut off"),
    "cut armour": (lambda g: g.message(TEXT, "--armor")[:-5000], "cut off"),
    "changed": (lambda g: flipped(g.message(TEXT, "-z0"), 9000), "damaged"),
    "OCB without its last tag": (lambda g: g.with_ocb(signed(g))[:-16], "damaged"),
    "changed OCB": (lambda g: flipped(g.with_ocb(signed(g)), 9000), "damaged"),
    "no MDC": (lambda g: g.message(TEXT, "--rfc2440", "--cipher-algo=AES"), "no integrity check"),
    "empty": (lambda g: b"", "is empty"),
    "plain with a BOM": (lambda g: b"\xef\xbb\xbf" + TEXT, "not encrypted"),
    "only signed, in armour": (lambda g: g.message(TEXT, "--armor", to=None), "not encrypted"),
    "cut before it was sealed": (lambda g: sealed(g, g.gpg("--store", "-z0", stdin=TEXT)[:-5000]), "damaged"),
    "plain": (lambda g: TEXT, "not encrypted"),
    "only signed": (signed, "not encrypted"),
    "by password": (lambda g: g.gpg("--symmetric", "--s2k-count=65536", stdin=TEXT, name="ours"), "password"),
    "for a stranger": (lambda g: g.message(TEXT, to="stranger"), r"another key \([0-9A-F]{16}\)"),
    "for a hidden stranger": (lambda g: g.message(TEXT, "--throw-keyids", to="stranger"), "another key"),
    "unsigned": (lambda g: g.message(TEXT, by=None), "not signed"),
    "by a stranger": (lambda g: g.message(TEXT, by="stranger"), "not in `signed_by`"),
    "by us": (lambda g: g.message(TEXT, by="ours"), "not in `signed_by`"),
    "bad signature": (lambda g: sealed(g, flipped(signed(g), 9000)), "does not match"),
    "revoked signer": (lambda g: g.message(TEXT, by="revoked"), "is revoked"),
    "expired signer": (lambda g: g.message(TEXT, BEFORE_EXPIRY, by="expired"), "has expired"),
    "text appended": (lambda g: g.message(TEXT) + b"9,more\n", "not exactly one message"),
    "rows after armour": (lambda g: g.message(TEXT, "--armor") + TEXT, "not exactly one message"),
    "binary after armour": (lambda g: g.message(TEXT, "--armor") + g.message(b"9"), "not exactly one message"),
    "two armoured, apart": (lambda g: b"and\n".join([g.message(b"9", "--armor")] * 2), "not exactly one message"),
    "packet appended": (lambda g: g.message(TEXT) + g.gpg("--store", stdin=b"9,more\n"), "not exactly one message"),
    "packet inside": (
        lambda g: sealed(g, signed(g) + g.gpg("--store", "-z0", stdin=b"9,more\n")),
        "not exactly one message",
    ),
    "two messages": (lambda g: g.message(TEXT) * 2, "not exactly one message"),
    "two armoured": (lambda g: g.message(TEXT, "--armor") * 2, "not exactly one message"),
}


@pytest.mark.parametrize("case", READ)
def test_what_senders_make_is_read(gpg, read, case):
    assert read(READ[case](gpg)) == TEXT


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_file_is_refused_with_its_cause(gpg, read, case):
    make, cause = REFUSED[case]
    with pytest.raises(RefusedError, match=f"a.csv.gpg was not taken. .*{cause}"):
        read(make(gpg))


def test_without_signed_by_any_signer_will_do_and_no_damage(gpg, keys):
    read = reader(keys, key="ours.asc", passphrase="${PGP_OURS}")
    assert read(gpg.message(TEXT, by="stranger")) == read(gpg.message(TEXT, by=None)) == TEXT
    assert read(gpg.message(b"", by=None)) == b""
    for case in (
        "cut off",
        "last byte lost",
        "changed",
        "cut before it was sealed",
        "no MDC",
        "only signed",
        "rows after armour",
        "two armoured, apart",
        "packet inside",
    ):
        with pytest.raises(RefusedError, match=REFUSED[case][1]):
            read(REFUSED[case][0](gpg))


@pytest.mark.parametrize("options", [[], ["--throw-keyids"]])
def test_damage_under_ocb_is_found_without_a_signature(gpg, keys, options):
    read = reader(keys, key=["${PGP_KEY}", "ours.asc"], passphrase=["${PGP_OURS}", "${PGP_NEXT}"])
    message = gpg.with_ocb(gpg.gpg("--store", "-z0", stdin=TEXT), *options)
    assert read(message) == TEXT
    start = 2 + message[1] + 25  # of the first chunk
    cuts = [message[:end] for end in (-1, -16, -32, start + 4112, start + 4128)]
    for damaged in *cuts, *(flipped(message, at) for at in (start + 50, 9000, len(message) - 20, len(message) - 2)):
        with pytest.raises(RefusedError, match="damaged"):
            read(damaged)


@pytest.mark.parametrize("error", [ChangingError("It grows."), LoginError("Refused.")])
def test_the_origins_error_wins_over_cut_off(gpg, read, error):
    with pytest.raises(type(error)) as raised:
        read(gpg.message(TEXT)[:5000], error)
    assert raised.value is error


def test_a_bomb_is_refused(gpg, read, monkeypatch):
    monkeypatch.setattr(expansion, "ALWAYS_ALLOWED_BYTES", 1 << 20)
    with pytest.raises(RefusedError, match="expands past the limit"):
        read(gpg.message(bytes(5 << 20)))


@pytest.mark.parametrize(
    ("entry", "fault"),
    [
        ({"key": "${PGP_KEY}", "passphrase": "${PGP_OURS}"}, "cannot unlock ${PGP_KEY}: its `passphrase` is wrong"),
        ({"key": "ours.asc"}, "`passphrase` is missing"),
        ({"key": "vendor.asc"}, "no secret key that can decrypt in vendor.asc"),
        ({"key": "${PGP_OURS}"}, "cannot read ${PGP_OURS}: No such file"),
        ({"key": "old.asc", "signed_by": __file__}, "finds no PGP key"),
    ],
)
def test_a_fault_of_our_keys_is_named(keys, entry, fault):
    with pytest.raises(OriginError) as raised:
        reader(keys, **entry)()
    assert fault in str(raised.value) and not isinstance(raised.value, RefusedError)


def test_a_missing_gpg_is_named(keys, monkeypatch):
    monkeypatch.setenv("PATH", str(keys))
    with pytest.raises(OriginError, match="needs GnuPG"):
        reader(keys, key="old.asc")()


def test_neither_keys_nor_agent_outlive_a_killed_process(keys, tmp_path, monkeypatch):
    (long := tmp_path / ("x" * 120)).mkdir()
    monkeypatch.setenv("TMPDIR", str(long))
    code = """import os, pathlib
from tallybook.adapters.origins.keyring import Decrypt, Keyring
keyring = Keyring(Decrypt(key="ours.asc", passphrase="${PGP_OURS}"), pathlib.Path())
print(keyring.environment["GNUPGHOME"], keyring._lines(["gpg-connect-agent"], b"GETINFO pid")[0][2:], flush=True)
os.killpg(0, 9)"""
    said = subprocess.run([sys.executable, "-c", code], cwd=keys, capture_output=True, start_new_session=True)
    home, agent = said.stdout.decode().split()
    deadline = time.monotonic() + 30
    while Path(home).exists() or Path(f"/proc/{agent}/cwd").exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_bad_file_leaves_nothing_stops_no_other_and_loads_once_mended(gpg, site):
    site.put("t_2024-01-01.csv.gz.GPG", gpg.message(gzip.compress(ids(1, 2).encode())))
    site.put("t_2024-01-02.csv.pgp", gpg.message(TEXT * 50, "-z0", by="stranger"))
    site.put("t_2024-01-03.csv", gpg.message(ids(1, 3).encode()))
    assert "t_2024-01-02.csv.pgp was not taken. It is signed by the key" in site.run(code=1)
    assert len(site.show()) == 3 and "t_2024-01-02.csv.pgp was not taken" in site.cli("status").output
    stored = b"".join(contents(site.root / "data").values())
    assert b"plain49" not in stored and b"PRIVATE" not in stored and PASSPHRASES["ours"].encode() not in stored
    site.put("t_2024-01-02.csv.pgp", gpg.message(ids(1, 2).encode(), to="next"))
    site.config(files="inbox/*", decrypt=ENTRY | {"key": "${PGP_KEY}", "passphrase": "${PGP_NEXT}"})
    site.run()  # the replaced key's files are not fetched again
    names = [row["name"] for row in site.read("status", "t")]
    assert sorted(names) == ["t_2024-01-01.csv.gz", "t_2024-01-02.csv", "t_2024-01-03.csv"]


def test_a_wrong_passphrase_is_one_error_which_doctor_finds_before_any_file(gpg, site):
    site.config(files="inbox/*", decrypt=ENTRY | {"passphrase": "${PGP_NEXT}"})
    assert "cannot unlock" in site.cli("doctor", code=1).output
    for day in 1, 2:
        site.put(f"t_2024-01-0{day}.csv.gpg", gpg.message(TEXT))
    assert site.run(code=1).count("cannot unlock") == 1


def test_a_key_in_the_config_is_refused_and_not_shown(gpg, site):
    site.config(decrypt={"key": (key := gpg.secret("ours").decode())})
    said = site.run(code=2)
    assert "does not belong in a config" in said and key.splitlines()[2] not in said


def test_a_source_gains_decrypt_and_two_files_of_one_name_hide_nothing(gpg, site):
    site.config(decrypt=None)
    site.put("t_2024-01-01.csv", ids(1, 1))
    site.run()
    site.config(files="inbox/*", decrypt=ENTRY)
    site.put("t_2024-01-02.csv.gpg", gpg.message(ids(1, 2).encode()))
    site.put("t_2024-01-02.csv.asc", gpg.message(ids(1, 3).encode(), "--armor"))
    assert "t_2024-01-02.csv.asc and t_2024-01-02.csv.gpg would be one delivery" in site.run(code=1)
    (site.root / "inbox/t_2024-01-02.csv.gpg").unlink()
    site.run()
    assert len(site.show()) == 3 and len(site.read("status", "t")) == 2


@pytest.mark.parametrize("is_dated_url", [False, True])
def test_files_that_failed_without_decrypt_load_with_it(gpg, site, web, is_dated_url):
    for day in 1, 2:
        message = gpg.message(ids(day, day).encode(), *["--armor"] * (day - 1)) + b"Regards\n" * (day - 1)
        site.put(name := f"t_2024-01-0{day}.csv.gpg", message)
        web.routes[f"/{name}"] = Reply(message, headers={"ETag": '"1"'})
    dated = {"files": web.url + "/t_%Y-%m-%d.csv.gpg", "start": "2024-01-01", "end": "2024-01-02"}
    site.config(**dated if is_dated_url else {}, load="delta", decrypt=None)
    assert "Give the source `decrypt`" in site.run(code=1)
    site.config(decrypt=ENTRY)
    assert "t_2024-01-02.csv.gpg has text outside its PGP message" in site.run()
    assert [row["status"] for row in site.read("status", "t")] == ["loaded", "retracted"] * 2
    assert len(site.show()) == 2


def test_a_file_on_a_server_is_downloaded_once(gpg, site, monkeypatch):
    monkeypatch.setenv("HOME", str(site.root))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.setenv("FEED_PASSWORD", SFTP_PASSWORD)
    site.put("t_2024-01-01.csv.gpg", gpg.message(ids(1, 2).encode()), "2024-01-01T00:00:00+00:00")
    server, reads = SftpServer(site.root / "inbox"), []
    try:
        login = {"password": "${FEED_PASSWORD}", "host_key": server.public_key}
        site.config(files=f"sftp://feed@127.0.0.1:{server.port}/*.gpg", sftp=login)
        site.run()
        server.on_read = reads.append
        site.run()
    finally:
        server.stop()
    assert len(site.show()) == 2 and not reads


def test_what_a_killed_preview_had_decrypted_is_removed_by_the_next_reader(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with reader_folder() as live:
        for name in "killed", "new":
            (tmp_path / f"{READER_PREFIX}{name}").mkdir()
        for folder in live, tmp_path / f"{READER_PREFIX}killed":
            (folder / "1.raw").write_bytes(TEXT)
            os.utime(folder, (0, 0))
        with reader_folder() as next_one:
            assert set(tmp_path.iterdir()) == {live, next_one, tmp_path / f"{READER_PREFIX}new"}


def test_erase_rebuild_and_a_restore_need_no_key(gpg, site):
    site.config(files="inbox/*.csv.gpg", decrypt=ENTRY)
    site.put("t_2024-01-01.csv.gpg", gpg.message(b"id,v\n1,kept\n2,forgotten\n"))
    site.run()
    shutil.rmtree(site.root / "keys")
    site.cli("erase", "t", "--key", "2", "--confirm")
    site.cli("rebuild", "t")
    for store in (site.root / "data").glob("*.*"):
        store.unlink()
    site.run()
    assert site.show() == [(1, "kept")] and b"forgotten" not in b"".join(contents(site.root / "data").values())
    with (project := Project(site.root)).ledger() as ledger:
        assert has_delivered(project.source("t"), site.root, ledger.entries("t"))


def test_preview_takes_either_name_a_path_or_an_upload(gpg, site, tmp_path):
    site.put("t_2024-01-01.csv.gpg", message := gpg.message(ids(1, 2).encode()))
    (elsewhere := tmp_path / "t_2024-01-01.csv.pgp").write_bytes(message)
    for file in "t_2024-01-01.csv", "t_2024-01-01.csv.gpg", site.root / "inbox/t_2024-01-01.csv.gpg", elsewhere:
        assert "t_2024-01-01.csv would be loaded" in site.cli("preview", "t", str(file)).output
    with (project := Project(site.root)).open_stores() as stores:
        found, _ = try_upload(project, stores, "t", "t_2024-01-01.csv.asc", io.BytesIO(message))
    assert (found.delivery.name, found.status) == ("t_2024-01-01.csv", "loaded")


@pytest.mark.parametrize("marker", ["_SUCCESS", "done.gpg"])
def test_each_part_is_decrypted_and_the_marker_is_not(gpg, site, marker):
    site.config(files="inbox/*/*.gpg", parts=marker, decrypt=ENTRY)
    for number in 1, 2:
        site.put(f"2024-01-01/{number}.csv.gpg", gpg.message(ids(number, number).encode()))
    site.put(f"2024-01-01/{marker}", "")
    site.run()
    assert len(site.show()) == 2


def test_what_hooks_fetch_is_decrypted(gpg, site):
    site.config(files=None, decrypt=ENTRY)
    site.put("t_2024-01-01.csv.gpg", gpg.message(ids(1, 2).encode()))
    (site.root / "source_defs").mkdir(exist_ok=True)
    (site.root / "source_defs/t.py").write_text("def list_files():\n    return ['inbox/t_2024-01-01.csv.gpg']\n")
    site.run()
    assert len(site.show()) == 2


@pytest.mark.parametrize("kind", ["url", "dated", "page"])
def test_a_web_origin_knows_a_file_by_its_own_name(gpg, site, web, kind):
    path, message = "/t_2024-01-01.csv.gpg", gpg.message(ids(1, 2).encode())
    web.routes[path] = Reply(message, headers={"ETag": '"1"'})
    web.routes["/"] = Reply(f'<a href="{path}">'.encode())
    entries = {
        "url": {"files": web.url + path},
        "dated": {"files": web.url + "/t_%Y-%m-%d.csv.gpg", "start": "2024-01-01", "end": "2024-01-01"},
        "page": {"files": None, "page": {"url": web.url + "/", "links": "*.gpg"}},
    }
    site.config(**entries[kind], decrypt=ENTRY)
    assert "would be loaded" in site.cli("preview", "t", "t_2024-01-01.csv").output
    site.run()
    web.requests.clear()
    site.run()
    asked = [(r.method, r.headers.get("If-None-Match")) for r in web.requests if r.path == path]
    assert asked == ([] if kind == "dated" else [("HEAD", '"1"')]) and len(site.show()) == 2


def test_the_sensor_reports_a_bad_file_and_leaves_it_until_a_key_changes(gpg, site):
    site.put("t_2024-01-01.csv.gpg", gpg.message(ids(1, 1).encode(), by="stranger"))
    site.put("t_2024-01-02.csv.gpg", gpg.message(ids(1, 2).encode()))
    with dg.DagsterInstance.ephemeral(settings={"telemetry": {"enabled": False}}) as instance:
        dagster = Orchestrator(site, instance)
        with patch("tallybook.orchestration.memory.FIRST_RETRY", 0):
            assert not dagster.settle()[0].success and len(site.show()) == 2
            assert "t_2024-01-01.csv.gpg was not taken" in dagster.last_tick.skip_message
            (site.root / "keys/vendor.asc").write_bytes(gpg.public("stranger"))
            # The good file shared the failed run, so it gets one of its own, which clears Dagster's banner.
            assert [result.success for result in dagster.settle()] == [True, True]
    assert len(site.read("status", "t")) == 2


def test_each_mailed_version_of_a_name_is_a_delivery(gpg, site, dovecot, monkeypatch):
    monkeypatch.setenv("MAIL_PASSWORD", PASSWORD)
    inbox = dovecot.inbox()
    site.config(files=None, mail=inbox.entry | {"attachments": "t.csv.*"})
    for day, ending in enumerate(["gpg", "gpg", "pgp"], 1):
        inbox.put(mail({f"t.csv.{ending}": gpg.message(ids(1, day).encode())}, day))
    site.run()
    site.run()
    assert [(row["name"], row["status"]) for row in site.read("status", "t")] == [("t.csv", "loaded")] * 3


class TestContract(OriginSuite):
    @pytest.fixture
    def entries(self, keys, tmp_path):
        return {
            "files": f"{tmp_path}/*.gpg",
            "decrypt": ENTRY | {"key": keys / "ours.asc", "signed_by": keys / "vendor.asc"},
        }

    @pytest.fixture
    def deliver(self, gpg, tmp_path):
        return lambda content: (tmp_path / "t.csv.gpg").write_bytes(gpg.message(content))
