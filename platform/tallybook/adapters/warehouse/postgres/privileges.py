"""Reads and sets the privileges on a table or a view."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tallybook.core import sql

Execute = Callable[[str], list[tuple[Any, ...]]]


class Grant(NamedTuple):
    """One privilege on a table or a view, or on one of its columns."""

    column: str | None
    privilege: str
    grantee: str  # quoted, or PUBLIC
    has_grant_option: bool
    grantor: str | None  # quoted; None for the owner, and for a role that this session cannot act as

    def statement(self, relation: str) -> str:
        column = f"({sql.name(self.column)})" if self.column else ""
        option = "WITH GRANT OPTION" if self.has_grant_option else ""
        grant = f"GRANT {self.privilege} {column} ON {relation} TO {self.grantee} {option}"
        # Postgres records who made a grant, so that revoking that role's privilege revokes this one too.
        return f"SET LOCAL ROLE {self.grantor}; {grant}; RESET ROLE" if self.grantor else grant


def oid_of(relation: str) -> str:
    return f"to_regclass({sql.literal(relation)})"


def grants_on(relation: str, execute: Execute) -> list[Grant]:
    """Return a relation's privileges, with those that the owner gave before those that other roles passed on."""
    found = execute(f"""
        SELECT attname, privilege_type,
               CASE grantee WHEN 0 THEN 'PUBLIC' ELSE quote_ident(pg_get_userbyid(grantee)) END, is_grantable,
               CASE WHEN grantor <> relowner AND pg_has_role(session_user, grantor, {_may_set_role(execute)})
                         AND has_schema_privilege(grantor, relnamespace, 'USAGE')
                    THEN quote_ident(pg_get_userbyid(grantor)) END
        FROM pg_class AS c,
             LATERAL (
                 SELECT NULL::name AS attname, 0 AS attnum, coalesce(relacl, acldefault('r', relowner)) AS acl
                 UNION ALL SELECT attname, attnum, attacl FROM pg_attribute WHERE attrelid = c.oid
             ) AS granted,
             aclexplode(acl) WITH ORDINALITY
        WHERE c.oid = {oid_of(relation)}
        ORDER BY grantor <> relowner, attnum, ordinality
    """)
    return [Grant(*row) for row in found]


def _may_set_role(execute: Execute) -> str:
    """Return the right that SET ROLE needs, as a literal. Postgres 16 split it off from membership."""
    [(version,)] = execute("SHOW server_version_num")
    return sql.literal("SET" if int(version) >= 160000 else "MEMBER")


def set_grants(relation: str, wanted: list[Grant], execute: Execute) -> None:
    """Give a relation these privileges and no others."""
    if (found := grants_on(relation, execute)) != wanted:
        revokes = [f"REVOKE ALL ON {relation} FROM {grantee}" for grantee in {grant.grantee for grant in found}]
        execute("; ".join([*revokes, *(grant.statement(relation) for grant in wanted)]))


def owner_of(relation: str, execute: Execute) -> str:
    """Return the quoted name of the role that owns a table or a view."""
    [(owner,)] = execute(f"SELECT quote_ident(pg_get_userbyid(relowner)) FROM pg_class WHERE oid = {oid_of(relation)}")
    return str(owner)


def keep_to_owner(relation: str, like: str, execute: Execute) -> None:
    """Give a new relation to the owner of the table `like`, and take away the schema's default privileges."""
    owner = owner_of(like, execute)
    execute(f"ALTER TABLE {relation} OWNER TO {owner}")
    set_grants(relation, [grant for grant in grants_on(relation, execute) if grant.grantee == owner], execute)


def copy_grants(table: str, view: str, columns: Mapping[str, str], execute: Execute) -> None:
    """Give a new view the privileges that its table has. `columns` maps the table's columns to the view's.

    The view of a table with row security gets none, because it would show the rows that the policies hide.
    """
    keep_to_owner(view, table, execute)
    [(has_row_security,)] = execute(f"SELECT relrowsecurity FROM pg_class WHERE oid = {oid_of(table)}")
    if not has_row_security:
        grants = (grant for grant in grants_on(table, execute) if grant.column in {None, *columns})
        set_grants(view, [grant._replace(column=grant.column and columns[grant.column]) for grant in grants], execute)
