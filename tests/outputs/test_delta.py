"""The Delta output in a folder: how its files are laid out, what others may do to them, and how they are removed."""

import os
import shutil
from datetime import timedelta
from itertools import count
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from support.lakehouse import clickhouse
from tallybook.adapters.outputs.delta.output import MAX_SMALL_FILES, DeltaOutput
from tallybook.adapters.outputs.folders import LocalFolder, open_folder
from tallybook.config.configs import Configs
from tallybook.config.outputs import read_outputs
from tallybook.plugins import Change, ForeignTableError, Found, OutputError, Rows, TableError, Tail
from tallybook.testing import OutputSuite
from tallybook.testing.outputs import (
    TABLE,
    VERSIONS,
    contents_of,
    day,
    files_in,
    records_in,
    records_of,
    rows_of,
    versions,
    write,
)

FIRST = versions(("a", "Zebedee", 2), ("a", "2", 4), ("a", "3", None))
SECOND = versions(("a", "3", 5), ("a", "4", None))


@pytest.mark.slow
class TestDeltaInAFolder(OutputSuite):
    @pytest.fixture
    def entries(self):
        return {"delta": "tables é #1? [100%]"}

    @pytest.fixture
    def make_foreign_table(self, project, entries):
        def make(name):
            write_deltalake(project / "theirs", pa.table({"id": [1]}))
            shutil.move(project / "theirs", project / entries["delta"] / name)

        return make


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "tables" / TABLE


@pytest.fixture
def output(tmp_path):
    return DeltaOutput(LocalFolder(tmp_path / "tables"), tmp_path, timedelta(days=7))


def values(folder, version=None):
    return sorted(pa.table(DeltaTable(folder, version).scan())["v"].to_pylist())


def data_files(folder):
    return {Path(uri).name for uri in DeltaTable(folder).file_uris()}


def age(folder, days):
    for file in files_in(folder):
        os.utime(file, (then := file.stat().st_mtime - days * 86_400, then))


def clean_up_log(folder):
    (table := DeltaTable(folder)).create_checkpoint()
    for version in range(table.version()):
        (folder / f"_delta_log/{version:020}.json").unlink()


def test_a_daily_load_is_one_commit_that_leaves_the_past_alone(output, folder):
    write(output, FIRST, "first", None)
    before = data_files(folder)
    write(output, SECOND, "second", "first", Tail(day(5)))
    assert (DeltaTable(folder).version(), len(before & data_files(folder)), len(data_files(folder))) == (1, 1, 3)
    assert DeltaTable(folder).protocol()[:2] == (1, 2)
    assert records_of(clickhouse("deltaLake", folder).cast(VERSIONS)) == records_of(
        pa.concat_tables([FIRST[:2], SECOND])
    )


@pytest.mark.parametrize("kind", [pa.int64(), pa.date32()])
@pytest.mark.parametrize("start", [1, 3, 4])
def test_a_tail_may_go_by_a_number_or_a_date(output, kind, start):
    def table(*numbers):
        return pa.table({"n": pa.array(numbers, kind)})

    output.write(TABLE, Change(rows_of(table(1, 2, 3)), None, "first", None, ("n",), "n"))
    output.write(TABLE, Change(rows_of(table(9)), Tail(table(start)["n"][0].as_py()), "second", "first", ("n",), "n"))
    assert records_in(output, table()) == records_of(table(*range(1, start), 9))


def optimize(folder):
    DeltaTable(folder).optimize.compact()
    DeltaTable(folder).vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)


def comment(folder):
    DeltaTable(folder).alter.set_column_metadata("v", {"comment": "the value"})
    DeltaTable(folder).alter.set_table_description("versions")
    clean_up_log(folder)


@pytest.mark.parametrize("upkeep", [optimize, comment, clean_up_log])
def test_the_position_and_the_rows_outlast_upkeep_by_others(output, folder, upkeep):
    write(output, FIRST, "zero", None)
    output.mark(TABLE, "first", "zero")
    upkeep(folder)
    assert output.find(TABLE) == Found("first")
    write(output, SECOND, "second", "first", Tail(day(5)))
    assert (output.find(TABLE), values(folder)) == (Found("second"), ["2", "3", "4", "Zebedee"])


DAMAGES = {
    "delete": lambda folder: DeltaTable(folder).delete("v = 'Zebedee'"),
    "append": lambda folder: write_deltalake(folder, SECOND, mode="append"),
    "update, and a clean-up": lambda folder: (
        DeltaTable(folder).update(new_values={"v": "Zebedee"}),
        comment(folder),
    ),
    "new column": lambda folder: write_deltalake(folder, pa.table({"x": [1]})[:0], mode="append", schema_mode="merge"),
    "partitions": lambda folder: write_deltalake(
        folder, FIRST, mode="overwrite", schema_mode="overwrite", partition_by="v"
    ),
    "lost file": lambda folder: next(folder.glob("*.parquet")).unlink(),
    "cut file": lambda folder: next(folder.glob("*.parquet")).write_bytes(b"PAR1"),
    "lost state": lambda folder: shutil.rmtree(folder / "_tallybook"),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_table_is_not_intact_until_it_is_written_whole(output, folder, damage):
    write(output, FIRST, "first", None)
    DAMAGES[damage](folder)
    assert output.find(TABLE) == Found("first", is_intact=False)
    output.mark(TABLE, "marked", "first")
    assert output.find(TABLE) == Found("marked", is_intact=False)
    write(output, SECOND, "second", "marked")
    assert output.forget_past(TABLE) == []
    assert (output.find(TABLE), values(folder)) == (Found("second"), ["3", "4"])
    assert not [path for path in folder.rglob("*") if "Zebedee" in path.name]
    assert not [file for file in files_in(folder) if b"Zebedee" in contents_of(file)]


def test_a_commit_that_comes_second_changes_nothing(output, folder):
    def read_while_another_writes():
        write(output, FIRST[:1], "theirs", previous)
        return SECOND.to_reader()

    rows = Rows(SECOND.schema, len(SECOND), read_while_another_writes)
    for previous in None, "theirs":
        with pytest.raises(TableError, match="Someone else has changed"):
            output.write(TABLE, Change(rows, None, "ours", previous, ("id",), "valid_to"))
        assert (output.find(TABLE), values(folder)) == (Found("theirs"), ["Zebedee"])


def test_other_files_make_a_folder_foreign_and_stay_beside_our_table(output, folder):
    write(output, FIRST, "first", None)
    (folder / "notes.txt").write_text("mine")
    assert output.forget_past(TABLE) == []
    assert output.drop(TABLE) == [f"{folder} keeps files that are not the table's: notes.txt."]
    (folder / "mine.parquet").write_text("mine")
    for action in output.find, output.drop, output.forget_past, output.tidy:
        with pytest.raises(ForeignTableError):
            action(TABLE)
    assert sorted(path.name for path in folder.iterdir()) == ["mine.parquet", "notes.txt"]


@pytest.mark.parametrize("location", ["a%20b", "a\\b", "a\tb", "s3://bucket/a/../b"])
def test_a_path_that_the_library_would_misread_is_refused(tmp_path, location):
    with pytest.raises(OutputError, match="cannot use the path"):
        DeltaOutput(open_folder(location, tmp_path), tmp_path, timedelta())


@pytest.mark.parametrize(
    ("lake", "place", "is_refused"),
    [
        ("data/lake", "data/lake", True),
        ("data/lake", "data/x/../lake/t", True),
        ("s3://acme", "s3://acme/${PREFIX}", True),
        ("data/lake", "data", False),
        ("s3://acme/lake", "s3://acme/lakehouse", False),
    ],
)
def test_a_place_in_the_lake_is_refused(embedded, monkeypatch, lake, place, is_refused):
    monkeypatch.setenv("PREFIX", "tables")
    embedded.settings(lake=lake, outputs={"out": {"delta": place}})
    mistakes = read_outputs(Configs(embedded.root))[1]
    assert ["lies in the lake" in str(mistake) for mistake in mistakes.values()] == [True] * is_refused


def test_a_table_whose_log_is_damaged_can_be_dropped(output, folder):
    write(output, FIRST, "first", None)
    (folder / f"_delta_log/{0:020}.json").write_text('{"add": ')
    with pytest.raises(TableError, match="log of t_versions cannot be read"):
        output.find(TABLE)
    assert (output.drop(TABLE), folder.exists()) == ([], False)


def test_small_files_are_merged_without_changing_a_row(output, folder):
    write(output, versions(), "0", None)
    for number in range(1, MAX_SMALL_FILES + 2):
        rows = versions(("a", "ended", number), ("a", "live", None))
        write(output, rows, str(number), str(number - 1), Tail(day(number)))
    output.tidy(TABLE)
    assert (len(data_files(folder)), output.find(TABLE)) == (2, Found(str(number)))
    assert values(folder) == ["ended"] * number + ["live"]
    actions = (folder / f"_delta_log/{number + 1:020}.json").read_text()
    assert '"dataChange":false' in actions and '"dataChange":true' not in actions


def test_a_version_is_kept_for_its_days_after_it_was_replaced(output, folder):
    def tidy_writes():
        before = files_in(folder)
        output.tidy(TABLE)
        return files_in(folder) != before

    write(output, FIRST, "first", None)
    age(folder, 100)
    write(output, SECOND, "second", "first")
    age(folder, 6)
    write(output, versions(("a", "5", None)), "third", "second")
    assert not tidy_writes() and values(folder, 0) == ["2", "3", "Zebedee"]
    age(folder, 2)
    assert tidy_writes() and not tidy_writes()
    assert (values(folder, 1), output.find(TABLE)) == (["3", "4"], Found("third"))
    assert not [file for file in files_in(folder) if b"Zebedee" in contents_of(file)]
    age(folder, 6)
    assert tidy_writes() and not tidy_writes()
    assert (len([*folder.glob("*.parquet")]), len([*folder.glob("_tallybook/*.json")])) == (1, 1)
    assert clickhouse("deltaLake", folder)["v"].to_pylist() == ["5"]


def test_expiry_spares_what_no_delta_writer_has_named_and_an_erasure_spares_hidden_folders(output, folder):
    write(output, FIRST, "first", None)
    for name in "_mine", "empty":
        (folder / name).mkdir()
    hidden = shutil.copy(part := next(folder.glob("*.parquet")), folder / "_mine" / part.name)
    export = shutil.copy(part, folder / "export.parquet")
    write(output, SECOND, "second", "first")
    age(folder, 8)
    output.tidy(TABLE)
    assert [path.exists() for path in (part, export, hidden)] == [False, True, True]
    output.forget_past(TABLE)
    assert [path.exists() for path in (export, hidden, folder / "empty")] == [False, True, True]


def test_a_table_that_others_have_merged_stays_intact_when_their_commits_expire(output, folder, tmp_path):
    write(output, FIRST, "first", None)
    optimize(folder)
    age(folder, 8)
    output.tidy(TABLE)
    assert not (folder / f"_delta_log/{1:020}.json").exists() and output.find(TABLE) == Found("first")
    DeltaOutput(LocalFolder(folder.parent), tmp_path, timedelta(days=1)).tidy(TABLE)
    assert DeltaTable(folder).metadata().configuration["delta.deletedFileRetentionDuration"] == "interval 24 hours"


class Killed(BaseException):
    pass


def killed_at(step, action, monkeypatch):
    """Stop an action just before its nth change of a file, or just after a commit. Return whether it had so many."""
    steps = count()

    def stopping(real, each):
        def stand_in(self, subject, *arguments):
            for part in each(subject):
                if next(steps) == step:
                    raise Killed
                real(self, part, *arguments)

        return stand_in

    with monkeypatch.context() as patch:
        patch.setattr(LocalFolder, "flush", stopping(LocalFolder.flush, lambda keys: [keys]))
        patch.setattr(LocalFolder, "delete", stopping(LocalFolder.delete, lambda keys: [[key] for key in sorted(keys)]))
        try:
            action()
        except Killed:
            return True
    return False


@pytest.mark.slow
@pytest.mark.parametrize("action", ["first write", "forget_past", "drop"])
def test_a_kill_leaves_a_table_that_is_ours_and_can_be_cleaned(output, folder, monkeypatch, action):
    for step in count():
        shutil.rmtree(folder, ignore_errors=True)
        if action == "first write":
            is_killed = killed_at(step, lambda: write(output, FIRST, "first", None), monkeypatch)
        else:
            write(output, FIRST, "first", None)
            DeltaTable(folder).create_checkpoint()
            write(output, SECOND, "second", "first")
            is_killed = killed_at(step, lambda: getattr(output, action)(TABLE), monkeypatch)
        found = output.find(TABLE)
        if action == "forget_past":
            assert (found, values(folder)) == (Found("second"), ["3", "4"])
        else:
            if found and found.is_intact:
                assert len(values(folder)) == {"first": 3, "second": 2}[found.position]
            write(output, SECOND, "second", found and found.position)
        assert output.forget_past(TABLE) == []
        assert not [file for file in files_in(folder) if b"Zebedee" in contents_of(file)]
        if not is_killed:
            break
    assert step > 3
