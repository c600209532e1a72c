"""The hold for a delivery in which a key goes, and comes back in another spelling."""

from typing import Any

from tallybook.config.headers import snake_case
from tallybook.core import sql
from tallybook.errors import plural
from tallybook.history.comparison import Batch, Comparison
from tallybook.history.holds.anomaly import Anomaly
from tallybook.history.holds.candidate import FEW, Candidate

# These are templates for SQL, in which {0} stands for a text.
INVISIBLE = r"'[\p{{Cf}}\p{{Cc}}\x{{34f}}\x{{fe00}}-\x{{fe0f}}]'"
VISIBLE = rf"trim(regexp_replace(regexp_replace({{0}}, '[\pZ\s]', ' ', 'g'), {INVISIBLE}, '', 'g'))"
UNPADDED = r"regexp_replace({0}, '(^|[^\d.])0+(\d)', '\1\2', 'g')"
NORMAL = f"CASE WHEN regexp_matches({{0}}, '[^!-~]') THEN _tb_nfkd({VISIBLE}) ELSE {{0}} END"
LOOSEST = UNPADDED.replace("{0}", f"lower({NORMAL})")
# How two spellings differ, the SQL that makes them equal, and how many keys may differ so without a hold. Of those that
# explain the most keys, the first is reported.
DIFFERENCES = (
    ("Unicode form", "nfc_normalize({0})", 0),
    ("invisible characters", f"nfc_normalize({VISIBLE})", 0),
    ("Unicode form", NORMAL, 0),
    ("letter case", "lower({0})", FEW),
    ("leading zeros", UNPADDED, FEW),
    ("letter case and leading zeros", UNPADDED.replace("{0}", "lower({0})"), FEW),
    ("letter case, leading zeros or Unicode form", LOOSEST, FEW),
)


def respelled(candidate: Candidate, comparison: Comparison) -> Anomaly | None:
    """Find a column of the key in which deleted keys differ from inserted ones only in spelling."""
    source, engine, changes = candidate.source, candidate.engine, comparison.changes
    texts = [name for name in source.key if source.columns[name].kind == "text"]
    watched = [name for name in texts if not source.allows("respelled", name)]
    if not (watched and changes.inserted and (changes.deleted or candidate.replaces)):
        return None
    engine.define("_tb_nfkd", _decomposed, ["VARCHAR"], "VARCHAR")
    folded = ", ".join(LOOSEST.format(sql.name(name)) if name in texts else sql.name(name) for name in source.key)

    def pairs(changed: Comparison | Batch) -> str:
        gone, came = (f"(SELECT *, row({folded}) AS _tb_key FROM {keys})" for keys in moved_keys(candidate, changed))
        return f"{came} AS new JOIN {gone} AS old USING (delivery_sqn, _tb_key)"

    if comparison.is_cleared("respelled", lambda batch: [pairs(batch)]):
        return None
    for name in watched:
        was, now, key = f"old.{sql.name(name)}", f"new.{sql.name(name)}", sql.names(source.key, "new")
        select = f"SELECT DISTINCT {key}, {was} AS _tb_was, {now} AS _tb_now"
        rows = engine.table(f"{select} FROM {pairs(comparison)} WHERE {was} <> {now}")
        if not engine.count(rows):
            continue
        tests = [f"{fold.format('_tb_was')} = {fold.format('_tb_now')}" for _, fold, _ in DIFFERENCES]
        counted = ", ".join(f"count(DISTINCT row({sql.names(source.key)})) FILTER ({test})" for test in tests)
        counts = engine.row(f"SELECT {counted} FROM {rows}")
        if keys := max(count if count > chance else 0 for count, (*_, chance) in zip(counts, DIFFERENCES, strict=True)):
            what, fold, _ = DIFFERENCES[place := counts.index(keys)]
            says = f"{plural(keys, 'key')} would go, and come back with a {name} that differs only in {what}."
            says += deletes_in_all(candidate, comparison) + _advice(candidate, name, fold)
            return Anomaly("respelled", name, says, {"keys": keys}, f"FROM {rows} WHERE {tests[place]}")
    return None


def moved_keys(candidate: Candidate, changed: Comparison | Batch) -> tuple[str, str]:
    """Return FROM items for the keys that go and those that come. A correction drops its earlier version's too."""
    key, tables = sql.names(candidate.source.key), candidate.tables
    gone, came = (f"SELECT {key}, delivery_sqn FROM ({changed.rows}) WHERE change_indicator = '{c}'" for c in "DI")
    if candidate.replaces:
        gone += f"""
            UNION SELECT {key}, {candidate.delivery.sqn} FROM {tables.scan(candidate.replaces)} AS old
            ANTI JOIN {tables.scan(candidate.delivery)} AS new USING ({key}) WHERE NOT _tb_deletes
        """
    return f"({gone})", f"({came})"


def deletes_in_all(candidate: Candidate, comparison: Comparison) -> str:
    """Accepting a delivery also overrules the limit on deletes, so a hold that is reported in its place says this."""
    deleted = candidate.engine.count(moved_keys(candidate, comparison)[0])
    return f" It would delete {plural(deleted, 'key')} in all."


def _advice(candidate: Candidate, name: str, fold: str) -> str:
    column = candidate.source.columns[name]
    rows, cell = candidate.tables.scan(candidate.delivery), sql.name(name)
    if fold == "lower({0})":
        entry = "`case: lower`"
    elif fold == UNPADDED and not candidate.engine.count(
        rf"{rows} WHERE NOT regexp_full_match({cell}, '0*\d{{1,18}}')"
    ):
        entry = "`type: integer`"
    elif fold in (NORMAL, LOOSEST) or column.from_name or len(column.from_) > 1:
        return " Ask for the file with the keys as they were."
    else:
        text = column.sql or sql.name(snake_case(column.from_[0] if column.from_ else name))
        entry = f"`sql: {fold.format(text)}`{' in place of its `from`' if column.from_ else ''}"
    return f" To make both spellings one key, give {name} {entry}."


def _decomposed(texts: Any) -> Any:
    """DuckDB has only NFC, which tells a ligature or a full-width letter from the plain ones."""
    import pyarrow.compute as pc

    return pc.utf8_normalize(texts, "NFKD")
