"""The hold for a delivery in which a text turns into itself as read in another encoding, such as Köln into KÃ¶ln."""

from collections.abc import Collection, Iterator

from tallybook.core import sql
from tallybook.core.misreadings import misreadings, telltale
from tallybook.errors import plural
from tallybook.history.comparison import Batch, Comparison
from tallybook.history.holds.anomaly import Anomaly
from tallybook.history.holds.candidate import Candidate
from tallybook.history.holds.respelled import deletes_in_all, moved_keys

SAMPLE_ROWS = 20_000  # of more rows with odd texts, only a sample and those with a telltale are paired
MAX_TRIED = 1_000  # the old texts of a column that are misread in Python
MAX_FORMS = 100_000  # the new texts that their misreadings are looked up in
# A misreading leaves a text's "skeleton" alone: its ASCII characters, and the places of the others between them.
SKELETON = r"trim(regexp_replace({}, '[^\x00-\x3e\x40-\x7f]+', '?', 'g'))"
MAY_MATCH = "old._tb_anchor = new._tb_anchor AND _tb_was <> _tb_now"
# A column's name, and FROM items of its old and new texts. A new text can only come from an old one with its anchor.
Suspects = tuple[str, str, str]


def reencoded(candidate: Candidate, comparison: Comparison) -> Anomaly | None:
    """Find a text or a key that is garbled. SQL narrows the changes to suspects, and Python's codecs try those."""
    source, engine, changes = candidate.source, candidate.engine, comparison.changes
    if not (changes.updated or (source.key and changes.inserted and (changes.deleted or candidate.replaces))):
        return None

    def screen(batch: Batch) -> Iterator[str]:
        for _, old, new in _suspects(candidate, batch):
            yield f"{new} AS new SEMI JOIN {old} AS old ON {MAY_MATCH}"

    if comparison.is_cleared("reencoded", screen):
        return None
    for name, old, new in _suspects(candidate, comparison):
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
        return Anomaly("reencoded", name, f"{says} {_advice(candidate, found.values())}", {"keys": keys}, rows)
    return None


def _suspects(candidate: Candidate, changed: Comparison | Batch) -> Iterator[Suspects]:
    """Yield the suspects of each column in which a new text has a question mark, or a character beyond ASCII."""
    source, columns = candidate.source, candidate.source.columns
    texts = [name for name in (*source.key, *source.tracked) if columns[name].traits.family in ("text", "json")]
    if not (watched := [name for name in texts if not source.allows("reencoded", name)]):
        return
    kinds = {name: "'I'" if name in source.key else "'I', 'U'" if candidate.replaces else "'U'" for name in watched}
    counted = ", ".join(f"count_if(change_indicator IN ({kinds[name]}) AND {_is_odd(name)})" for name in watched)
    counts = zip(watched, candidate.engine.row(f"SELECT {counted} FROM ({changed.rows})"), strict=True)
    odd = {name: count for name, count in counts if count}
    anchor = ", ".join(SKELETON.format(sql.name(name)) if name in texts else sql.name(name) for name in source.key)
    for name in (name for name in source.key if name in odd):
        gone, came = (f"{keys} WHERE {_is_odd(name)}" for keys in moved_keys(candidate, changed))
        select = f"SELECT *, hash({anchor}) AS _tb_anchor, {sql.name(name)}"
        yield name, f"({select} AS _tb_was FROM {gone})", f"({select} AS _tb_now FROM {came})"
    if cells := [name for name in odd if name not in source.key]:
        step = 1 if isinstance(changed, Batch) else 1 + max(odd[name] for name in cells) // SAMPLE_ROWS
        yield from _changed_cells(candidate, changed, cells, step)


def _changed_cells(
    candidate: Candidate, changed: Comparison | Batch, names: list[str], step: int
) -> Iterator[Suspects]:
    """Yield the cells that change and keep their skeleton: of one row in `step`, and of each with a telltale."""
    engine, key = candidate.engine, sql.names(candidate.source.key)
    chosen = [_is_odd(name) for name in names]
    if step > 1:
        telltales = (_has_telltale(candidate, name, _text(name)) for name in names)
        chosen = [
            f"if({odd}, hash({key}) % {step} = 0 OR {sign}, FALSE)" for odd, sign in zip(chosen, telltales, strict=True)
        ]
    cells = f"{key}, [{', '.join(map(_text, names))}]"
    new = engine.table(f"""
        SELECT delivery_sqn, {cells} AS _tb_news FROM ({changed.rows})
        WHERE change_indicator {"<> 'D'" if candidate.replaces else "= 'U'"} AND ({" OR ".join(chosen)})
    """)
    olds = [changed.old_rows(new)] if isinstance(changed, Batch) or changed.changes.updated else []
    olds += [candidate.tables.scan(candidate.replaces)] if candidate.replaces else []
    old = " UNION ".join(
        f"SELECT DISTINCT {cells} AS _tb_olds FROM {rows} SEMI JOIN {new} USING ({key})" for rows in olds
    )
    pairs = engine.table(f"""
        FROM (SELECT {key}, delivery_sqn, hash({key}) AS _tb_anchor, unnest([{sql.literals(names)}]) AS _tb_column,
                     unnest(_tb_olds) AS _tb_was, unnest(_tb_news) AS _tb_now FROM {new} JOIN ({old}) USING ({key}))
        WHERE if(_tb_was <> _tb_now AND strlen(_tb_was) > length(_tb_was),
                 {SKELETON.format("_tb_was")} = {SKELETON.format("_tb_now")}, FALSE)
    """)
    for (name,) in engine.rows(f"SELECT DISTINCT _tb_column FROM {pairs} ORDER BY ALL"):
        own = f"FROM {pairs} WHERE _tb_column = {sql.literal(name)}"
        yield name, f"(SELECT _tb_anchor, _tb_was {own})", f"(SELECT * EXCLUDE (_tb_was) {own})"


def _text(name: str) -> str:
    return f"CAST({sql.name(name)} AS VARCHAR)"


def _is_odd(name: str) -> str:
    return f"(strlen({_text(name)}) > length({_text(name)}) OR contains({_text(name)}, '?'))"


def _has_telltale(candidate: Candidate, name: str, cell: str) -> str:
    flags = "(?i)" if candidate.source.columns[name].case else ""
    return f"regexp_matches({cell}, {sql.literal(flags + telltale(_encoding(candidate)))})"


def _misread(candidate: Candidate, name: str, old: str, new: str) -> dict[tuple[int, int], str | None]:
    """Map the hashes of an old text and of a new one that is its misreading, to the encoding that it was read in."""
    engine, column = candidate.engine, candidate.source.columns[name]
    olds = f"(FROM {old} AS old SEMI JOIN {new} AS new ON {MAY_MATCH})"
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
            for form, encoding in misreadings(written, _encoding(candidate)):
                stored = getattr(form, column.case)() if column.case else form
                if (now := forms.get(stored.strip() if column.trim else stored, digest)) != digest:
                    found.setdefault((digest, now), encoding)
    return found


def _advice(candidate: Candidate, read_as: Collection[str | None]) -> str:
    """Only if the file was read in an encoding that garbles it in this way can the config mend it."""
    if not (configured := _encoding(candidate)) or configured not in read_as:
        return "It was garbled before the file was written, so no `format.encoding` mends it. Ask for the file again."
    says, date = f"The file seems not to be {configured}, as the config says.", candidate.delivery.own_date
    if candidate.source.as_of.column or not date:
        return f"{says} Replace it with a copy in {configured}, or in UTF-8 with a byte order mark."
    since = date.isoformat().removesuffix("T00:00:00+00:00")
    return (
        f"{says} If the vendor has moved to UTF-8, say, give `format` the entry `encoding_from: {{{since}: utf-8}}`. "
        f"If only this file differs, replace it with a copy in {configured}."
    )


def _encoding(candidate: Candidate) -> str | None:
    return candidate.source.format.on(candidate.delivery.own_date).encoding
