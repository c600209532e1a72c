"""Describes a project's tables to dbt, as a sources file."""

from datetime import UTC, datetime
from typing import Any

import yaml

from tallybook.adapters.warehouse import relations
from tallybook.adapters.warehouse.base import Warehouse
from tallybook.adapters.warehouse.relations import Relation
from tallybook.config.expect import OVERDUE_AFTER
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.project import Project
from tallybook.service.read.dbt_deadlines import cutoff_template

HEADER = "# Written by `tallybook dbt`. Change the configs and run it again, since it replaces this file.\n"
LISTED = {
    relations.history: "Every change to every row.",
    relations.current: "The live rows.",
    relations.versions: "Each version, with the time in which it was valid.",
    relations.changes: "The rows that were added to the history and removed from it.",
}
ADDED_COLUMNS = {
    "change_indicator": "I, U or D. A D row has the key and NULLs.",
    "valid_from": "When the version began.",
    "valid_to": "When the version ended (exclusive), or NULL while it is live.",
    "is_current": "Whether the version is live.",
    "delivery_sqn": "The delivery that the row came from. Do not load incrementally by it.",
    "_tb_change_sqn": "Rises with every change of the history. Load incrementally by it.",
    "_tb_change_type": "added, removed, or reload: discard all that has a lower change_sqn.",
}

Entry = dict[str, Any]


def sources_file(project: Project) -> str:
    """Return the YAML of two dbt sources, `history` and `marts`. Nothing needs to have been loaded."""
    sources = [project.source(name) for name in project.source_names]
    names = {source.name.lower() for source in sources}
    marts = [paths[0].stem for paths in project.mart_files.values()]
    with project.open_stores() as stores:
        warehouse = stores.warehouse
        tables = {
            "history": [table for source in sources for table in _tables(source, warehouse, names)],
            "marts": [{"name": mart, "config": _asset("marts", mart)} for mart in marts],
        }
        listed = [_schema(schema, found, warehouse) for schema, found in tables.items() if found]
    return HEADER + yaml.safe_dump({"version": 2, "sources": listed}, sort_keys=False, allow_unicode=True, width=120)


def _schema(name: str, tables: list[Entry], warehouse: Warehouse) -> Entry:
    database, schema = warehouse.location_of(name)
    place = {"database": database, "schema": schema} if database else {"schema": schema}
    return {"name": name, **place, "loader": "tallybook", "quoting": {"identifier": True}, "tables": tables}


def _asset(*key: str) -> Entry:
    """Return the config with which dagster-dbt takes a table for one of Tallybook's assets."""
    return {"meta": {"dagster": {"asset_key": list(key)}}}


def _tables(source: Source, warehouse: Warehouse, source_names: set[str]) -> list[Entry]:
    def table(relation: Relation, about: str) -> Entry:
        description = _without_jinja(f"{source.description}\n\n{about}" if source.description else about)
        kinds = relation.types(source)
        columns = [column(name, held, kinds[name]) for name, held in relation.columns(source).items()]
        config = _asset("history", source.name)
        return {"name": relation.name(source.name), "description": description, "config": config, "columns": columns}

    def column(name: str, held: str, kind: str) -> Entry:
        about = source.columns[held].description if held in source.columns else ADDED_COLUMNS[held]
        described = {"description": _without_jinja(about)} if about else {}
        return {"name": name, "quote": True, "data_type": warehouse.type_name(kind).lower(), **described}

    tables = {relation: table(relation, about) for relation, about in LISTED.items()}
    tables[relations.history]["config"] |= _freshness(source, warehouse)
    if source.enabled:  # a disabled source may have no table, and a test of it would fail `dbt build`
        _test_key(tables[relations.current], source, warehouse)
    if relations.changes.name(source.name).lower() in source_names:
        del tables[relations.changes]
    return list(tables.values())


def _test_key(table: Entry, source: Source, warehouse: Warehouse) -> None:
    for column in table["columns"]:
        if column["name"] in source.key:
            column["data_tests"] = ["not_null", "unique"] if len(source.key) == 1 else ["not_null"]
    if len(source.key) > 1:
        from sqlglot import exp

        key = ", ".join(exp.to_identifier(name, quoted=True).sql(warehouse.DIALECT) for name in source.key)
        test = {"name": f"unique_key_of_{source.name}", "arguments": {"column_name": f"({key})"}}
        table["data_tests"] = [{"unique": test}]


def _freshness(source: Source, warehouse: Warehouse) -> Entry:
    """Judge by the latest load, since a delivery that changes nothing leaves no row in the history."""
    if not ((expect := source.expect) and source.enabled):
        return {}
    _, metadata = warehouse.location_of("metadata")
    spans = f"{{{{ api.Relation.create(this.database, {sql.literal(metadata)}, 'loaded_span') }}}}"
    loaded_at = "max(known_from)"
    if expect.cadence and not expect.holidays:
        minutes = int(OVERDUE_AFTER[expect.cadence].total_seconds() // 60)
    else:  # dbt allows a fixed age, so a source that is on time counts as loaded just now
        cutoff, minutes = cutoff_template(expect, datetime.now(UTC).year), 1
        loaded_at = f"CASE WHEN {loaded_at} > {cutoff} THEN current_timestamp ELSE {loaded_at} END"
    return {
        "loaded_at_query": f"SELECT {loaded_at} FROM {spans} WHERE source = {sql.literal(source.name)}",
        "freshness": {"error_after": {"count": minutes, "period": "minute"}},
    }


def _without_jinja(text: str) -> str:
    """Escape a user's text, which dbt would otherwise run as a template."""
    return text.replace("{", "{{ '{' }}")
