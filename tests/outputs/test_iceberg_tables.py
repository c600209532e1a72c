"""The snapshots and files of an Iceberg table, as readers and other writers meet them."""

import shutil
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table.snapshots import Operation, Summary
from pyiceberg.table.update import AddSnapshotUpdate
from pyiceberg.types import LongType
from pyiceberg.utils.config import Config

from support.lakehouse import clickhouse
from tallybook.adapters.outputs import parquet
from tallybook.adapters.outputs.base import (
    Change,
    ForeignTableError,
    Found,
    InexactError,
    OutputContext,
    OutputError,
    Rows,
    TableError,
    Tail,
)
from tallybook.adapters.outputs.folders import LocalFolder
from tallybook.adapters.outputs.iceberg import upkeep
from tallybook.adapters.outputs.iceberg.entries import IcebergPlugin
from tallybook.testing.outputs import TABLE, contents_of, day, files_in, records_in, records_of, rows_of, versions

pytestmark = pytest.mark.slow

FIRST = versions(("a", "Zebedee", 2), ("a", "Zacharias", None), ("b", "1", None))
SECOND = versions(("b", "1", 3), ("b", "2", None))


class Lakehouse:
    """An output in a folder, and its table as other programs see it."""

    def __init__(self, root, name="default", **entries):
        self.properties = {"uri": f"sqlite:///{root}/catalog.db", "warehouse": f"file://{root}/open"}
        self.output = IcebergPlugin(iceberg=self.properties | {"name": name}, **entries).open(OutputContext(root, root))
        self.folder, self.position, self._name = root / "open/history" / TABLE, None, name

    def write(self, rows, start=None, ordered_by="valid_to"):
        position, tail = f"{self.position}+", None if start is None else Tail(start)
        self.output.write(TABLE, Change(rows_of(rows), tail, position, self.position, (), ordered_by))
        self.position = position

    @property
    def table(self):
        return SqlCatalog(self._name, **self.properties).load_table(("history", TABLE))

    def rows(self, **options):
        return records_of(self.table.scan(**options).to_arrow())

    def live_files(self):
        return {Path(task.file.file_path.removeprefix("file://")) for task in self.table.scan().plan_files()}

    def holds(self, text):
        return any(text.encode() in contents_of(file) for file in files_in(self.folder))


@pytest.fixture
def house(tmp_path):
    with closing((house := Lakehouse(tmp_path)).output):
        yield house


def compact(table):
    """Rewrite a table's files in one `replace` snapshot, as Spark or Athena would."""
    rows = table.scan().to_arrow()
    with table.transaction() as transaction:
        transaction.overwrite(rows)
        *_, last = (update.snapshot for update in transaction._updates if isinstance(update, AddSnapshotUpdate))
        changed = {"parent_snapshot_id": table.metadata.current_snapshot_id, "summary": Summary(Operation.REPLACE)}
        changed["sequence_number"] = table.metadata.next_sequence_number()
        replacing = AddSnapshotUpdate(snapshot=last.model_copy(update=changed))
        transaction._updates = (replacing, transaction._updates[-1])


def test_a_daily_load_is_one_snapshot_and_leaves_the_files_of_the_past(house):
    house.write(FIRST)
    [past] = [file for file in house.live_files() if b"Zebedee" in contents_of(file)]
    house.write(SECOND, day(3))

    expected = records_of(pa.concat_tables([FIRST[:1], SECOND]))
    assert past in house.live_files()
    assert [house.rows(snapshot_id=s.snapshot_id) for s in house.table.snapshots()] == [records_of(FIRST), expected]
    assert records_of(clickhouse("iceberg", house.folder)) == expected
    assert len(list(house.table.scan("is_current == true").plan_files())) == 1
    assert len(list(house.table.scan("v == 'Zebedee'").plan_files())) == 1


@pytest.mark.parametrize("value", [day, lambda number: date(1969, 12, 28) + timedelta(number), lambda n: n - 3])
def test_a_tail_may_start_inside_a_file(house, value):
    def rows(*numbers):
        return pa.table({"a.b": [number and value(number) for number in numbers]})

    house.write(rows(1, 2, 3, 5, None), ordered_by="a.b")
    house.write(rows(6), value(6), "a.b")
    house.write(rows(4, None), value(3), "a.b")
    assert house.rows() == records_of(rows(1, 2, 4, None))


def test_a_tail_that_starts_at_a_date_may_go_by_timestamps(house):
    house.write(pa.table({"date": [day(1), day(3)]}), ordered_by="date")
    house.write(pa.table({"date": [day(2)]}), date(2024, 1, 2), "date")
    assert house.rows() == [{"date": day(1)}, {"date": day(2)}]


def test_many_rows_go_to_several_files(house, monkeypatch):
    monkeypatch.setattr(parquet, "GROUP_BYTES", 1)
    monkeypatch.setattr(parquet, "FILE_BYTES", 1)
    house.write(rows := pa.concat_tables([FIRST, SECOND]))
    assert (len(house.live_files()), house.rows()) == (4, records_of(rows))


def test_columns_may_change_and_have_any_name(house):
    house.write(before := pa.table({"id": [1], "n": [7], "gone": [{"x": 1}]}), ordered_by=None)
    odd = {name: [name] for name in ("Unit Price", 'it\'s "so"', "a.b", "100%", "1st", "é")}
    house.write(after := pa.table({"n": ["seven"], "id": [1], **odd}), ordered_by=None)

    assert house.rows() == records_of(after) == records_of(clickhouse("iceberg", house.folder))
    assert house.rows(snapshot_id=house.table.snapshots()[0].snapshot_id) == records_of(before)
    assert house.table.schema().find_field("id").field_id == 1
    house.write(FIRST)
    house.write(before[:0], ordered_by=None)
    assert house.rows() == [] == records_of(clickhouse("iceberg", house.folder))
    assert house.output.find(TABLE) == Found(house.position)


def test_the_values_of_marts_are_exact_and_are_found_by_their_bounds(house):
    rows = duckdb.sql("""
        SELECT [1, NULL]::TINYINT[] AS list, {'a b': [{'c': 'x'}], 'e': 'u'::ENUM('u')} AS struct, MAP {'k': 1} AS map,
            [1, 2]::INT[2] AS pair, '\\xFF'::BLOB AS blob, TIME '23:59:59.999999' AS clock, 'nan'::DOUBLE AS nan,
            TIMESTAMP '2024-01-01 00:00:00.000001' AS naive, -1.25::DECIMAL(9,2) AS small, 1.5::FLOAT AS single,
            '-1234567890123456789012345678.9'::DECIMAL(38,1) AS large, repeat('é', 20) AS long,
            repeat(chr(55295), 20) AS before_surrogates
    """).to_arrow_table()
    house.write(rows, ordered_by=None)
    assert repr(house.rows()) == repr(records_of(rows)) == repr(records_of(house.output.read(TABLE).read_all()))
    [bounds] = house.table.inspect.files()["readable_metrics"].to_pylist()
    exact = {"clock": time.max, "small": Decimal("-1.25"), "large": rows["large"][0].as_py(), "single": None}
    names = [*exact, "long", "before_surrogates"]
    assert {name: (bounds[name]["lower_bound"], bounds[name]["upper_bound"]) for name in names} == {
        **{name: (value, value) for name, value in exact.items()},
        "long": ("é" * 16, "é" * 15 + "ê"),
        "before_surrogates": ("\ud7ff" * 16, "\ud7ff" * 15 + "\ue000"),
    }


@pytest.mark.parametrize("value", ["INTERVAL 1 DAY", "[TIMESTAMP_NS '2024-01-01']", "union_value(n := 1)"])
def test_a_type_that_iceberg_lacks_is_refused_before_anything_is_made(house, tmp_path, value):
    with pytest.raises(InexactError, match="the column odd"):
        house.write(duckdb.sql(f"SELECT 1 AS id, {value} AS odd").to_arrow_table(), ordered_by=None)
    assert not any(tmp_path.iterdir())


def first_file(house, pattern):
    return next(house.folder.glob(pattern.format(house.table.metadata.current_snapshot_id)))


DAMAGE = {
    "delete": lambda house: house.table.delete("id == 'b'"),
    "append": lambda house: house.table.append(SECOND),
    "overwrite": lambda house: house.table.overwrite(pa.concat_tables([FIRST[:2], FIRST[:1]])),
    "rollback": lambda h: h.table.manage_snapshots().rollback_to_snapshot(h.table.snapshots()[0].snapshot_id).commit(),
    "new column": lambda house: house.table.update_schema().add_column("n", LongType()).commit(),
    "lost data": lambda house: first_file(house, "data/*{}*").unlink(),
    "lost manifest": lambda house: first_file(house, "metadata/*{}-manifest.avro").unlink(),
    "cut list": lambda house: first_file(house, "metadata/*{}-list.avro").write_bytes(b"Obj"),
    "cut metadata": lambda house: first_file(house, "metadata/00001-*").write_text("{"),
    "lost folder": lambda house: shutil.rmtree(house.folder),
    "dropped": lambda house: house.table.catalog.drop_table(("history", TABLE)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_noticed_and_mended_and_keeps_no_value(house, damage):
    house.write(FIRST)
    house.write(FIRST)
    DAMAGE[damage](house)
    if found := house.output.find(TABLE):
        house.output.mark(TABLE, "marked", house.position)
        house.output.tidy(TABLE)
        assert house.output.find(TABLE) == Found("marked", is_intact=False)
    house.position = found and "marked"

    house.write(SECOND)
    assert house.output.forget_past(TABLE) == []
    assert (house.output.find(TABLE), house.rows()) == (Found(house.position), records_of(SECOND))
    assert not (house.holds("Zebedee") or house.holds("Zacharias"))


def test_the_position_outlasts_the_compaction_and_expiry_of_others(house):
    house.write(FIRST)
    compact(house.table)
    assert house.output.find(TABLE) == Found(house.position)
    house.table.maintenance.expire_snapshots().older_than(datetime.now(UTC)).commit()
    assert house.output.find(TABLE) == Found(house.position)
    assert records_in(house.output, FIRST) == records_of(FIRST)
    house.write(SECOND, day(3))
    assert house.rows() == records_of(pa.concat_tables([FIRST[:1], SECOND]))


def test_a_write_is_not_committed_on_top_of_another(house):
    house.write(FIRST)

    def read():
        house.table.append(SECOND)
        return SECOND.to_reader()

    rows = Rows(SECOND.schema, 2, read)
    with pytest.raises(TableError, match="Someone else has changed"):
        house.output.write(TABLE, Change(rows, None, "second", house.position, (), "valid_to"))
    assert house.output.find(TABLE) == Found(house.position, is_intact=False)


def test_forgetting_may_be_killed_at_any_file_and_spares_what_is_not_the_tables(house, monkeypatch):
    house.write(FIRST)
    house.table.manage_snapshots().create_tag(house.table.metadata.current_snapshot_id, "audit").commit()
    shutil.copy(first_file(house, "data/*"), house.folder / "data/left-by-a-killed-compaction.parquet")
    (notes := house.folder / "data/notes.txt").write_text("someone's own")
    house.write(SECOND)
    delete = LocalFolder.delete

    def delete_one(folder, keys):
        delete(folder, [min(keys)])
        raise InterruptedError

    monkeypatch.setattr(LocalFolder, "delete", delete_one)
    while True:
        try:
            house.output.forget_past(TABLE)
            break
        except InterruptedError:
            assert records_in(house.output, SECOND) == records_of(SECOND)
    assert not (house.holds("Zebedee") or house.holds("Zacharias"))
    assert records_of(clickhouse("iceberg", house.folder)) == records_of(SECOND)
    monkeypatch.undo()
    assert house.output.drop(TABLE) == []
    assert list(files_in(house.folder)) == [notes]


def test_forgetting_names_a_folder_in_which_other_writers_keep_files(house, tmp_path):
    house.write(FIRST)
    house.table.transaction().set_properties({"write.data.path": f"{tmp_path}/shared"}).commit_transaction()
    compact(house.table)
    house.write(SECOND)
    [left] = house.output.forget_past(TABLE)
    assert f"{tmp_path}/shared" in left and len(files_in(tmp_path / "shared")) == 2


@pytest.mark.parametrize("maker", ["Tallybook", "someone"])
def test_a_folder_with_a_table_of_another_catalog_is_foreign(house, tmp_path, maker):
    other = Lakehouse(tmp_path, "other")
    if maker == "Tallybook":
        other.write(FIRST)
    else:
        (catalog := SqlCatalog("other", **other.properties)).create_namespace("history")
        catalog.create_table(("history", TABLE), FIRST.schema)
    theirs = files_in(tmp_path)
    with pytest.raises(ForeignTableError):
        house.write(SECOND)
    assert (house.output.drop(TABLE), files_in(tmp_path)) == ([], theirs)


def test_a_renamed_table_shares_the_folder_and_keeps_its_files(house, tmp_path):
    (other := Lakehouse(tmp_path)).write(FIRST)
    other.table.catalog.rename_table(("history", TABLE), ("history", "backup"))
    theirs = files_in(house.folder)

    house.write(SECOND)
    house.write(SECOND)
    house.output.tidy(TABLE)
    house.output.forget_past(TABLE)
    assert house.rows() == records_of(SECOND)
    house.output.drop(TABLE)
    assert files_in(house.folder) == theirs


@pytest.mark.parametrize("key", ["data/mine.parquet", "_delta_log/0.json"])
def test_a_folder_with_files_of_no_iceberg_table_is_foreign(house, tmp_path, key):
    LocalFolder(house.folder).write(key, b"someone's own")
    for action in lambda: house.output.find(TABLE), lambda: house.write(FIRST):
        with pytest.raises(ForeignTableError, match=f"files in {house.folder}"):
            action()
    assert (house.output.drop(TABLE), list(files_in(tmp_path))) == ([], [house.folder / key])


def test_readers_of_the_folder_follow_a_restored_catalog(house, tmp_path):
    house.write(FIRST)
    backup, position = (tmp_path / "catalog.db").read_bytes(), house.position
    for _ in range(3):
        house.write(FIRST)
    house.output.close()
    (tmp_path / "catalog.db").write_bytes(backup)
    house.position = position
    house.write(SECOND)
    house.output.tidy(TABLE)
    assert records_of(clickhouse("iceberg", house.folder)) == records_of(SECOND)


def test_tidying_spares_a_commit_that_another_writer_has_under_way(house, tmp_path):
    house.write(FIRST)
    backup = (tmp_path / "catalog.db").read_bytes()
    house.table.append(SECOND)
    house.output.close()
    (tmp_path / "catalog.db").write_bytes(backup)  # as it is until the writer swaps the catalog's pointer
    before = files_in(house.folder)
    house.output.tidy(TABLE)
    assert files_in(house.folder) == before


def test_pyiceberg_reads_a_table_with_the_same_properties_in_any_folder(tmp_path):
    properties = {"uri": f"sqlite:///{tmp_path}/catalog.db", "warehouse": f"{tmp_path}/no #1?"}
    properties["py-io-impl"] = "pyiceberg.io.pyarrow.PyArrowFileIO"
    with closing(IcebergPlugin(iceberg=properties).open(OutputContext(tmp_path, tmp_path))) as output:
        output.write(TABLE, Change(rows_of(FIRST), None, "first", None, (), "valid_to"))
    table = SqlCatalog("default", **properties).load_table(("history", TABLE))
    assert records_of(table.scan().to_arrow()) == records_of(FIRST)


def test_small_files_are_merged_and_old_ones_deleted(tmp_path):
    house = Lakehouse(tmp_path, keep_days=0)
    house.write(versions())
    for number in range(1, 11):
        house.write(versions(("a", "ended", number), ("a", "live", None)), day(number))
        house.output.tidy(TABLE)

    assert records_of(clickhouse("iceberg", house.folder)) == house.rows() and len(house.rows()) == 11
    assert set(house.folder.glob("data/*")) == house.live_files() and len(house.live_files()) == 4
    assert [len(list(house.folder.glob(f"metadata/*.{kind}"))) for kind in ("avro", "json")] == [2, 11]
    assert house.output.find(TABLE) == Found(house.position)


def test_a_snapshot_is_kept_for_some_days_after_it_was_replaced(house):
    house.write(FIRST)
    house.write(SECOND)
    before = files_in(house.folder)
    (house.folder / f"data/tallybook-{house.table.metadata.table_uuid.hex}-1-0.parquet").write_text("of a killed write")
    (house.folder / "metadata/00001-of-a-killed-commit.metadata.json").write_text("{")
    house.output.tidy(TABLE)
    assert files_in(house.folder) == before

    metadata, week = house.table.metadata, timedelta(days=7)
    made, replaced = metadata.snapshot_log
    for days, overdue in (6, []), (8, metadata.snapshots[:1]):
        ago = [
            entry.model_copy(update={"timestamp_ms": entry.timestamp_ms - age * 86_400_000})
            for entry, age in ((made, 30), (replaced, days))
        ]
        assert upkeep.overdue_snapshots(metadata.model_copy(update={"snapshot_log": ago}), week) == overdue


def test_the_settings_of_pyiceberg_do_not_redirect_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PYICEBERG_CATALOG__DEFAULT__WAREHOUSE", str(tmp_path / "elsewhere"))
    monkeypatch.setattr("pyiceberg.catalog._ENV_CONFIG", Config())
    output = IcebergPlugin(iceberg={"uri": "sqlite:///catalog.db"}).open(OutputContext(tmp_path, tmp_path))
    with pytest.raises(OutputError, match="Give the catalog a `warehouse`"):
        output.probe()
