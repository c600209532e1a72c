"""Says in plain words why a catalog cannot be used. A library's own message may quote a credential."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyiceberg import exceptions

from tallybook.adapters.outputs.base import OutputError
from tallybook.core.foreign_code import show_error

Cause = tuple[str, bool]  # a sentence, and whether someone has to act before it can work

REFUSED: Cause = "It refused the login. Check the credentials.", True
FORBIDDEN: Cause = "It refused the request. Check the credentials, and their rights.", True
UNREACHABLE: Cause = "It cannot be reached, or is out of order.", False
AWS_REFUSALS = re.compile("AccessDenied|UnrecognizedClient|Signature|Token|AuthFailure")
SQL_REFUSALS = re.compile("authentication failed|no password supplied|pg_hba|role .* does not exist|Access denied")


@contextmanager
def plain_errors(catalog: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not (cause := cause_of(error)):
            raise
        show_error("The catalog", error)
        raise OutputError(f"Cannot use {catalog}. {cause[0]}", permanent=cause[1]) from None


def cause_of(error: Exception) -> Cause | None:
    """Return None for an error that may concern only one table."""
    library = type(error).__module__.partition(".")[0]
    return CAUSES[library](error) if library in CAUSES else None


def _of_rest(error: Exception) -> Cause | None:
    if isinstance(error, exceptions.UnauthorizedError | exceptions.AuthorizationExpiredError | exceptions.OAuthError):
        return REFUSED
    if isinstance(error, exceptions.ForbiddenError):
        return FORBIDDEN
    is_down = isinstance(error, exceptions.ServiceUnavailableError | exceptions.TooManyRequestsError)
    return UNREACHABLE if is_down else None


def _of_requests(error: Any) -> Cause:
    return REFUSED if error.response is not None and error.response.status_code in (400, 401, 403) else UNREACHABLE


def _of_glue(error: Any) -> Cause | None:
    from botocore import exceptions as aws

    if isinstance(error, aws.ClientError):
        code = error.response.get("Error", {}).get("Code", "")
        is_refused = AWS_REFUSALS.search(code) or error.response["ResponseMetadata"]["HTTPStatusCode"] in (401, 403)
        return (f"It answered {code}. Check the credentials, and their rights.", True) if is_refused else None
    if isinstance(error, aws.NoRegionError):
        return "It needs a region. Give `glue.region`, or set AWS_DEFAULT_REGION.", True
    if isinstance(error, aws.NoCredentialsError | aws.PartialCredentialsError | aws.ProfileNotFound):
        return "There are no AWS credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE.", True
    return UNREACHABLE if isinstance(error, aws.ConnectionError | aws.HTTPClientError) else None


def _of_sql(error: Exception) -> Cause | None:
    from sqlalchemy import exc

    if isinstance(error, exc.ArgumentError):
        return "Its `uri` is no address that SQLAlchemy knows.", True
    if not isinstance(error, exc.DBAPIError):
        return None
    if SQL_REFUSALS.search(message := str(error.orig)):
        return REFUSED
    if re.search("permission denied|readonly|unable to open", message):
        return FORBIDDEN
    if re.search("database .* does not exist|not a database|malformed", message):
        return "Its database is not there, or is damaged.", True
    return UNREACHABLE if isinstance(error, exc.OperationalError) else None


CAUSES = {"pyiceberg": _of_rest, "requests": _of_requests, "botocore": _of_glue, "sqlalchemy": _of_sql}
