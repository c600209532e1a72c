"""Fetches and reads the sample files, and explains why if none of them has a usable row."""

import re
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path

from tallybook.adapters.formats import open_table
from tallybook.adapters.formats.base import RecordsNotFoundError
from tallybook.adapters.formats.excel.reader import ExcelTable
from tallybook.adapters.formats.excel.workbook import SeveralSheetsError
from tallybook.adapters.formats.text import ENCODING_ADVICE
from tallybook.adapters.origins.base import ListedFile
from tallybook.config.column import Column
from tallybook.config.format import Format
from tallybook.config.shaping import lies_in
from tallybook.config.source import Source
from tallybook.core.engine import Engine
from tallybook.core.progress import Progress
from tallybook.errors import UnreadableError, UsageError, plural
from tallybook.model.timeline import Dating, Position, position_of
from tallybook.service.drafting import dms, layouts, margins
from tallybook.service.drafting.copies import Copies
from tallybook.service.drafting.origin_options import DECRYPT
from tallybook.service.drafting.questions import MOST_ANSWERS, Answer, OpenQuestionError
from tallybook.service.drafting.samples import Sample, read_sample

MAY_BE_ENCRYPTED = re.compile("The file is (encrypted|binary)")


class SampleReader:
    def __init__(self, engine: Engine, copies: Copies, reading: Source, progress: Progress) -> None:
        """`reading` is a config with no columns, and only the `format` and `as_of` that are already known."""
        self._engine, self._copies, self._progress = engine, copies, progress
        self.reading = reading
        self.unread: list[str] = []  # a message for each file that cannot be read
        self.lacks_header = False
        self.findings: list[str] = []  # what `read_tables` has found around the tables
        self.titles: dict[str, str] = {}  # for each header that a row of units has lengthened, what it was before
        self._files = sorted(copies.paths, key=self._position)

    def _position(self, listed: ListedFile) -> Position:
        return position_of(listed.name, Dating.of(listed.name, self.reading).own_date(listed.modified))

    @property
    def dates(self) -> dict[str, datetime]:
        """The as_of that each file has by its name, or else by its modification time."""
        return {listed.name: self._position(listed)[0] for listed in self._files}

    def detect_layout(self) -> None:
        """Add the `format` entries that the first file with rows needs. `read` reports the unreadable files."""
        stated = self.reading.format
        for listed in self._files[:5]:
            copy = self._copies.paths[listed]
            with suppress(UnreadableError):
                entries = layouts.text_entries(self._engine, copy, stated) | stated.model_dump(exclude_defaults=True)
                reading = self.reading.but(format=Format.model_validate(entries))
                if not (stated.names or stated.header_row or stated.header_rows > 1):
                    sample = read_sample(self._engine, 0, listed.name, copy, reading)
                    if not sample.rows:
                        continue
                    if names := layouts.names_if_headerless(self._engine, sample):
                        reading = reading.but(format=Format.model_validate(entries | {"names": names}))
                        self.lacks_header = True
                if dms.has_its_names(file.name for file in self._files):
                    reading = dms.with_change_column(reading, sample if self.lacks_header else None)
                self.reading = reading
                return

    def read_tables(self) -> list[Sample]:
        """Read the samples as `read` does, and add the `format` entries for a footer and for a row of units."""
        samples, stated = self.read(), self.reading.format
        if stated.footer is None and (starts := margins.footer_starts([s for s in samples if s.rows])):
            self.findings.append(
                f"Every file ends in a footer. `footer_starts` passes over its {plural(len(starts), 'line')}."
            )
            samples = self._read_with(footer_starts=tuple(starts))
        verdicts = {margins.has_units(sample) for sample in samples if sample.rows > 1}
        if stated.names or stated.header_rows > 1 or not verdicts or False in verdicts:
            return samples
        for count in () if None in verdicts else (2, 3):  # a blank line may come between the names and the units
            joined = self._read_with(header_rows=count)
            if [s.rows for s in joined] == [max(s.rows - 1, 0) for s in samples]:
                pairs = zip(joined, samples, strict=True)
                self.titles = {long: short for a, b in pairs for long, short in zip(a.header, b.header, strict=False)}
                self.findings.append(
                    "The row under the header holds units, so `header_rows` reads it as part of the header. "
                    "A file that lacks it, or has other units, is held."
                )
                return joined
        self.set_format(header_rows=1)
        self.findings.append(
            "The first row has words where the others have figures, and is loaded as a row. If it holds units, "
            "draft again with --header-rows 2."
        )
        return samples

    def read_exploded(self, path: str) -> list[Sample]:
        """Read the samples with a row for each item of the list at `path`, which may lie within other lists."""
        self.reading = self.reading.but(explode=path)
        samples = self.read()
        for sample in samples:
            # An empty list gives a row of NULLs, which would keep any field of the items from being the key.
            cells = [f"p{place}" for place, header in enumerate(sample.header) if lies_in(header, path)]
            sample.scan = f"(FROM {sample.scan} WHERE coalesce({', '.join([*cells, 'NULL'])}) IS NOT NULL)"
            sample.rows = self._engine.count(sample.scan)
        if not any(sample.rows for sample in samples):
            raise UsageError(f"--explode: the files have no list with items at '{path}'. Give its dotted path.")
        return samples

    def set_format(self, **entries: object) -> None:
        self.reading = self.reading.but(format=self.reading.format.model_copy(update=entries))

    def _read_with(self, **entries: object) -> list[Sample]:
        self.set_format(**entries)
        return self.read()

    def read(self, read_one: Callable[[Engine, int, str, Path, Source], Sample] = read_sample) -> list[Sample]:
        """Return the samples that have a header, oldest first. Raise UsageError if none has a row."""
        samples, hint, self.unread = [], "", list(self._copies.faults)
        candidates: Sequence[str] = ()
        for number, listed in enumerate(self._files):
            self._progress(f"reading {listed.name}")
            own_date = Dating.of(listed.name, self.reading).own_date(listed.modified)
            reading = self.reading.but(format=self.reading.format.on(own_date))
            try:
                samples.append(read_one(self._engine, number, listed.name, self._copies.paths[listed], reading))
            except RecordsNotFoundError as error:
                candidates = candidates or error.candidates
                self.unread.append(f"{listed.name} could not be read: {error.reason}")
                hint = hint or f" {error.for_console} Give the records' path as --records."  # keys may be data
            except SeveralSheetsError as error:
                raise OpenQuestionError(
                    f"{listed.name}: {error.cause} Which are the table?",
                    [Answer("All of them, one after another.", {"sheet": error.pattern})],
                    "To read one sheet, give its name as --sheet.",
                ) from None
            except UnreadableError as error:
                if ENCODING_ADVICE in str(error):
                    advice = "Name its encoding, as in --encoding cp1252: a guess could garble letters."
                    raise UsageError(f"{listed.name}: {str(error).replace(ENCODING_ADVICE, advice)}") from None
                self.unread.append(f"{listed.name} could not be read: {error}")
                if MAY_BE_ENCRYPTED.match(str(error)):
                    hint = f" If the files are encrypted with PGP, give --origin {DECRYPT}."
        if not any(sample.declared or (sample.rows and any(sample.header)) for sample in samples):
            if 1 < len(candidates) <= MOST_ANSWERS:
                answers = [Answer(f"The records at {path}.", {"records": path}) for path in candidates]
                raise OpenQuestionError("The files have several lists of records. Which is the table?", answers)
            raise UsageError(" ".join([*self.unread, *map(_why_useless, samples)][:3]) + hint)
        return [sample for sample in samples if sample.header]

    def finds_sheets_by(self, samples: list[Sample], columns: dict[str, Column]) -> bool:
        """Tell whether these columns alone lead to the sheet that each sample was read from."""
        reading = self.reading.but(columns=columns)
        for sample in (sample for sample in samples if sample.sheet):
            try:
                with closing(
                    open_table(self._copies.paths[self._files[sample.number]], reading, self._engine)
                ) as table:
                    if not isinstance(table, ExcelTable) or table.sheet != sample.sheet:
                        return False
            except UnreadableError:
                return False
        return True


def _why_useless(sample: Sample) -> str:
    if sample.rows:
        return f"{sample.name} has only blank headers. Name its columns with --names."
    if sample.ragged:
        return (
            f"{sample.name} has {plural(sample.ragged, 'row')}, but none with the {len(sample.header):,} fields of its "
            "header. Give the header's line as --header-row, or the separator as --delimiter."
        )
    if not sample.header:
        return f"{sample.name} has no records. Give a file that has some, or their path as --records."
    return f"{sample.name} has no row under its header. Give a file with rows, or --names if that line is a row."
