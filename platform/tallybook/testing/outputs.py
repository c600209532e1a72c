"""The suite that every output passes."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tallybook
from tallybook.config.configs import Configs
from tallybook.config.outputs import read_output
from tallybook.errors import TallybookError
from tallybook.plugins import (
    Change,
    ForeignTableError,
    Found,
    InexactError,
    Keys,
    Output,
    OutputContext,
    OutputPlugin,
    Rows,
    Tail,
)

TABLE = "t_versions"
INSTANT = pa.timestamp("us", "UTC")
VERSIONS = pa.schema({"id": pa.string(), "v": pa.string(), "valid_to": INSTANT, "is_current": pa.bool_()})
# Every output holds these values exactly, or refuses a column of them with InexactError.
HARD_VALUES: dict[str, tuple[pa.DataType, list[Any]]] = {
    "texts": (pa.string(), ["", " a ", "é😀'\"\\%s;\n\r\t", "NULL", "x" * 70_000]),
    "integers": (pa.int64(), [-(2**63), 2**63 - 1]),
    "decimals": (pa.decimal128(38, 12), [Decimal("-" + "9" * 26 + "." + "9" * 12), Decimal("0.000000000001")]),
    "floats": (pa.float64(), [0.1 + 0.2, 1.7976931348623157e308, 5e-324]),
    "dates": (pa.date32(), [date.min, date.max]),
    "instants": (INSTANT, [datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)]),
    "shapes": (pa.binary(), [b"", bytes(range(256))]),
}


def day(number: int) -> datetime:
    return datetime(2024, 1, number, 0, 0, 0, 1, UTC)


def versions(*rows: tuple[str, str, int | None]) -> pa.Table:
    """Return a table of VERSIONS, given each row's key, value, and the day on which it ends."""
    records = [{"id": key, "v": v, "valid_to": end and day(end), "is_current": not end} for key, v, end in rows]
    return pa.Table.from_pylist(records, VERSIONS)


class OutputSuite:
    """Define the fixtures `entries` and `make_foreign_table`. A test that cannot apply to an output is set to None."""

    @pytest.fixture
    def entries(self) -> dict[str, Any]:
        """The entries of an output that has no tables yet. Each `${NAME}` in them counts as a secret."""
        raise NotImplementedError("Define the fixture `entries`.")

    @pytest.fixture
    def make_foreign_table(self) -> Callable[[str], None]:
        """A function that makes a table of this name in the output, as another program would."""
        raise NotImplementedError("Define the fixture `make_foreign_table`.")

    @pytest.fixture
    def project(self, entries: dict[str, Any], tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
        """The folder of a project with a source `t` and an output `out`. Its stores are its own."""
        for name in [name for name in os.environ if name.startswith("TALLYBOOK_")]:
            monkeypatch.delenv(name)
        for folder in "configs", "inbox":
            (tmp_path / "project" / folder).mkdir(parents=True)
        source = {"files": "inbox/*.csv", "key": "id", "columns": {"id": "integer", "v": "text"}}
        settings = {"outputs": {"out": entries}, "retries": 0}
        (tmp_path / "project/configs/t.json").write_text(json.dumps(source), "utf-8")
        (tmp_path / "project/tallybook.yaml").write_text(json.dumps(settings, default=str), "utf-8")
        return tmp_path / "project"

    @pytest.fixture
    def plugin(self, project: Path) -> OutputPlugin:
        return read_output(Configs(project), "out").entries

    @pytest.fixture
    def output(self, plugin: OutputPlugin, project: Path, tmp_path: Path) -> Iterator[Output]:
        (scratch := tmp_path / "output-scratch").mkdir()
        with closing(plugin.open(OutputContext(project, scratch))) as opened:
            yield opened

    def test_a_table_keeps_its_position_until_it_is_dropped(self, output: Output) -> None:
        output.probe()
        assert output.find(TABLE) is None
        write(output, rows := versions(("a", "1", 2), ("a", "2", None)), first := json.dumps({"n": "é'\\" * 500}), None)
        assert output.find(TABLE) == Found(first)
        output.mark(TABLE, "second", first)
        output.tidy(TABLE)
        assert (output.find(TABLE), records_in(output, rows)) == (Found("second"), records_of(rows))
        with pytest.raises(TallybookError):
            write(output, versions(), "from a writer that has not seen the second", first)
        assert output.drop(TABLE) == output.drop(TABLE) == []
        assert output.find(TABLE) is None

    def test_a_part_is_replaced_and_all_else_stays(self, output: Output) -> None:
        """Keys that only look alike are different keys, and one that has no rows any more is removed."""
        alike = [("A", "1", 2), ("á", "1", 2), ("a ", "1", 2)]
        old = [*alike, ("a", "1", 3), ("a", "2", None), ("gone", "1", 4), ("gone", "2", None)]
        write(output, versions(*old), "first", None)
        new = versions(("a", "1", 4), ("a", "3", None), ("new", "1", None))
        expected = pa.concat_tables([versions(*alike), new])
        if output.replaces is Keys:
            write(output, new, "second", "first", Keys(rows_of(pa.table({"id": ["a", "gone", "new"]}))))
        elif output.replaces is Tail:
            write(output, new, "second", "first", Tail(day(3)))
        else:
            write(output, expected, "second", "first")
        assert (output.find(TABLE), records_in(output, new)) == (Found("second"), records_of(expected))

    def test_a_whole_table_may_be_empty_or_have_other_columns(self, output: Output) -> None:
        write(output, versions(), "empty", None)
        assert records_in(output, versions()) == []
        other = pa.table({"id": [7], "Unit Price": [Decimal("1.50")], "valid_to": [day(1)], "is_current": [False]})
        write(output, other := other.cast(other.schema.set(2, VERSIONS.field("valid_to"))), "other", "empty")
        assert (output.find(TABLE), records_in(output, other)) == (Found("other"), records_of(other))

    def test_values_are_exact_or_their_column_is_refused(self, output: Output) -> None:
        length = max(len(values) for _, values in HARD_VALUES.values()) + 1
        padded = {name: pa.array([*v, *[None] * (length - len(v))], kind) for name, (kind, v) in HARD_VALUES.items()}
        table = pa.table({"id": range(length), **padded})
        while True:
            try:
                output.write(TABLE, Change(rows_of(table), None, "first", None, ("id",), None))
                break
            except InexactError as error:
                assert output.find(TABLE) is None, "something was written before the column was refused"
                table = table.drop_columns(error.column)
        assert records_in(output, table) == records_of(table)

    def test_a_foreign_table_is_not_touched(self, output: Output, make_foreign_table: Callable[[str], None]) -> None:
        make_foreign_table(TABLE)
        with pytest.raises(ForeignTableError):
            output.find(TABLE)
        with pytest.raises(TallybookError):
            write(output, versions(), "first", None)
        with pytest.raises(ForeignTableError):
            output.find(TABLE)

    def test_it_follows_a_history_through_late_retracted_and_erased_rows(
        self, project: Path, plugin: OutputPlugin, entries: dict[str, Any]
    ) -> None:
        book, path = tallybook.open(project), plugin.local_path(project)
        for number, rows in (1, "1,Zebedee\n2,b"), (3, "1,Zebedee\n2,c\n3,d"), (2, "1,Zacharias\n2,b"):
            (project / f"inbox/t_2024-01-0{number}.csv").write_text(f"id,v\n{rows}\n", "utf-8")
            assert book.run().ok
        assert book.retract("t", "t_2024-01-03.csv").ok
        assert _values_in_output(project, plugin) == ["Zacharias", "Zebedee", "b"]
        before = files_in(path)
        assert book.verify().ok and book.run().ok
        assert files_in(path) == before, "`verify`, or a run with nothing new, has written"

        book.erase("t", 1, confirm=True)
        assert _values_in_output(project, plugin) == ["b"]
        stored = files_in(project / "data")
        for file in [*stored, *(files_in(path) if path and path.is_dir() else ())]:
            assert not re.search(b"Zebedee|Zacharias", contents_of(file)), f"{file} keeps an erased value"
        for variable in re.findall(r"\$\{(\w+)\}", str(entries)):
            secret = os.environb[variable.encode()]
            assert not any(secret in file.read_bytes() for file in stored), f"{variable} was stored"


def rows_of(table: pa.Table) -> Rows:
    return Rows(table.schema, len(table), table.to_reader)


def write(
    output: Output, rows: pa.Table, position: str, previous: str | None, replaces: Keys | Tail | None = None
) -> None:
    """Write to TABLE rows that have the columns `id`, `valid_to` and `is_current`."""
    output.write(TABLE, Change(rows_of(rows), replaces, position, previous, ("id",), "valid_to"))


def records_of(table: pa.Table) -> list[dict[str, Any]]:
    return sorted(table.to_pylist(), key=repr)


def records_in(output: Output, like: pa.Table) -> list[dict[str, Any]]:
    """Read TABLE, which must have the columns of another table, in any letter case and in types that hold them."""
    found = output.read(TABLE).read_all()
    assert [name.lower() for name in found.column_names] == [name.lower() for name in like.column_names]
    return records_of(found.rename_columns(like.column_names).cast(like.schema))


def files_in(path: Path | None) -> dict[Path, bytes]:
    """Return the bytes of a file, or of each file below a folder."""
    return {file: file.read_bytes() for file in [path, *path.rglob("*")] if file.is_file()} if path else {}


def contents_of(file: Path) -> bytes:
    """Return a file's name and bytes, and the values that it holds in a compressed form."""
    data = file.read_bytes()
    if data.startswith(b"PAR1") and data.endswith(b"PAR1"):
        data += repr(pq.ParquetFile(file).read().to_pylist()).encode()
    elif fastavro.is_avro(str(file)):
        with file.open("rb") as avro:
            data += repr(list(fastavro.reader(avro))).encode()
    return bytes(file) + data


def _values_in_output(project: Path, plugin: OutputPlugin) -> list[str]:
    (scratch := project.parent / "reading-scratch").mkdir(exist_ok=True)
    with closing(plugin.open(OutputContext(project, scratch))) as output:
        found = output.read(TABLE).read_all()
    return sorted(found.rename_columns([name.lower() for name in found.column_names])["v"].to_pylist())
