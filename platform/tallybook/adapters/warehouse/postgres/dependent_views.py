"""Drops and restores the views on a table, since Postgres cannot drop or retype a column that a view uses."""

from dataclasses import dataclass

from tallybook.adapters.warehouse.postgres.privileges import Execute, Grant, grants_on, oid_of, set_grants
from tallybook.core import sql


@dataclass(frozen=True)
class View:
    """A view's definition, with everything else that Postgres forgets when the view is dropped."""

    name: str  # quoted, with its schema
    kind: str  # VIEW or MATERIALIZED VIEW
    query: str
    options: str  # a WITH clause, or nothing
    has_rows: bool  # whether it is a materialized view that has been populated
    owner: str
    grants: list[Grant]
    attachments: list[tuple[str | None, str]]  # each statement that restores one, after the column that it needs

    def drop(self, execute: Execute) -> None:
        execute(f"DROP {self.kind} {self.name}")

    def create(self, execute: Execute) -> None:
        """Create the view with no rows, so that no query runs with other privileges than its owner's."""
        no_data = "" if self.kind == "VIEW" else "WITH NO DATA"
        execute(f"CREATE {self.kind} {self.name} {self.options} AS {self.query} {no_data}")

    def restore(self, execute: Execute) -> None:
        """Give the newly created view what the old one had, except what belonged to a column that is gone."""
        named = execute(f"SELECT attname FROM pg_attribute WHERE attrelid = {oid_of(self.name)}")
        present = {None, *(name for (name,) in named)}
        for column, statement in self.attachments:
            if column in present:
                execute(statement)
        execute(f"ALTER {self.kind} {self.name} OWNER TO {sql.name(self.owner)}")
        # A new view starts with the schema's default privileges, which may have been revoked from the old one.
        set_grants(self.name, [grant for grant in self.grants if grant.column in present], execute)
        if self.has_rows:
            execute(f"REFRESH MATERIALIZED VIEW {self.name}")


def views_on(table: str, execute: Execute) -> list[View]:
    """Return every view that reads a table, directly or not; each after those that it reads."""
    return _views_from(f"SELECT CAST({sql.literal(table)} AS regclass)::oid AS oid, 0 AS depth", execute)


def views_calling(functions: list[str], execute: Execute) -> list[View]:
    """Return every view that calls one of these functions, directly or not; each after those that it reads."""
    signatures = f"CAST(ARRAY[{sql.literals(functions)}] AS regprocedure[])"
    callers = f"""
        SELECT ev_class AS oid, 1 AS depth FROM pg_depend JOIN pg_rewrite AS rule ON rule.oid = objid AND ev_type = '1'
        WHERE classid = 'pg_rewrite'::regclass AND refclassid = 'pg_proc'::regclass AND refobjid = ANY({signatures})
    """
    return _views_from(callers, execute)


def _views_from(start: str, execute: Execute) -> list[View]:
    found = execute(f"""
        WITH RECURSIVE readers AS (
            {start}
            UNION
            SELECT rule.ev_class, depth + 1
            FROM readers
            JOIN pg_depend ON refobjid = readers.oid AND refclassid = 'pg_class'::regclass
                          AND classid = 'pg_rewrite'::regclass
            JOIN pg_rewrite AS rule ON rule.oid = objid AND rule.ev_class <> readers.oid AND rule.ev_type = '1'
        )
        SELECT nspname, relname, relkind = 'm', pg_get_viewdef(c.oid), relispopulated, pg_get_userbyid(relowner)
        FROM (SELECT oid, max(depth) AS depth FROM readers WHERE depth > 0 GROUP BY oid) AS found
        JOIN pg_class AS c USING (oid) JOIN pg_namespace AS n ON n.oid = relnamespace
        ORDER BY depth, c.oid
    """)
    views = []
    for schema, relation, is_materialized, query, is_populated, owner in found:
        name, kind = sql.name(schema, relation), "MATERIALIZED VIEW" if is_materialized else "VIEW"
        views.append(
            View(
                name=name,
                kind=kind,
                query=query.rstrip(";"),
                options=options_of(name, execute),
                has_rows=is_materialized and is_populated,
                owner=owner,
                grants=grants_on(name, execute),
                attachments=_attachments(name, kind, execute),
            )
        )
    return views


def options_of(view: str, execute: Execute) -> str:
    """Return a WITH clause for the view's options, such as security_invoker, or nothing if it has none."""
    found = execute(f"SELECT unnest(reloptions) FROM pg_class WHERE oid = {oid_of(view)}")
    return f"WITH ({', '.join(option for (option,) in found)})" if found else ""


def _attachments(view: str, kind: str, execute: Execute) -> list[tuple[str | None, str]]:
    """Return the statements for a view's indexes, triggers, rules, defaults and comments."""
    oid, name = oid_of(view), sql.literal(view)
    found = execute(f"""
        SELECT NULL::name, pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = {oid}
        UNION ALL
        SELECT NULL, pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = {oid}
        UNION ALL
        SELECT NULL, pg_get_ruledef(oid) FROM pg_rewrite WHERE ev_class = {oid} AND ev_type <> '1'
        UNION ALL
        SELECT attname, format('ALTER VIEW %s ALTER %I SET DEFAULT %s', {name}, attname, pg_get_expr(adbin, adrelid))
        FROM pg_attrdef JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum WHERE adrelid = {oid}
    """)
    comments = execute(f"""
        SELECT attname, format('COMMENT ON %s IS %L', CASE
                   WHEN objoid <> {oid} THEN format('INDEX %s', objoid::regclass)
                   WHEN objsubid > 0 THEN format('COLUMN %s.%I', {name}, attname)
                   ELSE '{kind} ' || {name}
               END, description)
        FROM pg_description LEFT JOIN pg_attribute ON attrelid = objoid AND attnum = objsubid
        WHERE classoid = 'pg_class'::regclass
          AND (objoid = {oid} OR objoid IN (SELECT indexrelid FROM pg_index WHERE indrelid = {oid}))
    """)
    return found + comments
