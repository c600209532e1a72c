"""Rewrites CSV and other text in lines. An erased line is left blank, so that the others keep their numbers."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tallybook.adapters.formats.base import Table
from tallybook.adapters.formats.lines import LineTable
from tallybook.erasure.redaction.cuts import STAND_IN, Cuts

LINE_BREAK = re.compile(r"\r\n?|\n")


def write(path: Path, reader: Table, cuts: Cuts, target: Path) -> None:
    assert reader.text_file
    edits: dict[int, str] = {}

    def edit(line: int, old: str, new: str) -> None:
        edits.update(dict.fromkeys(range(line, line + len(LINE_BREAK.split(old))), ""))
        edits.update(enumerate(LINE_BREAK.split(new), line))

    rows = np.union1d(cuts.records, list(cuts.pieces)).astype(np.int64)
    for batch in reader.batches_with(rows, []):
        own = batch.take(np.flatnonzero(np.isin(batch.rows, rows)))
        for line, text in zip(own.lines.tolist(), own.texts.to_pylist(), strict=True):
            text, cells = text.rstrip("\r\n"), cuts.pieces.get(line)
            edit(line, text, reader.without_cells(text, cells) if cells and isinstance(reader, LineTable) else "")
    for line, texts in cuts.lines.items():
        edit(line, ",".join(texts), STAND_IN if line in cuts.footer else "")
    replace_lines(path, reader.text_file.encoding, edits, target)


def replace_lines(path: Path, encoding: str, edits: Mapping[int, str], target: Path) -> None:
    """Copy a file with new texts for some lines, which keep their line breaks."""
    with (
        path.open(encoding=encoding, errors="surrogateescape", newline="") as old,
        target.open("w", encoding=encoding, errors="surrogateescape", newline="") as new,
    ):
        previous = ""
        for number, line in enumerate(old, 1):
            if number in edits:
                # A last line that has no line break leaves a space, so that the file still ends without one.
                line = edits[number] + line[len(line.rstrip("\r\n")) :] or " "
            if previous.endswith("\r") and line.startswith("\n"):  # together they would be one line break
                line = "\r" + line
            new.write(previous := line)
