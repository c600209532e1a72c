"""Old raw files are stored compressed, and everything that reads them gets the same bytes."""

import bz2
import gzip
import io
import os
import pty
import random
import subprocess
import zipfile

import pytest

import tallybook
from support.crashes import run_until
from support.site import Site, ids
from support.stores import Embedded
from tallybook.adapters.lake import bzip2, raw_files, source_lake
from tallybook.adapters.lake.folder import FolderStore
from tallybook.errors import UsageError
from tallybook.project import Project
from tallybook.project.delivery_log import DeliveryLog
from tallybook.service.upkeep import compacting, compaction

SECRET = "70707,Zanzibar\n"
FILES = {f"t_2024-01-0{day}.csv": ids(1, 600 + day) + SECRET for day in (1, 2, 3)}
FIRST, SECOND, THIRD = FILES


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    monkeypatch.setattr(bzip2, "PIECE_BYTES", 2000)


def load(site):
    for name, content in FILES.items():
        site.put(name, content)
    site.run()
    return site


def raw_keys(site):
    return [key for key in site.stores.lake_keys() if "/raw/" in key]


def stored(site):
    return [key.rpartition("/")[2] for key in raw_keys(site)]


def holders(site):
    files = {key: site.stores.read_lake(key) for key in site.stores.lake_keys()}
    return [key for key, data in files.items() if b"Zanzibar" in (bz2.decompress(data) if ".bz2" in key else data)]


def meanwhile(monkeypatch, action):
    """Call `action` once, when the files have been compressed but not swapped in."""
    compress, actions = compaction.Compactor._compress, [action]

    def interrupted(*arguments):
        compress(*arguments)
        while actions:
            actions.pop()()

    monkeypatch.setattr(compaction.Compactor, "_compress", interrupted)


@pytest.mark.parametrize("size", [1, 1999, 2000, 2001, 50_000])
def test_any_bytes_come_back_through_our_reader_and_the_standard_one(size):
    content = random.Random(size).randbytes(size // 2) + (bzip2.STREAM_START * size)[: size - size // 2]
    ours = b"".join(bzip2.compress(io.BytesIO(content), 2))
    assert bz2.decompress(ours) == content
    for packed in ours, bz2.compress(content):
        pieces = list(bzip2.decompress(io.BytesIO(packed), 2))
        assert b"".join(pieces) == content and max(map(len, pieces)) <= 2000


def test_old_files_are_compressed_and_nothing_else_changes(site):
    def state():
        others = {key: site.stores.read_lake(key) for key in site.stores.lake_keys() if "/raw/" not in key}
        return others, site.read("status", "t"), site.history()

    before = load(site) and state()
    assert stored(site) == list(FILES)  # a run that loads compresses nothing
    assert "Compressed 2 old raw files from 10.4 kB to " in site.cli("compact").stdout
    assert stored(site) == [f"{FIRST}.bz2", f"{SECOND}.bz2", THIRD]
    assert bz2.decompress(site.stores.read_lake(raw_keys(site)[0])).decode() == FILES[FIRST]
    assert state() == before
    assert "nothing to compress" in site.cli("compact", "t").stdout
    assert {name: site.cli("raw", "t", name).stdout for name in FILES} == FILES
    site.cli("verify")
    site.cli("rebuild", "t")
    site.config(columns={"id": "integer", "v": "text", "w": {"type": "text", "optional": True}})
    site.cli("plan")
    site.run()
    assert [row[:-1] for row in site.history()] == before[2]
    site.cli("rename", "t", "u")
    site.cli("verify")
    assert site.cli("raw", "u", FIRST).stdout == FILES[FIRST]
    assert stored(site) == [f"{FIRST}.bz2", f"{SECOND}.bz2", THIRD]


def test_waiting_small_and_binary_files_stay_and_are_not_tried_again(embedded, monkeypatch):
    noise = "".join(f"{n},{random.Random(n).randbytes(12).hex()}\n" for n in range(1, 601))
    embedded.day(1, ids(1, 3))
    embedded.day(2, gzip.compress(f"id,v\n{noise}".encode()))  # its name does not tell
    embedded.day(3, ids(1, 600).encode("utf-16"))
    embedded.day(4, ids(5000, 5600))  # held
    embedded.day(5, ids(1, 601))
    embedded.run(code=1)
    embedded.cli("compact")
    assert [name for name in stored(embedded) if name.endswith(".bz2")] == [f"{THIRD}.bz2"]
    monkeypatch.setattr(compaction.Compactor, "compact", lambda *_: pytest.fail("a file was tried again"))
    embedded.cli("compact")
    embedded.run(code=1)


def test_a_run_with_nothing_new_compresses_until_its_time_is_up(embedded, monkeypatch):
    monkeypatch.setattr(compacting, "HINT_BYTES", 10_000)
    monkeypatch.setattr(compacting, "IDLE_SECONDS", 0)
    for name, content in FILES.items():
        embedded.put(name, content)
        assert ("10.4 kB of old raw files can be compressed" in embedded.run()) == (name == THIRD)
    embedded.stores.drop("warehouse")
    assert "Compressed" not in embedded.run()  # it has restored the warehouse
    with monkeypatch.context() as patch:
        patch.setattr(compacting, "IDLE_MAX_BYTES", 5000)
        assert "Compressed" not in embedded.run()
    assert "Compressed 1 old raw file" in embedded.run()
    assert stored(embedded) == [f"{FIRST}.bz2", SECOND, THIRD]


def test_a_project_that_only_restores_from_a_lake_leaves_it_alone(embedded, tmp_path_factory):
    other = Site(root := tmp_path_factory.mktemp("other"), Embedded(root))
    other.settings(lake=str(load(embedded).root / "data/lake"))
    other.run()
    other.run()
    assert (other.show(), stored(embedded)) == (embedded.show(), list(FILES))


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: data[:99] + b"?" + data[100:], lambda _: bz2.compress(b"id,v\n")]
)
def test_a_damaged_compressed_file_is_found_and_its_backup_repairs_it(embedded, damage):
    load(embedded).cli("compact")
    key = raw_keys(embedded)[0]
    embedded.stores.write_lake(key, damage(embedded.stores.read_lake(key)))
    assert f"{key} no longer has its checksum" in embedded.cli("verify", code=1).output
    assert embedded.cli("raw", "t", FIRST, code=1).stdout == ""
    embedded.stores.write_lake(key.removesuffix(".bz2"), FILES[FIRST].encode())
    embedded.cli("compact")
    assert raw_keys(embedded)[0] == key
    embedded.cli("verify")


def test_a_damaged_original_is_reported_and_kept(embedded):
    key = raw_keys(load(embedded))[0]
    embedded.stores.write_lake(key, FILES[SECOND].encode())
    assert f"{key} no longer has its checksum" in embedded.cli("compact", code=1).stderr
    assert stored(embedded) == [FIRST, f"{SECOND}.bz2", THIRD]
    assert "checksum" not in embedded.run()
    embedded.stores.write_lake(key, FILES[FIRST].encode())
    assert "Compressed 1 " in embedded.cli("compact").stdout


def test_an_original_stays_if_its_compressed_file_would_not_give_it_back(embedded, monkeypatch):
    monkeypatch.setattr(bzip2, "compress", lambda original, _: [bz2.compress(original.read()[:-1])])
    load(embedded).cli("compact")
    assert stored(embedded) == list(FILES)


@pytest.mark.parametrize("is_concurrent", [False, True])
def test_no_copy_of_erased_or_purged_rows_survives(site, monkeypatch, is_concurrent):
    def destroy():
        site.cli("purge", "t", SECOND, "--confirm")
        site.cli("erase", "t", "--key", 70707, "--confirm")
        assert holders(site) == []

    load(site)
    if is_concurrent:
        meanwhile(monkeypatch, destroy)
    site.cli("compact")
    if not is_concurrent:
        destroy()
    assert (holders(site), stored(site)) == ([], [FIRST, THIRD])
    site.cli("compact")
    assert stored(site) == [f"{FIRST}.bz2", THIRD]
    written = site.cli("raw", "t", FIRST)
    assert written.stdout.strip() == ids(1, 601).strip() and "without 1 erased row" in written.stderr
    assert "was purged" in site.cli("raw", "t", SECOND, code=2).stderr
    site.cli("verify")


def test_a_source_that_is_removed_meanwhile_does_not_come_back(embedded, monkeypatch):
    meanwhile(monkeypatch, lambda: embedded.cli("remove", "t", "--confirm"))
    assert "removed meanwhile" in load(embedded).cli("compact", code=2).stderr
    assert not (embedded.root / "data/lake/t").exists()


def test_a_crash_before_or_after_storing_a_file_loses_nothing(embedded, monkeypatch):
    load(embedded)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(FolderStore, "remove", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        tallybook.open(embedded.root).compact()
    assert stored(embedded) == [FIRST, f"{FIRST}.bz2", SECOND, THIRD]
    embedded.cli("verify")
    run_until(embedded, ["compact"], point=1)  # killed before it stores the compressed file again
    assert {name: embedded.cli("raw", "t", name).stdout for name in FILES} == FILES
    embedded.cli("compact")
    assert stored(embedded) == [f"{FIRST}.bz2", f"{SECOND}.bz2", THIRD]
    assert not (embedded.root / "data/lake/t/tmp").exists()
    embedded.cli("verify")


def test_a_reader_without_the_lock_keeps_its_file(embedded):
    project = Project(load(embedded).root)
    with (store := project.store()).scratch(None):
        log = DeliveryLog(store, project.source("t"))
        path = log.raw_file(log.timeline.by_sqn[1])
        embedded.cli("compact")
        assert (path.name, path.read_text()) == (FIRST, FILES[FIRST])
        assert log.raw_file(log.timeline.by_sqn[2]).read_text() == FILES[SECOND]


def test_an_environment_takes_no_compaction_of_its_base_for_an_erasure(embedded):
    embedded.settings(environments={"dev": {"based_on": "default"}})
    load(embedded).cli("run", "--env", "dev")
    own = {path: path.read_bytes() for path in embedded.root.glob("data/environments/**/t/manifests/*")}
    embedded.cli("compact")
    assert "nothing new" in embedded.cli("run", "--env", "dev").output
    assert own and own == {path: path.read_bytes() for path in own}
    embedded.cli("rebuild", "t", "--env", "dev")
    assert tallybook.open(embedded.root, env="dev").raw("t", FIRST).decode() == FILES[FIRST]


def test_a_hook_gets_the_original_and_copies_do_not_pile_up(embedded, monkeypatch):
    (embedded.root / "source_defs").mkdir()
    (embedded.root / "source_defs/t.py").write_text(
        "import pathlib, pandas as pd\n"
        "def wrangle(file):\n"
        "    copies = len(list(pathlib.Path('data/lake/t/tmp').glob('*/copy-*/*')))\n"
        "    return pd.read_csv(file).assign(v=f'{pathlib.Path(file).name} {copies <= 1}')\n"
    )
    monkeypatch.setattr(source_lake, "MAX_KEPT_BYTES", 0)
    before = load(embedded).history()
    embedded.cli("compact")
    embedded.cli("rebuild", "t")
    assert embedded.history() == before and before[0][-1] == f"{FIRST} True"


def test_a_copy_in_use_outlasts_the_reading_of_others(embedded, monkeypatch):
    monkeypatch.setattr(source_lake, "MAX_KEPT_BYTES", 0)
    load(embedded).cli("compact")
    project = Project(embedded.root)
    with (store := project.store()).scratch(None):
        log = DeliveryLog(store, project.source("t"))
        first, *others = log.timeline.by_sqn.values()
        paths = [log.raw_file(first)]
        for delivery in others:
            with log.lake.scope():
                paths.append(log.raw_file(delivery))
        assert [path.exists() for path in paths] == [True, False, True]


def test_a_delivery_in_parts_is_compressed_and_written_out_as_a_zip(embedded):
    embedded.config(files="inbox/*/part-*", parts="_SUCCESS")
    parts = {"part-0.csv": ids(1, 600), "part-1.csv": ids(601, 1200)}
    for day in "2024-01-01", "2024-01-02":
        for name, content in (parts | {"_SUCCESS": ""}).items():
            embedded.put(f"{day}/{name}", content + f"{day[-1]}0{name[5]}000,x\n" * bool(content))
    embedded.run()
    before = embedded.history()
    embedded.cli("compact")
    assert stored(embedded) == ["2024-01-01.bz2", "2024-01-02"]
    written = embedded.cli("raw", "t", "2024-01-01")
    assert zipfile.ZipFile(io.BytesIO(written.stdout_bytes)).read("part-0.csv").decode().startswith(ids(1, 600))
    assert "a zip" in written.stderr
    embedded.cli("rebuild", "t")
    assert embedded.history() == before


def test_a_file_that_an_erasure_has_made_small_stays(embedded):
    for day in 1, 2:
        embedded.day(day, ids(1, 100 + day) + f"70707,{'z' * raw_files.MIN_BYTES}\n")
    embedded.run()
    embedded.cli("erase", "t", "--key", 70707, "--confirm")
    embedded.cli("compact")
    assert stored(embedded) == [FIRST, SECOND]


def test_raw_leaves_no_copy_if_it_is_killed_while_a_pipe_is_full(embedded, tmp_path_factory):
    for day in 1, 2:
        embedded.day(day, ids(1, 20_000 + day))
    embedded.run()
    embedded.cli("compact")
    scratch = tmp_path_factory.mktemp("scratch")
    with embedded.spawn("raw", "t", FIRST, env=os.environ | {"TMPDIR": str(scratch)}) as process:
        assert process.stdout.readline() == "id,v\n"
        process.kill()
    assert list(scratch.rglob("*.csv")) == []


def test_raw_writes_the_chosen_version_to_a_file(embedded):
    for content in "id,v\r\n1,a\r\n", "id,v\n1,b\n":
        embedded.day(1, content)
        embedded.run()
    assert embedded.cli("raw", "t", FIRST, "--sqn", 1, "--output", "out.csv").output == ""
    assert (embedded.root / "out.csv").read_bytes() == b"id,v\r\n1,a\r\n"
    assert tallybook.open(embedded.root).raw("t", FIRST) == b"id,v\n1,b\n"
    with pytest.raises(UsageError, match="no delivery"):
        tallybook.open(embedded.root).raw("t", "other.csv")


@pytest.mark.parametrize(
    ("cell", "options", "code"), [("é", [], 0), ("\x1b[2J", [], 2), ("\x9b2J", ["--output", "/dev/stdout"], 2)]
)
def test_raw_sends_a_terminal_only_plain_text(embedded, cell, options, code):
    embedded.day(1, f"id,v\r\n1,{cell}\r\n")
    embedded.run(code=None)
    screen, terminal = pty.openpty()
    process = embedded.spawn("raw", "t", FIRST, *options, stdout=terminal, stderr=subprocess.DEVNULL)
    assert process.wait() == code
    os.write(terminal, b"end")
    assert (cell.encode() in os.read(screen, 1000)) == (code == 0)
    os.close(screen)
    os.close(terminal)
