"""The hold for a delivery in which a text turns into itself as read in another encoding, such as Köln into KÃ¶ln.

Only Python's codecs can tell, and they are slow, so SQL first narrows the changes to suspects. A garbled text is "odd":
it has a question mark or a character beyond ASCII. It also keeps its "skeleton", which is `K?ln` for both texts above.
"""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from tallybook.core import sql
from tallybook.core.misreadings import misreadings, telltale
from tallybook.errors import plural
from tallybook.history.comparison import Batch, Comparison
from tallybook.history.holds.anomaly import Anomaly
from tallybook.history.holds.candidate import FEW, Advice, Candidate
from tallybook.history.holds.respelled import deletes_in_all, moved_keys
from tallybook.history.updates import Updates

SAMPLE_ROWS = 10_000  # of more odd texts in a column's updated rows, only about this many are suspects
MAX_OLD, MAX_NEW = 1_000, 100_000  # the different texts of a column that reach Python
SKELETON = r"trim(regexp_replace({}, '[^\x00-\x3e\x40-\x7f]+', '?', 'g'))"
MAY_MATCH = "old._tb_group = new._tb_group AND _tb_was <> _tb_now"


class Suspects(NamedTuple):
    """The texts of a column that may be garbled. A new text can only come from an old one with its `_tb_group`."""

    column: str
    old: str  # a FROM item with the texts as `_tb_was`
    new: str  # a FROM item with the texts as `_tb_now`, their keys and `delivery_sqn`


def reencoded(candidate: Candidate, comparison: Comparison) -> Anomaly | None:
    """Find a column of the key, or a tracked one, in which a text is garbled."""
    source, engine, changes = candidate.source, candidate.engine, comparison.changes
    if not (changes.updated or (source.key and changes.inserted and (changes.deleted or candidate.replaces))):
        return None

    def screen(batch: Batch) -> list[str]:
        return [f"{new} AS new SEMI JOIN {old} AS old ON {MAY_MATCH}" for _, old, new in _suspects(candidate, batch)]

    if comparison.is_cleared("reencoded", screen):
        return None
    for name, old, new in _suspects(candidate, comparison):
        if found := _garbled(candidate, name, old, new):
            known = ", ".join(f"({was}::UBIGINT, {now}::UBIGINT)" for was, now in found)
            rows = f"""
                SELECT DISTINCT {sql.names(source.key, "new")}, _tb_was, _tb_now
                FROM {new} AS new JOIN (VALUES {known}) AS known(was, now) ON hash(_tb_now) = known.now
                JOIN {old} AS old ON old._tb_group = new._tb_group AND hash(_tb_was) = known.was
            """
            keys = engine.count(f"(SELECT DISTINCT {sql.names(source.key)} FROM ({rows}))")
            says = f"The text of {name} turns into itself as read in another encoding"
            says += f", for at least {plural(keys, 'key')}."
            says += deletes_in_all(candidate, comparison) if name in source.key else ""
            advice = _advice(candidate, found.values())
            return Anomaly("reencoded", name, f"{says} {advice.says}", {"keys": keys}, rows, advice.settings)
    return None


def _suspects(candidate: Candidate, changed: Comparison | Batch) -> Iterator[Suspects]:
    """Yield the suspects among keys that go and come, among updates, and among the cells that a correction changes."""
    source = candidate.source
    texts = [name for name in source.columns if source.columns[name].traits.family in ("text", "json")]
    watched = [name for name in texts if not source.allows("reencoded", name)]
    skeletons = ", ".join(SKELETON.format(sql.name(name)) if name in texts else sql.name(name) for name in source.key)
    if isinstance(changed, Batch) or changed.changes.deleted or candidate.replaces:
        gone, came = moved_keys(candidate, changed)
        for name in _odd_cells(candidate, came, [name for name in source.key if name in watched]):
            select, odd = f"SELECT *, hash({skeletons}) AS _tb_group, {sql.name(name)}", f"WHERE {_is_odd(name)}"
            yield Suspects(name, f"({select} AS _tb_was FROM {gone} {odd})", f"({select} AS _tb_now FROM {came} {odd})")
    if cells := [name for name in source.tracked if name in watched]:
        updated = f"(FROM ({changed.rows}) WHERE change_indicator = 'U')"
        if isinstance(changed, Batch):  # its screen must find all that any one delivery's sample would
            yield from _among_updates(candidate, cells, updated, changed.old_rows, may_sample=False)
        else:
            left = _not_cleared_by_sample(candidate, changed.updates, cells)
            yield from _among_updates(candidate, left, updated, changed.replaced_rows, may_sample=True)
        if corrected := candidate.corrections:
            updated = f"(SELECT *, {candidate.delivery.sqn} AS delivery_sqn FROM {corrected.rows})"
            yield from _among_updates(candidate, cells, updated, corrected.old_rows, may_sample=True)


def _among_updates(
    candidate: Candidate, names: list[str], rows: str, old_rows: Callable[[str], str], *, may_sample: bool
) -> Iterator[Suspects]:
    """Yield the cells of these columns that change and keep their skeleton. All columns share the costly queries."""
    engine, key = candidate.engine, sql.names(candidate.source.key)
    if not (odd := _odd_cells(candidate, rows, names)):
        return
    steps = {name: 1 + cells // SAMPLE_ROWS if may_sample else 1 for name, cells in odd.items()}
    chosen = " OR ".join(f"CASE WHEN hash({key}) % {step} = 0 THEN {_is_odd(name)} END" for name, step in steps.items())
    texts = f"[{', '.join(map(_text, odd))}]"
    new = engine.table(f"SELECT {key}, delivery_sqn, {texts} AS _tb_news FROM {rows} WHERE {chosen}")
    cells = engine.table(f"""
        FROM (SELECT {key}, delivery_sqn, hash({key}) AS _tb_group, unnest([{sql.literals(odd)}]) AS _tb_column,
                     unnest(_tb_olds) AS _tb_was, unnest(_tb_news) AS _tb_now
              FROM {new} JOIN (SELECT DISTINCT {key}, {texts} AS _tb_olds FROM {old_rows(new)}) USING ({key}))
        WHERE {_is_suspect("_tb_was", "_tb_now")}
    """)
    for (name,) in engine.rows(f"SELECT DISTINCT _tb_column FROM {cells} ORDER BY ALL"):
        own = f"FROM {cells} WHERE _tb_column = {sql.literal(name)}"
        yield Suspects(name, f"(SELECT _tb_group, _tb_was {own})", f"(SELECT * EXCLUDE (_tb_was) {own})")


def _garbled(candidate: Candidate, name: str, old: str, new: str) -> dict[tuple[int, int], str | None]:
    """Map each old text and its misreading among the new ones, to the encoding that it was wrongly read in.

    The texts are returned as their hashes, so that no cell's value gets into a query.
    """
    column, configured = candidate.source.columns[name], _encoding(candidate)
    is_likely = f"bool_or(_tb_group IN (SELECT _tb_group FROM {new} WHERE {_has_telltale(candidate, '_tb_now')}))"

    def likeliest(text: str, rows: str, limit: int) -> dict[str, int]:
        query = f"SELECT {text}, hash({text}) FROM {rows} GROUP BY 1 ORDER BY {is_likely} DESC, 2 LIMIT {limit}"
        return dict(candidate.engine.rows(query))

    olds = likeliest("_tb_was", f"(FROM {old} AS old SEMI JOIN {new} AS new ON {MAY_MATCH})", MAX_OLD)
    news = likeliest("_tb_now", f"(FROM {new} SEMI JOIN {old} USING (_tb_group))", MAX_NEW) if olds else {}
    found: dict[tuple[int, int], str | None] = {}
    for was in olds:
        for written in (was.lower(), was.upper(), was.title()) if column.case else (was,):  # as the file may have it
            for form, encoding in misreadings(written, configured):
                now = getattr(form, column.case)() if column.case else form
                if (now := now.strip() if column.trim else now) != was and now in news:
                    found.setdefault((olds[was], news[now]), encoding)
    return found


def _not_cleared_by_sample(candidate: Candidate, updates: Updates, names: list[str]) -> list[str]:
    """With very many updates, leave out each column that has many odd texts in the holds' sample, and no suspect."""
    if updates.count <= 10 * SAMPLE_ROWS:
        return names
    sides = [(_text("old", name), _text("new", name)) for name in names]
    tests = (
        f"count_if({_is_beyond_ascii(was)}) > {FEW} AND NOT bool_or({_is_suspect(was, now)})" for was, now in sides
    )
    cleared = candidate.engine.row(f"SELECT {', '.join(tests)} FROM {updates.sample}")
    return [name for name, is_cleared in zip(names, cleared, strict=True) if not is_cleared]


def _is_suspect(was: str, now: str) -> str:
    """Return the condition that a text beyond ASCII has changed, and kept its skeleton."""
    has_skeleton = f"{SKELETON.format(was)} = {SKELETON.format(now)}"
    return f"CASE WHEN {was} <> {now} AND {_is_beyond_ascii(was)} THEN {has_skeleton} ELSE FALSE END"


def _odd_cells(candidate: Candidate, rows: str, names: list[str]) -> dict[str, int]:
    """Count the odd texts in each of these columns that has any."""
    counted = ", ".join(f"count_if({_is_odd(name)})" for name in names)
    counts = candidate.engine.row(f"SELECT {counted} FROM {rows}") if names else ()
    return {name: count for name, count in zip(names, counts, strict=True) if count}


def _text(*column: str) -> str:
    return f"CAST({sql.name(*column)} AS VARCHAR)"


def _is_beyond_ascii(text: str) -> str:
    return f"strlen({text}) > length({text})"


def _is_odd(name: str) -> str:
    return f"({_is_beyond_ascii(_text(name))} OR contains({_text(name)}, '?'))"


def _has_telltale(candidate: Candidate, text: str) -> str:
    return f"regexp_matches({text}, {sql.literal(telltale(_encoding(candidate)))})"


def _advice(candidate: Candidate, read_as: Collection[str | None]) -> Advice:
    """Only if the file was read in an encoding that garbles it in this way can the config mend it."""
    if not (configured := _encoding(candidate)) or configured not in read_as:
        return Advice(
            "It was garbled before the file was written, so no `format.encoding` mends it. Ask for the file again."
        )
    says, date = f"The file seems not to be {configured}, as the config says.", candidate.delivery.own_date
    if candidate.source.as_of.column or not date:
        return Advice(f"{says} Replace it with a copy in {configured}, or in UTF-8 with a byte order mark.")
    since = date.isoformat().removesuffix("T00:00:00+00:00")
    return Advice(
        f"{says} If the vendor has moved to UTF-8, say, give `format` the entry `encoding_from: {{{since}: utf-8}}`. "
        f"If only this file differs, replace it with a copy in {configured}.",
        [(("format", "encoding_from", since), "utf-8")],
    )


def _encoding(candidate: Candidate) -> str | None:
    return candidate.source.format.on(candidate.delivery.own_date).encoding
