"""Compares a source's views, which may read derived tables, with the query that defines them."""

from support import bigquery
from tallybook.adapters.warehouse import relations, views
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.project import Project


def assert_views_show_the_history(site, name="t", *, derived=True):
    """With `derived`, a source with a key must have its derived tables, so that the comparison is of them."""
    with Project(site.root).open_stores() as stores, (warehouse := stores.warehouse).connected():
        assert_views_show_the_history_in(warehouse, name, derived=derived)


def assert_views_show_the_history_in(warehouse, name, *, derived=True):
    if not (spec := warehouse.stored_spec(name)):
        return
    source = Source.of(name, spec)
    state = warehouse.derived.state_of(name)
    assert state.is_intact if derived and source.key and not bigquery.TARGET else not state.ours
    for relation in relations.versions, relations.current:
        view, query, columns = relation(name), views.defining_queries(source)[relation], relation.columns(source)
        shown, implied = (f"SELECT {sql.names(columns)} FROM {rows}" for rows in (view, f"({query}) AS q"))
        assert sorted(warehouse.execute(shown), key=str) == sorted(warehouse.execute(implied), key=str)
