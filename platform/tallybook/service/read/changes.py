"""The rows that differ between two states of a table, as a table that people explore."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.errors import UsageError
from tallybook.history.table_diff import Pairs
from tallybook.service.read.cell_diff import CHANGES
from tallybook.service.read.history_reader import Heading, offset_of
from tallybook.service.read.table import Choice, Page, Row, Table, ValueList
from tallybook.service.results.result import Result, as_text

KEYS_PER_ROW = 20  # how many keys are compared at first for each row that a page needs
TIME = Heading.all_of({"valid_from": "TIMESTAMPTZ"})


@dataclass(frozen=True)
class Selection:
    """Which changes to show. With `column`, those are the updates that change that column."""

    change: str | None = None
    column: str | None = None


@dataclass(frozen=True)
class ChangedRow:
    change: str  # inserted, updated or deleted
    cells: dict[str, str | None]  # the new values, or the last ones of a deleted row
    replaced: dict[str, str | None]  # the old value of each cell that an update changed


class Changes(Table):
    """The selected rows of some parts, which are listed part after part. The selection does not narrow the counts.

    Sorting and filters go by a row's `cells`, and a search also by its old values. Each part is read where it is.
    """

    def __init__(
        self, columns: list[Heading], parts: Sequence[Pairs], selection: Selection, *, is_timed: bool = False
    ) -> None:
        self.key, self._values = [h for h in columns if h.is_key], [h for h in columns if not h.is_key]
        self.selection = _checked(selection, [heading.name for heading in self._values])
        self._columns, self._time = columns, TIME if is_timed else []
        self._olds = {h.name: replace(h, name=f"_tb_was{n}") for n, h in enumerate(self._values)}
        values = [heading.comparable("h") for heading in self.key or columns]
        order = [*values, "h.valid_from"] if self.key else ["h.valid_from", *values]
        super().__init__(parts[0].engine, "", [*self.key, *self._time, *self._values], order)

        self.counts, by_column = Counter[str](), Counter[str]()
        self._parts: list[tuple[Pairs, int]] = []  # each with the number of its selected rows
        self._updates: list[Pairs] = []
        for part in parts:
            found = part.count()
            updates = {changed.name: changed.rows or 0 for changed in found.columns}
            self.counts.update(found.by_change)
            by_column.update(updates)
            chosen = sum(count for kind, count in found.by_change.items() if self.selection.change in (None, kind))
            self._parts.append((part, updates.get(selection.column, 0) if selection.column else chosen))
            self._updates += [part] if updates else []
        self.by_column = dict(by_column.most_common())  # the updates that change each column
        self._parts = [(part, size) for part, size in self._parts if size] or self._parts[:1]

    @classmethod
    def of_deliveries(cls, source: Source, parts: Sequence[Pairs], selection: Selection) -> "Changes":
        return cls(Heading.of_source(source), parts, selection, is_timed=bool(source.valid_from))

    def nulls(self) -> dict[str, tuple[int, int]]:
        """Count for each column the updates to NULL, and those from NULL."""
        is_only = "_tb_change = 'updated' AND {} IS NOT NULL AND {} IS NULL".format
        found: dict[str, tuple[int, int]] = {}
        for part in self._updates:  # only one part has any
            sides = map(part.sides, self.by_column)
            counts = part.count_where([test for old, new in sides for test in (is_only(old, new), is_only(new, old))])
            found |= zip(self.by_column, zip(counts[::2], counts[1::2], strict=True), strict=True)
        return found

    def page(self, choice: Choice) -> Page:
        first = offset = offset_of(choice.page, self.size)
        is_narrowed = choice.filters or choice.search
        sizes = [self._table(part).count(choice) if is_narrowed else size for part, size in self._parts]
        rows: list[Row] = []
        if choice.sort:
            rows = self._read(self._whole(), choice, offset, self.size)
        else:
            for (part, _), size in zip(self._parts, sizes, strict=True):
                if (wanted := min(size - offset, self.size - len(rows))) > 0:
                    rows += self._in_order(part, choice, offset, wanted)
                offset = max(offset - size, 0)
        return Page(rows, first + self.size < sum(sizes), sum(sizes))

    def changed(self, row: Row) -> ChangedRow:
        cells = {heading.name: cell for heading, cell in zip(self.headings, row.cells, strict=True)}
        olds = zip(self._olds, row.hidden["olds"], row.hidden["differ"], strict=True)
        return ChangedRow(row.hidden["change"], cells, {name: old for name, old, differs in olds if differs})

    def changed_first(self, page: Page) -> list[Heading]:
        """Return the headings in an order that puts a page's updates in sight, however wide the table is."""
        updates = Counter(name for row in page.rows for name in self.changed(row).replaced)
        values = sorted(self._values, key=lambda h: (h.name != self.selection.column, h.name not in updates))
        return [*self.key, *self._time, *values]

    def values(self, choice: Choice, column: str) -> ValueList:
        return self._whole().values(choice, column)

    def export(self, choice: Choice) -> Result:
        """Return a line for each row: its change as I, U or D, its key, and values as `old_NAME` and `new_NAME`."""
        rows = self._chosen(choice)
        columns = ["upper(_tb_change[1]) AS change_indicator", *(sql.name(h.name) for h in self.key + self._time)]
        for name, (old, new) in self._sides().items():
            columns += f"{old} AS {sql.name('old_' + name)}", f"{new} AS {sql.name('new_' + name)}"
        return replace(rows, query=f"SELECT {', '.join(columns)} FROM ({rows.query})")

    def _chosen(self, choice: Choice) -> Result:
        """Return the chosen rows of all pages, in order, with `_tb_change` and all that `_sides` reads."""
        headings = [*self.headings, *Heading.all_of({"_tb_change": "VARCHAR"}), *self._olds.values()]
        return replace(self._whole(), headings=headings).export(choice)

    def _sides(self) -> dict[str, tuple[str, str]]:
        """Return the SQL for the old and the new value of each column outside the key."""
        return {
            name: (
                f"CASE _tb_change WHEN 'updated' THEN {was.name} WHEN 'deleted' THEN {sql.name(name)} END",
                f"CASE WHEN _tb_change <> 'deleted' THEN {sql.name(name)} END",
            )
            for name, was in self._olds.items()
        }

    def _table(self, part: Pairs) -> Table:
        """Return the selected rows of a part."""
        change, column = self.selection.change, self.selection.column
        selected = ["_tb_change", "_tb_time AS valid_from"]
        for heading in self._columns:
            old, new = part.sides(heading.name)
            value = new if old == new else f"CASE WHEN _tb_change = 'deleted' THEN {old} ELSE {new} END"
            selected.append(f"{value} AS {sql.name(heading.name)}")
        selected += (f"{part.sides(name)[0]} AS {was.name}" for name, was in self._olds.items())
        tests = [
            f"_tb_change = {sql.literal(change)}" if change else "TRUE",
            part.differs(column) if column else "TRUE",
        ]
        rows = f"(SELECT {', '.join(selected)} FROM {part.rows} AS _tb_pairs WHERE {' AND '.join(tests)})"
        both = [*self.headings, *self._olds.values()]
        return Table(self.engine, rows, self.headings, self.order, part.select, prelude=part.prelude, searched=both)

    def _whole(self) -> Table:
        """Return the selected rows of all parts. Several parts are first brought together in the engine."""
        tables = [self._table(part) for part, _ in self._parts]
        if len(tables) == 1:
            return tables[0]
        copies = (table.run(f"{table.prelude} SELECT * FROM {table.rows} AS h") for table in tables)
        rows = " UNION ALL ".join(f"SELECT *, {n} AS _tb_part FROM {copy}" for n, copy in enumerate(copies))
        return replace(tables[0], rows=f"({rows})", order=["h._tb_part", *self.order], select=None, prelude="")

    def _in_order(self, part: Pairs, choice: Choice, offset: int, size: int) -> list[Row]:
        """Return `size` rows, which are known to exist. The first keys may be enough to find them."""
        if part.among_first:
            rows = self._read(self._table(part.among_first((offset + size) * KEYS_PER_ROW)), choice, offset, size)
            if len(rows) == size:
                return rows
        return self._read(self._table(part), choice, offset, size)

    def _read(self, table: Table, choice: Choice, offset: int, size: int) -> list[Row]:
        hidden = ["_tb_change", *(was.name for was in self._olds.values())]
        page = table.run(f"{table.query(choice, hidden)} LIMIT {size} OFFSET {offset}")
        cells = ", ".join(as_text(sql.name(heading.name), heading.sql_type) for heading in self.headings)
        olds = ", ".join(as_text(was.name, was.sql_type) for was in self._olds.values())
        differ = ", ".join(
            f"_tb_change = 'updated' AND {now.comparable('h')} IS DISTINCT FROM {self._olds[now.name].comparable('h')}"
            for now in self._values
        )
        found = self.engine.rows(f"SELECT [{cells}], _tb_change, [{olds}], [{differ}] FROM {page} AS h")
        return [Row(tuple(row[0]), dict(zip(("change", "olds", "differ"), row[1:], strict=True))) for row in found]


def _checked(selection: Selection, columns: list[str]) -> Selection:
    if selection.change and selection.change not in CHANGES.values():
        raise UsageError(f"'{selection.change}' is not a kind of change. Choose one of: {', '.join(CHANGES.values())}.")
    if selection.column and selection.column not in columns:
        raise UsageError(f"There is no column '{selection.column}' outside the key. There are: {', '.join(columns)}.")
    return replace(selection, change="updated") if selection.column else selection
