"""The hold for a delivery in which a text turns into itself as read in another encoding, such as Köln into KÃ¶ln."""

from collections.abc import Iterator

from tallybook.core import sql
from tallybook.core.misreadings import misreadings, telltale
from tallybook.errors import plural
from tallybook.history.comparison import Batch, Comparison
from tallybook.history.holds.anomaly import Anomaly
from tallybook.history.holds.candidate import Candidate
from tallybook.history.holds.respelled import deletes_in_all, moved_keys

SAMPLE_ROWS = 20_000  # of more changed rows, those with no telltale are sampled: one code page read as another has none
MAX_TRIED = 1_000  # the old texts of a column that are misread in Python
MAX_FORMS = 100_000  # the new texts that their misreadings are looked up in
# A misreading leaves a text's "skeleton" alone: its ASCII characters, and the places of the others between them.
SKELETON = r"trim(regexp_replace({}, '[^\x00-\x3e\x40-\x7f]+', '?', 'g'))"
IS_ODD = "(strlen({0}) > length({0}) OR contains({0}, '?'))"
MAY_MATCH = "old._tb_anchor = new._tb_anchor AND _tb_was <> _tb_now"


def reencoded(candidate: Candidate, comparison: Comparison) -> Anomaly | None:
    """Find a text or a key that is garbled. SQL narrows the changes to suspects, and Python's codecs try those."""
    source, engine, changes = candidate.source, candidate.engine, comparison.changes
    if not (changes.updated or (changes.inserted and (changes.deleted or candidate.replaces))):
        return None

    def screen(batch: Batch) -> Iterator[str]:
        for _, old, new in _suspects(candidate, batch, 1):
            yield f"{new} AS new SEMI JOIN {old} AS old ON {MAY_MATCH}"

    if comparison.is_cleared("reencoded", screen):
        return None
    for name, old, new in _suspects(candidate, comparison, 1 + changes.updated // SAMPLE_ROWS):
        if not (found := _misread(candidate, name, old, new)):
            continue
        known = ", ".join(f"({was}::UBIGINT, {now}::UBIGINT)" for was, now in found)
        rows = f"""
            SELECT DISTINCT {sql.names(source.key, "new")}, _tb_was, _tb_now
            FROM {new} AS new JOIN (VALUES {known}) AS known(was, now) ON hash(_tb_now) = known.now
            JOIN {old} AS old ON old._tb_anchor = new._tb_anchor AND hash(_tb_was) = known.was
        """
        keys = engine.count(f"(SELECT DISTINCT {sql.names(source.key)} FROM ({rows}))")
        says = f"The text of {name} turns into itself as read in another encoding, for at least {plural(keys, 'key')}."
        says += deletes_in_all(comparison) if name in source.key else ""
        return Anomaly("reencoded", name, f"{says} {_advice(source.format.encoding, found)}", {"keys": keys}, rows)
    return None


def _suspects(candidate: Candidate, changed: Comparison | Batch, step: int) -> Iterator[tuple[str, str, str]]:
    """Yield a column, and FROM items of its old and new texts. A text can only have come from one with its anchor."""
    source, engine, key = candidate.source, candidate.engine, sql.names(candidate.source.key)
    texts = [name for name, column in source.columns.items() if column.traits.family in ("text", "json")]
    cells = {name: f"CAST({sql.name(name)} AS VARCHAR)" for name in texts if name in (*source.key, *source.tracked)}
    cells = {name: cell for name, cell in cells.items() if not source.allows("reencoded", name)}
    if not cells:
        return
    is_update = "change_indicator <> 'D'" if candidate.replaces else "change_indicator = 'U'"
    tests = {name: "change_indicator = 'I'" if name in source.key else is_update for name in cells}
    any_odd = ", ".join(f"bool_or({tests[name]} AND {IS_ODD.format(cell)})" for name, cell in cells.items())
    odd = [
        name
        for name, is_odd in zip(cells, engine.row(f"SELECT {any_odd} FROM ({changed.rows})"), strict=True)
        if is_odd
    ]
    anchor = ", ".join(SKELETON.format(sql.name(name)) if name in texts else sql.name(name) for name in source.key)
    for name in (name for name in odd if name in source.key):
        gone, came = moved_keys(candidate, changed)
        select = f"SELECT *, hash({anchor}) AS _tb_anchor, {cells[name]}"
        is_odd = IS_ODD.format(cells[name])
        yield (
            name,
            f"({select} AS _tb_was FROM {gone} WHERE {is_odd})",
            f"({select} AS _tb_now FROM {came} WHERE {is_odd})",
        )
    if not (odd := [name for name in odd if name not in source.key]):
        return
    is_sampled = f"hash({key}) % {step} = 0"
    chosen = " OR ".join(
        f"CASE WHEN {IS_ODD.format(cells[name])} THEN {is_sampled} OR {_has_telltale(candidate, name, cells[name])} END"
        for name in odd
    )
    columns = sql.names([*source.key, *odd])
    new = engine.table(f"SELECT {columns}, delivery_sqn FROM ({changed.rows}) WHERE {is_update} AND ({chosen})")
    olds = [changed.old_rows(new)] if isinstance(changed, Batch) or changed.changes.updated else []
    olds += [candidate.tables.scan(candidate.replaces)] if candidate.replaces else []
    if not olds:
        return
    earlier = " UNION ALL ".join(f"SELECT {columns} FROM {rows}" for rows in olds)
    old = engine.table(f"SELECT DISTINCT * FROM ({earlier}) SEMI JOIN {new} USING ({key})")
    for name in odd:
        pairs = engine.table(f"""
            SELECT *, hash({key}) AS _tb_anchor
            FROM (SELECT {key}, delivery_sqn, {cells[name]} AS _tb_now FROM {new})
            JOIN (SELECT {key}, {cells[name]} AS _tb_was FROM {old} WHERE strlen(_tb_was) > length(_tb_was))
            USING ({key})
            WHERE CASE WHEN _tb_was <> _tb_now THEN {SKELETON.format("_tb_was")} = {SKELETON.format("_tb_now")} END
        """)
        yield name, f"(SELECT _tb_anchor, _tb_was FROM {pairs})", f"(SELECT * EXCLUDE (_tb_was) FROM {pairs})"


def _has_telltale(candidate: Candidate, name: str, cell: str) -> str:
    flags = "(?i)" if candidate.source.columns[name].case else ""
    return f"regexp_matches({cell}, {sql.literal(flags + telltale(candidate.source.format.encoding))})"


def _misread(candidate: Candidate, name: str, old: str, new: str) -> dict[tuple[int, int], str | None]:
    """Map the hashes of an old text and of a new one that is its misreading, to the encoding that it was read in."""
    engine, column = candidate.engine, candidate.source.columns[name]
    olds = f"(FROM {old} AS old SEMI JOIN {new} AS new ON {MAY_MATCH})"
    if not engine.count(olds):
        return {}
    likely = f"SELECT _tb_anchor FROM {new} WHERE {_has_telltale(candidate, name, '_tb_now')}"

    def first(text: str, rows: str, limit: int) -> dict[str, int]:
        order = f"bool_or(_tb_anchor IN ({likely})) DESC, hash({text})"
        return dict(
            engine.rows(f"SELECT {text}, hash({text}) FROM {rows} GROUP BY {text} ORDER BY {order} LIMIT {limit}")
        )

    forms = first("_tb_now", f"(FROM {new} SEMI JOIN {old} USING (_tb_anchor))", MAX_FORMS)
    found: dict[tuple[int, int], str | None] = {}
    for was, digest in first("_tb_was", olds, MAX_TRIED).items():
        for written in (was.lower(), was.upper(), was.title()) if column.case else (was,):
            for form, encoding in misreadings(written, candidate.source.format.encoding):
                stored = getattr(form, column.case)() if column.case else form
                if (now := forms.get(stored.strip() if column.trim else stored, digest)) != digest:
                    found.setdefault((digest, now), encoding)
    return found


def _advice(configured: str | None, found: dict[tuple[int, int], str | None]) -> str:
    if configured and configured in found.values():
        return (
            f"The file seems not to be {configured}, as `format.encoding` says. That entry also decides how the "
            "earlier files are read, so change it only if they have a byte order mark. Otherwise replace this file "
            f"with a copy in {configured}, or in UTF-8 with a byte order mark."
        )
    return "It was garbled before the file was written, so no `format.encoding` mends it. Ask for the file again."
