"""Matches a file's header to the configured columns."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cache

from tallybook.adapters.formats.feeds.layout import Layout, is_same_name, layout_of
from tallybook.config.column import Column
from tallybook.config.headers import plain, snake_case
from tallybook.config.table_spec import TableSpec
from tallybook.errors import some
from tallybook.model.kinds import Kind, kinds_of

CHANGE = "_tb_change"  # the internal name of a delta's change column
INPUT = "_tb_input_"  # prefixes the internal name of a cell that some column's `sql` reads
NOT_SHOWN = "(not shown)"  # stands for unknown columns whose names may be data
NUMBERED = re.compile(r"#\d+$")
LOOKS_LIKE_A_VALUE = re.compile(r"^[\W\d]*\d[\W\d]*$|\S@\S")
LOOKS_LIKE_A_CODE = re.compile(r"\d{5}|\d[\W_]\d+[\W_]\d|\d[A-Za-z]+\d+[A-Za-z]+\d|://")
ByPlainName = dict[str, list[int]]  # the positions of a header's cells, by their text without case and punctuation


def _is_lower_name(text: str) -> bool:
    return text.isidentifier() and text[0].islower()


def numbered(header: Sequence[str]) -> list[str]:
    """Return the header with each repeated name numbered from the left: amount#1, amount#2."""
    names = [cell.strip() for cell in header]
    totals, seen = Counter(names), Counter[str]()
    for position, name in enumerate(names):
        if name and totals[name] > 1:
            seen[name] += 1
            names[position] = f"{name}#{seen[name]}"
    return names


def file_columns(source: TableSpec) -> dict[str, Column]:
    """Return the columns to look for in a file's header. Those that `unpivot` makes are not among them."""
    columns, unpivot = cell_columns(source), source.unpivot
    return {n: c for n, c in columns.items() if not unpivot or unpivot.place_of(*c.from_ or (n,)) is None}


def cell_columns(source: TableSpec) -> dict[str, Column]:
    """Return what is read from a row: the change column, the inputs of `sql`, and the columns that have a cell."""
    retired = source.retired_on(source.file_as_of)
    stated = source.columns | {name: source.columns[name].model_copy(update={"optional": True}) for name in retired}
    columns = {name: column for name, column in stated.items() if not (column.from_name or column.sql)}
    for name in dict.fromkeys(name for column in stated.values() for name in column.inputs):
        readers = [column for column in stated.values() if name in column.inputs]
        columns[INPUT + name] = _text_column((name,), all(c.optional for c in readers), all(c.trim for c in readers))
    if source.change_column:
        columns[CHANGE] = _text_column(source.change_headers)
    return columns


@cache  # each file's reader asks several times
def _text_column(headers: tuple[str, ...], optional: bool = False, trim: bool = True) -> Column:
    return Column.model_validate({"type": "text", "from": headers, "optional": optional, "trim": trim})


@dataclass
class Match:
    """Where each configured column is in a header, and what is missing, ambiguous or left over."""

    positions: dict[str, int] = field(default_factory=dict)
    fallbacks: dict[str, list[int]] = field(default_factory=dict)  # in nested data, a column's further `from` paths
    as_of: list[int] = field(default_factory=list)  # the positions of the header that `as_of.column` names
    unpivoted: list[int] = field(default_factory=list)  # the positions of the headers that each give a row
    unmatched_pattern: str | None = None  # `unpivot.match`, if no header matches it
    missing: list[str] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)  # missing, but optional or retired
    ambiguous: dict[str, list[str]] = field(default_factory=dict)
    unread: list[int] = field(default_factory=list)  # the positions of the filled cells that no column reads
    missing_keys: list[str] = field(default_factory=list)  # those of `missing` that are in the key
    missing_inputs: list[str] = field(default_factory=list)  # those of `missing` that a column's `sql` reads
    missing_change: str | None = None  # the change column's header, if it is among `missing`
    retirement: date | None = None  # the file's as_of, if it is known and `retired` would excuse all of `missing`
    unknown: list[str] = field(default_factory=list)  # the names at `unread`, as far as they are safe for logs
    feed_places: dict[str, int] = field(default_factory=dict)  # by path, what is read for a change feed's sake
    refusal: str | None = None  # why the file cannot be loaded, whichever columns it has

    @property
    def found(self) -> int:
        return len(self.positions) + len(self.ambiguous) + bool(self.unpivoted)

    def places(self, name: str) -> list[int]:
        """Return the positions from which a column is read, in the order in which they are tried."""
        return [self.positions[name], *self.fallbacks.get(name, ())] if name in self.positions else []

    def key_positions(self, source: TableSpec) -> list[int]:
        """Return the positions of the key's cells, and of those from which it is computed."""
        names = [*source.key, *(INPUT + name for key in source.key for name in source.columns[key].inputs)]
        return [self.positions[name] for name in names if name in self.positions]

    @property
    def wanted(self) -> list[int]:
        """Every position that a column reads."""
        return sorted({position for name in self.positions for position in self.places(name)})

    def problem(self) -> str | None:
        """Return why the file cannot be loaded with this header, and how to mend the config; or None if it can."""
        if self.refusal:
            return self.refusal
        if self.missing:
            others = f" Its unknown columns: {some(self.unknown, 30)}." if self.unknown else ""
            if self.unread and not self.unknown:
                others = " It may have no header, so its other cells are shown only by `tallybook preview`."
            return f"The file has no column for: {some(self.missing, 30)}.{others} {self._advice()}"
        for name, headers in self.ambiguous.items():
            if len(headers) > 1 and len(set(headers)) == 1:
                return (
                    f"It is ambiguous where {name} comes from: the file has {headers[0]!r} {len(headers)} times. "
                    "In the config, add one to its `from` by its number from the left, such as "
                    f'from: ["{headers[0]}", "{headers[0]}#1"].'
                )
            return (
                f"It is ambiguous where {name} comes from: {some(map(repr, headers))}. In the config, "
                "give the exact header to read as its `prefer`."
            )
        if self.unmatched_pattern:
            others = f" Its unknown columns: {some(self.unknown, 30)}." if self.unknown else ""
            return f"No header matches {self.unmatched_pattern}, so it has no rows.{others} Mend `unpivot.match`."
        return None

    def _advice(self) -> str:
        """Say which entries mend the missing columns. Neither a key nor the change column can be `optional`."""
        settled = (*self.missing_keys, self.missing_change, *self.missing_inputs)
        others = [name for name in self.missing if name not in settled]
        advice = []
        if self.missing_inputs:
            advice.append(f"Where `sql` names {some(self.missing_inputs)}, write the file's header in snake_case.")
        if self.unread and not self.unknown:
            advice.append("If it has none, list its columns as `format.names`.")
        if self.missing_keys:
            advice.append(f"The key needs {some(self.missing_keys)}: add the file's name for it to `from`.")
        if self.missing_change:
            advice.append(
                f"Add the file's name for {self.missing_change} to `change_column.from`; or, if all its rows are "
                "upserts, add its unknown columns to `columns`."
            )
        if others:
            which = "In the config" if others == self.missing else f"For {some(others)}"
            advice.append(f"{which}, add the file's name for it to `from`, or make it `optional`.")
        if self.missing_keys or others:
            advice.append("Keep the old name in `from` for the earlier files, as in `from: [OLD, NEW]`.")
        if self.retirement:
            advice.append(f"If the vendor has dropped it for good, give it `retired: {self.retirement}`.")
        return " ".join(advice)


class Matcher:
    """Matches headers to one config's columns. Letter case, spacing and punctuation do not matter."""

    def __init__(self, source: TableSpec, *, is_nested: bool = False) -> None:
        self._source, self._is_nested, self._columns = source, is_nested, file_columns(source)
        self._names = {name: column.from_ or (name,) for name, column in self._columns.items()}
        self._plain_names = {name: set(map(plain, names)) for name, names in self._names.items()}
        self._claimed = {
            header for name, names in self._names.items() if not name.startswith(INPUT) for header in names
        }

    def match(self, header: Sequence[str]) -> Match:
        header = [cell.strip() for cell in header]
        places = defaultdict(list)
        for position, cell in enumerate(header):
            places[plain(cell)].append(position)
        match = Match()
        used = self._place_columns(match, header, places) | self._place_file_facts(match, header, places)
        if layout := layout_of(self._source):
            used |= self._place_feed(match, layout, header, places)
        if unpivot := self._source.unpivot:
            match.unpivoted = [p for p, cell in enumerate(header) if p not in used and unpivot.takes(cell)]
            match.unmatched_pattern = None if match.unpivoted else unpivot.match
            used.update(match.unpivoted)
        match.unread = [position for position, cell in enumerate(header) if cell and position not in used]
        if self._may_have_renamed_change_column(match, header):
            match.missing_change = self._names[CHANGE][0]
            match.missing.append(match.missing_change)
        match.missing_keys = [name for name in self._source.key if name in match.missing]
        if (dated := self._source.file_as_of) and match.missing:
            can_retire = all(name in self._source.columns and self._source.can_retire(name) for name in match.missing)
            match.retirement = dated.date() if can_retire else None
        match.unknown = self._safe_names_of_unread(match, header, used)
        return match

    def _place_columns(self, match: Match, header: list[str], places: ByPlainName) -> set[int]:
        """Record each column as found, lacking or ambiguous. Return the positions that some column matches."""
        used: set[int] = set()
        first_readers: dict[int, str] = {}
        for name in self._columns:
            found, is_input = self._candidates(name, header, places), name.startswith(INPUT)
            if not found:
                self._note_lacking(match, name)
            elif self._is_nested and 1 < len(found) == len({plain(header[position]) for position in found}):
                match.positions[name], *match.fallbacks[name] = self._in_order_of_from(name, header, found)
            elif len(found) > 1 or (not is_input and self._contested(name, first_readers.setdefault(found[0], name))):
                match.ambiguous[self._shown(name)] = [header[position] for position in found]
            else:
                match.positions[name] = found[0]
            used.update(found)
        return used

    def _candidates(self, name: str, header: list[str], places: ByPlainName) -> list[int]:
        """Return the positions of the header cells that a column may be read from."""
        alike = sorted(position for spelling in self._plain_names[name] for position in places.get(spelling, ()))
        if name.startswith(INPUT):
            wanted = self._shown(name)
            return [position for position, cell in enumerate(header) if snake_case(cell) == wanted] or alike
        return self._by_number(name, header) or self._narrowed(name, alike, header)

    def _note_lacking(self, match: Match, name: str) -> None:
        """Record a column that has no header. The change column may be left out, so it is judged separately."""
        if name == CHANGE:
            return
        if self._columns[name].optional:
            match.absent.append(self._shown(name))
            return
        match.missing.append(self._shown(name))
        if name.startswith(INPUT):
            match.missing_inputs.append(self._shown(name))

    def _shown(self, name: str) -> str:
        """Return a column's name for messages. The change column and the inputs of `sql` go by their headers."""
        return self._names[name][0] if name == CHANGE or name.startswith(INPUT) else name

    def _in_order_of_from(self, name: str, header: list[str], found: list[int]) -> list[int]:
        paths = list(map(plain, self._names[name]))
        return sorted(found, key=lambda position: paths.index(plain(header[position])))

    def _place_file_facts(self, match: Match, header: list[str], places: ByPlainName) -> set[int]:
        """Find `as_of.column`. Return its positions, and those that only repeat a value from the file's name."""
        if dated_by := self._source.as_of.column:
            alike = places.get(plain(dated_by), [])
            match.as_of = [position for position in alike if header[position] == dated_by] or alike
        from_name = (name for name, column in self._source.columns.items() if column.from_name)
        return set(match.as_of).union(*(places.get(plain(name), ()) for name in from_name))

    def _place_feed(self, match: Match, layout: Layout, header: list[str], places: ByPlainName) -> set[int]:
        """Find a change feed's own paths. Return the positions of its bookkeeping, which is no unknown column."""
        for path in layout.paths(self._source):
            if alike := [at for at in places.get(plain(path), ()) if is_same_name(header[at], path)]:
                match.feed_places[path] = min(alike, key=lambda at: header[at] != path)
        if CHANGE in match.positions and plain(header[match.positions[CHANGE]]) == plain(layout.change):
            match.feed_places[layout.change] = match.positions[CHANGE]
        if layout.change not in match.feed_places and not layout.feed.deletes_by_time:
            return set()  # any of them may be the change column under another name
        return {position for position, cell in enumerate(header) if layout.is_bookkeeping(cell)}

    def _safe_names_of_unread(self, match: Match, header: list[str], used: set[int]) -> list[str]:
        """Name the unread columns for logs. If the header may be a row, its cells may be data, and are not shown."""
        if not (others := [header[position] for position in match.unread]):
            return []
        if self._is_header(match, [header[position] for position in used], others):
            return [cell[:100] for cell in others]
        return [] if match.missing else [NOT_SHOWN]

    def _may_have_renamed_change_column(self, match: Match, header: list[str]) -> bool:
        """Tell whether a delta lacks its change column, and has an unknown or unnamed column that may be it."""
        if CHANGE not in self._columns or Kind.DELTA not in kinds_of(self._source):
            return False
        if CHANGE in match.positions or self._names[CHANGE][0] in match.ambiguous:
            return False
        return bool(match.unread) or any(not cell and any(header[n:]) for n, cell in enumerate(header))

    def _is_header(self, match: Match, names: list[str], others: list[str]) -> bool:
        """Tell whether a line is surely a header, given its cells that name columns and its other cells.

        A file with no header has a row in its place, whose values must stay out of messages. A cell of
        that row may equal a column's name by chance, so one match alone proves nothing.
        """
        has_values = any(LOOKS_LIKE_A_VALUE.search(cell) or LOOKS_LIKE_A_CODE.search(cell) for cell in others)
        is_complete = not match.missing and not match.absent
        distinct = len(set(map(plain, names)))
        if distinct != 1:
            return distinct > 1 and (not has_values or not match.missing or distinct > len(others))
        if has_values:
            return False
        order = list(self._columns)
        in_place = [self._columns[name] for name, at in match.positions.items() if at == order.index(name)]
        is_no_value = any(not column.traits.can_look_like_header for column in in_place)
        styles = (_is_lower_name, str.isupper, str.istitle)
        is_written_alike = any(all(map(style, names + others)) for style in styles)
        return is_complete or is_no_value or (is_written_alike and (bool(in_place) or not match.missing))

    def _by_number(self, name: str, header: list[str]) -> list[int]:
        """Return the position of the repeated header that a `from` such as amount#2 names."""
        wanted = {plain(spelling) for spelling in self._names[name] if NUMBERED.search(spelling)}
        cells = enumerate(numbered(header)) if wanted else ()
        return [position for position, cell in cells if cell != header[position] and plain(cell) in wanted]

    def _narrowed(self, name: str, alike: list[int], header: list[str]) -> list[int]:
        """Choose among the header cells that resemble a column's name, by `prefer` and by exact spellings in `from`."""
        column = self._columns[name]
        found = [p for p in alike if header[p] in self._names[name] or header[p] not in self._claimed]
        if preferred := [p for p in found if header[p] == column.prefer]:
            return preferred
        if len({plain(header[p]) for p in found}) == 1:
            return [p for p in found if header[p] in column.from_] or found
        return found

    def _contested(self, name: str, other: str) -> bool:
        """Tell whether two columns match the same header cell only by resemblance, and not because both name it."""
        return set(self._names[name]).isdisjoint(self._names[other])
