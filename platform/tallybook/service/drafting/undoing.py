"""Proposes how to mend a changed config that was refused, so that the loaded files are read as they were."""

from collections.abc import Iterator
from typing import Any

from tallybook.config.editing import Setting
from tallybook.config.table_spec import TableSpec

NOT_UNDONE = {"columns", "rules", "wrangle", "reading_rules", "delivery"}
HARMLESS_IN_COLUMN = {"from_", "description", "allow", "track", "optional", "retired", "prefer"}


def lossless_choices(old: TableSpec, new: TableSpec) -> Iterator[tuple[str, list[Setting]]]:
    """Yield the ways to lose nothing, each with its purpose. A column that came as another went may be that column."""
    gone, come = [n for n in old.columns if n not in new.columns], [n for n in new.columns if n not in old.columns]
    pairs = zip(gone, come, strict=False)
    if renamed := {was: now for was, now in pairs if old.columns[was].type == new.columns[now].type}:
        guess = " and ".join(f"{now} is the new name of {was}" for was, now in renamed.items())
        yield f"To lose nothing, if {guess}", list(_settings(old, new, renamed))
    yield "To lose nothing", list(_settings(old, new, {}))


def _settings(old: TableSpec, new: TableSpec, renamed: dict[str, str]) -> Iterator[Setting]:
    """Yield settings that keep the old columns and headers beside the new, and undo other changes that lose rows."""
    earlier = {renamed.get(name, name): name for name in old.columns}
    for name in (name for name in earlier if name not in new.columns):
        was = old.columns[name]
        may_be_lacking = not (was.sql or was.from_name or name in old.key)
        yield ("columns", name), _stated(was, set()) | ({"optional": True} if may_be_lacking else {})
    for name, column in new.columns.items():
        has_cell = not (column.sql or column.from_name)
        if name not in earlier:
            if has_cell and not column.optional:
                yield ("columns", name, "optional"), True
            continue
        was = old.columns[earlier[name]]
        headers = was.from_ or (earlier[name],)
        if has_cell and not (was.sql or was.from_name or set(headers) <= set(column.from_ or (name,))):
            yield ("columns", name, "from"), list(dict.fromkeys([*headers, *(column.from_ or (name,))]))
        harmless = {entry for entry in HARMLESS_IN_COLUMN if getattr(column, entry) or entry in ("from_", "track")}
        yield from _undone(("columns", name), was, column, harmless)
    old = old.model_copy(update={"key": tuple(renamed.get(name, name) for name in old.key)})
    yield from _undone((), old, new, NOT_UNDONE | (type(new).model_fields.keys() - TableSpec.model_fields.keys()))
    for name, rule in new.rules.items():
        if rule.rejects and rule != old.rules.get(name):
            yield ("rules", name), _stated(old.rules[name], set()) if name in old.rules else None


def _undone(path: tuple[str, ...], old: Any, new: Any, but: set[str]) -> Iterator[Setting]:
    before, after = _stated(old, but), _stated(new, but)
    return (((*path, name), before.get(name)) for name in before | after if before.get(name) != after.get(name))


def _stated(model: Any, but: set[str]) -> dict[str, Any]:
    return dict(model.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude=but))
