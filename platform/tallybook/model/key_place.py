"""Records which cells of a file an erasure took for the key.

A later config may read the key from other cells. An erasure must not then destroy other people's rows, so it only ever
destroys rows that match at the place that it recorded.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Self

from tallybook.config.column import LIMITS
from tallybook.config.headers import plain
from tallybook.config.shaping import lies_in
from tallybook.config.source import Source
from tallybook.config.table_spec import TableSpec
from tallybook.model.manifest import Record

Headers = dict[str, tuple[str, ...]]  # by column, the headers or paths that it is read from

# The entries of `format` and of a column that can change without making another cell the key.
HARMLESS_IN_FORMAT = {"type", "encoding", "delimiter", "trailing_delimiter", "escape", "comment", "quoted", "nulls"}
HARMLESS_IN_FORMAT |= {"encoding_from", "footer", "footer_starts", "decimal", "timezone"}
HARMLESS_IN_COLUMN = {"type", "description", "from_", "optional", "track", "nulls", "strip", "truncate"}
HARMLESS_IN_COLUMN |= {"timezone", "retired", "allow", *LIMITS}


class KeyPlace(Record):
    """The part of a config that says where an erased key is found in a file."""

    config: dict[str, Any]  # the table spec of the latest config that read the key from this place
    # First the key's headers at the time of the erasure. Each later entry adds names that `from` has gained since,
    # which are tried only on files that lack the earlier ones.
    headers: list[Headers]

    @classmethod
    def of(cls, source: TableSpec, columns: Sequence[str]) -> Self:
        return cls(config=source.stored_entries(), headers=[_headers(source, columns)])

    @property
    def spec(self) -> TableSpec:
        return TableSpec.model_validate(self.config)

    def is_read_by(self, source: TableSpec) -> bool:
        """Return whether a config reads the key from this place, perhaps under further names. Hooks do not count."""
        known, spec = self.headers[-1], self.spec
        shares_a_name = all(_spelled(source.names_read_by(n)) & _spelled(names) for n, names in known.items() if names)
        return shares_a_name and list(_whereabouts(source, list(known))) == list(_whereabouts(spec, list(known)))

    def has_hook_of(self, source: TableSpec) -> bool:
        """Return whether a config has the recorded `wrangle` hook. Another hook could take the key from anywhere."""
        return self.config.get("wrangle") == source.wrangle

    def finds_all_that(self, source: TableSpec) -> bool:
        """Return whether a search at this place finds every row from which a config would read the key."""
        first = self.headers[0]
        has_no_other_name = all(_spelled(source.names_read_by(n)) <= _spelled(names) for n, names in first.items())
        return has_no_other_name and self.is_read_by(source) and self.has_hook_of(source)

    def following(self, source: TableSpec) -> "KeyPlace":
        """Return this record updated for a new config that reads the key from the same cells, or else unchanged.

        Such a config may have another separator, say, or a further name in `from`.
        """
        if not (self.is_read_by(source) and self.has_hook_of(source)):
            return self
        read, first = _headers(source, list(self.headers[0])), self.headers[0]
        headers = [first]
        for known in [*self.headers[1:], read]:  # an added name is forgotten once the config drops it
            joined = {
                name: (*names, *(n for n in known[name] if n in read[name] and plain(n) not in _spelled(names)))
                for name, names in headers[-1].items()
            }
            headers += [joined] if joined != headers[-1] else []
        return KeyPlace(config=source.stored_entries(), headers=headers)

    def configs(self, source: Source) -> Iterator[Source]:
        """Yield the configs to try when searching a file. Use the first under which the file has the key's headers."""
        recorded = source.with_spec(self.spec)
        for headers in self.headers:
            read = {
                name: recorded.columns[name].model_copy(update={"from_": names})
                for name, names in headers.items()
                if names != recorded.names_read_by(name)
            }
            yield recorded.but(columns=recorded.columns | read)


def _headers(source: TableSpec, columns: Sequence[str]) -> Headers:
    return {name: source.names_read_by(name) for name in columns}


def _spelled(names: Sequence[str]) -> set[str]:
    return set(map(plain, names))


def _whereabouts(source: TableSpec, columns: Sequence[str]) -> Iterator[object]:
    """Yield all that decides, besides the headers, which cells of a file are these columns."""
    yield source.format.model_dump(exclude=HARMLESS_IN_FORMAT)
    for name in columns:
        column, read = source.columns[name], source.names_read_by(name)
        yield column.model_dump(exclude=HARMLESS_IN_COLUMN)
        yield column.kind in ("decimal", "float") and source.format.decimal  # matters only for these types
        yield column.kind == "timestamp" and (column.timezone or source.format.timezone or "UTC")
        yield source.unpivot if source.unpivot and source.unpivot.place_of(*read) is not None else None
        yield source.explode if source.explode and any(lies_in(n, source.explode) for n in read) else None
