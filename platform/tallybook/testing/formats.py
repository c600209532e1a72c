"""The suite that every format passes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from tallybook.adapters.formats import open_table
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.erasure.redaction import Selector, redact
from tallybook.errors import UnreadableError

Row = Mapping[str, str | None]


@dataclass(frozen=True)
class SampleFile:
    """A file, and what it says."""

    name: str
    content: bytes
    rows: Sequence[Row]
    """Three or more, by header, with trimmed texts and None for an empty cell. The first column is the key, whose
    texts occur nowhere else in the file."""
    format: Mapping[str, Any] = field(default_factory=dict)
    """The config's `format` entry."""

    @property
    def source(self) -> Source:
        columns = dict.fromkeys(self.rows[0], "text")
        entries = {"key": next(iter(columns)), "columns": columns, "format": dict(self.format)}
        return Source.model_validate({"name": "t", "files": "*", **entries})


class FormatSuite:
    """Define the fixture `sample`. Set `can_rewrite` to False for a format that has no `rewrite`."""

    can_rewrite = True

    @pytest.fixture
    def sample(self) -> SampleFile:
        raise NotImplementedError("Define the fixture `sample`.")

    @pytest.fixture
    def engine(self, tmp_path: Path) -> Iterator[Engine]:
        (scratch := tmp_path / "scratch").mkdir()
        with closing(Engine(scratch)) as engine:
            yield engine

    def test_the_rows_are_handed_over_as_text(self, sample: SampleFile, engine: Engine) -> None:
        assert _rows(_saved(engine, sample.name, sample.content), sample, engine) == list(sample.rows)

    def test_every_pass_numbers_the_rows_alike(self, sample: SampleFile, engine: Engine) -> None:
        with closing(open_table(_saved(engine, sample.name, sample.content), sample.source, engine)) as table:
            passes = [[], [0], range(len(table.header))]
            numbers = [sorted(n for batch in table.batches(places) for n in batch.rows.tolist()) for places in passes]
            assert numbers[0] == numbers[1] == numbers[2]
            assert len(set(numbers[0])) == table.count_records() == len(sample.rows)

    def test_a_file_that_is_cut_off_gives_no_wrong_row_unawares(self, sample: SampleFile, engine: Engine) -> None:
        for tenths in range(1, 10):
            file = _saved(engine, sample.name, sample.content[: len(sample.content) * tenths // 10])
            try:
                assert [row for row in _rows(file, sample, engine, or_none_if_cut=True) if row not in sample.rows] == []
            except UnreadableError as error:
                keys = [row[sample.source.key[0]] for row in sample.rows]
                assert not [key for key in keys if key and key in str(error)], "a stored message quotes a cell"

    def test_an_erased_row_leaves_the_file_or_the_file_is_reported(self, sample: SampleFile, engine: Engine) -> None:
        file, rows, [key] = _saved(engine, sample.name, sample.content), list(sample.rows), sample.source.key
        for place in 1, 0:  # the second erasure works on what the first has written
            text = rows.pop(place)[key] or ""
            result = redact(engine, sample.source, file, [_selecting(key, text)])
            if not self.can_rewrite:
                assert result.unreadable and (result.file, result.withheld) == (None, 1)
                continue
            assert (result.unreadable, result.rows, list(result.doubtful)) == (None, 1, [])
            assert result.file and text.encode() not in result.file.read_bytes()
            file = result.file
            assert _rows(file, sample, engine) == rows


def _selecting(key: str, text: str) -> Selector:
    return Selector((key,), lambda texts: f"{texts[0]} = {sql.literals([text])}")


def _saved(engine: Engine, name: str, content: bytes) -> Path:
    (file := engine.scratch.parent / name).write_bytes(content)
    return file


def _rows(file: Path, sample: SampleFile, engine: Engine, *, or_none_if_cut: bool = False) -> list[Row]:
    """Return a file's sound rows in order. A file with a fault that Tallybook would hold it for may count as empty."""
    source, rows = sample.source, {}
    with closing(open_table(file, source, engine)) as table:
        match = table.match(source)
        for batch in table.batches(match.wanted):
            cells = {name: batch.cells[p].to_pylist() for name, p in match.positions.items() if p in batch.cells}
            for place, number in enumerate(batch.rows.tolist() if not batch.fault else ()):
                rows[number] = {name: (column[place] or "").strip() or None for name, column in cells.items()}
        if or_none_if_cut and (match.missing or table.cut_short or table.ends_in_line_break is False):
            return []
    return [rows[number] for number in sorted(rows)]
