"""Prepares the SQL that users write, and explains its errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import dropwhile

import psycopg

from tallybook.errors import QueryError, UsageError


@contextmanager
def explained() -> Iterator[None]:
    """Raise QueryError for a fault in the query that the block runs."""
    try:
        yield
    except (psycopg.OperationalError, psycopg.errors.InsufficientPrivilege):
        raise
    except psycopg.DatabaseError as error:
        message = f"{error.diag.message_primary}. {error.diag.message_hint or ''}".strip()
        raise QueryError(message, is_about_data=not isinstance(error, psycopg.ProgrammingError)) from error


def without_semicolon(query: str) -> str:
    """Return a user's one statement without the semicolon that may end it, so that it can be a subquery."""
    from sqlglot import TokenType, tokenize
    from sqlglot.errors import TokenError

    try:
        tokens = tokenize(query, "postgres")
    except TokenError:
        return query  # Postgres says what is wrong with it, and runs no more than one statement
    ending = list(dropwhile(lambda token: token.token_type != TokenType.SEMICOLON, tokens))
    if any(token.token_type != TokenType.SEMICOLON for token in ending):
        raise UsageError("Give one read-only query, such as a SELECT.")
    return query[: ending[0].start] if ending else query
