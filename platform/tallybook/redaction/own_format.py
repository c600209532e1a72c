"""Writes a file again in its own format, without some records. Every other record keeps its line number."""

import codecs
import json
import mmap
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetFile, ParquetWriter

from tallybook.core.arrays import Numbers
from tallybook.formats.parquet import BATCH_ROWS, ERASED_LINES, erased_lines, line_numbers
from tallybook.formats.text import BLOCK_BYTES, TextFile

LINE_BREAK = re.compile(rb"\r\n?|\n")
BOUNDING_BOX = re.compile(rb',\s*"bbox"\s*:\s*\[[^\]]*\]|"bbox"\s*:\s*\[[^\]]*\]\s*,')
SPACE, COMMA = re.compile(rb"\s*"), re.compile(rb"\s*,")


def blank_lines(path: Path, encoding: str, lines: Collection[int], target: Path) -> None:
    with (
        path.open(encoding=encoding, errors="surrogateescape", newline="") as old,
        target.open("w", encoding=encoding, errors="surrogateescape", newline="") as new,
    ):
        new.writelines(_line_break(text) if number in lines else text for number, text in enumerate(old, 1))


def _line_break(line: str) -> str:
    """Return a line's ending. A last line that has none leaves a space, so that the file still ends without one."""
    return line[len(line.rstrip("\r\n")) :] or " "


def cut_records(file: TextFile, texts: Iterable[bytes], target: Path) -> None:
    """Cut these records, which are in the file's order, out of a JSON or XML document. Their line breaks stay."""
    copy = target.with_suffix(".utf8")
    try:
        with copy.open("wb") as written:
            written.writelines(file.chunks())
        with (
            copy.open("rb") as plain,
            mmap.mmap(plain.fileno(), 0, access=mmap.ACCESS_READ) as data,
            target.open("w", encoding=file.encoding, newline="") as new,
        ):
            new.writelines(codecs.iterdecode(_around(data, sorted(_spans(data, texts))), "utf-8"))
    finally:
        copy.unlink(missing_ok=True)


def _spans(data: mmap.mmap, texts: Iterable[bytes]) -> Iterator[tuple[int, int]]:
    """Yield the place of each record, and of the comma that goes with it."""
    end = first = 0  # `first` is the start of the latest run of records that are cut
    for text in texts:
        if (start := data.find(text, end)) < 0:
            return
        if not end or not SPACE.fullmatch(data, end, start):
            first = start
        end = start + len(text)
        if not text.startswith(b"<"):
            if comma := COMMA.match(data, end):
                end = comma.end()
            elif (before := data.rfind(b",", 0, first)) >= 0 and SPACE.fullmatch(data, before + 1, first):
                yield before, before + 1
        yield start, end


def _around(data: mmap.mmap, spans: list[tuple[int, int]]) -> Iterator[bytes]:
    done = 0
    for start, end in [*spans, (len(data), len(data))]:
        yield from (data[at : min(at + BLOCK_BYTES, start)] for at in range(done, start, BLOCK_BYTES))
        yield b"".join(LINE_BREAK.findall(data[start:end]))
        done = end


def filter_parquet(path: Path, lines: Numbers, target: Path) -> None:
    """Copy the other rows. Dictionaries and statistics are made anew, and the metadata lists the missing lines."""
    with ParquetFile(path, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit="us") as file:
        earlier, first = erased_lines(file), 1
        geo = (file.schema_arrow.metadata or {}).get(b"geo")
        metadata = {b"geo": BOUNDING_BOX.sub(b"", geo)} if geo else {}  # an erased shape may be a corner of the box
        metadata[ERASED_LINES] = json.dumps(np.union1d(earlier, lines).tolist()).encode()
        fields = [field.with_type(_without_dictionaries(field.type)) for field in file.schema_arrow]
        with ParquetWriter(target, schema := pa.schema(fields, metadata)) as writer:
            for batch in file.iter_batches(BATCH_ROWS):
                numbers = line_numbers(np.arange(first, first := first + batch.num_rows), earlier)
                writer.write_batch(batch.filter(pa.array(~np.isin(numbers, lines))).cast(schema))


def _without_dictionaries(kind: pa.DataType) -> pa.DataType:
    """Return a type with plain values, because a dictionary keeps the values that no row uses any more."""
    if pa.types.is_dictionary(kind):
        return kind.value_type
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_dictionaries(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_without_dictionaries(kind.key_type), _without_dictionaries(kind.item_type))
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        plain = _without_dictionaries(kind.value_type)
        return kind if plain == kind.value_type else pa.list_(plain)
    return kind
