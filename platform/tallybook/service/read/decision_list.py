"""Lists what people have decided, in all sources. It reads the ledger and the lake, and never the warehouse."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from tallybook.adapters.lake.source_lake import SourceLake
from tallybook.adapters.lake.upgrade import parse_manifest
from tallybook.project import Project, Stores
from tallybook.service.decisions import step_word
from tallybook.service.read.history_reader import Heading
from tallybook.service.read.status import require_ledger
from tallybook.service.read.table import Table
from tallybook.service.results.result import table_of

STEPS = ("accepted", "retracted", "purged")
SHOWN = {"when": "TIMESTAMPTZ", **dict.fromkeys(("who", "decision", "source", "file", "note"), "VARCHAR")}
TYPES = SHOWN | {"sqn": "BIGINT"}
READS_AT_ONCE = 16


def decision_list(project: Project, stores: Stores) -> Table:
    """Return the decisions, the newest first. A row also carries its delivery's `sqn`, and its time in UTC as `at`."""
    found = [*_about_deliveries(project), *_erasures(project, stores)]
    rows = table_of(stores.engine, TYPES, (dict(zip(TYPES, row, strict=True)) for row in found))
    rows = f'(SELECT *, rowid AS place, CAST("when" AS TIMESTAMP) AS "at" FROM {rows})'
    return Table(stores.engine, rows, Heading.all_of(SHOWN), ['h."when" DESC', "h.place"], hidden=["sqn", "at"])


def _about_deliveries(project: Project) -> Iterator[tuple[object, ...]]:
    with project.ledger() as ledger:
        require_ledger(project, ledger)
        decided = ledger.manifests_that_reached(STEPS)
    for source, text in decided:
        manifest = parse_manifest(text)
        for event in manifest.events:
            # A copy of a purged file is purged on arrival, which nobody has decided.
            if (event.step in STEPS and manifest.raw) or event.signature:
                by, note = (event.signature.by, event.signature.note) if event.signature else (None, None)
                yield event.at, by, step_word(manifest.events, event), source, manifest.name, note, manifest.sqn


def _erasures(project: Project, stores: Stores) -> Iterator[tuple[object, ...]]:
    names = project.source_names
    with ThreadPoolExecutor(READS_AT_ONCE) as pool:
        found = list(pool.map(lambda name: SourceLake(stores.lake, name).read_erasures().records, names))
    for source, erasures in zip(names, found, strict=True):
        for erasure in erasures:
            word = "erased" if erasure.columns else "settled an erasure"
            yield erasure.at, erasure.by, word, source, None, erasure.reason, None
            if erasure.lifted_at:
                yield erasure.lifted_at, erasure.lifted_by, "lifted an erasure", source, None, None, None
