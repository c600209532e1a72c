"""The way to BigQuery: its URL, its jobs and its errors."""

import hashlib
import random
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from google.api_core import exceptions
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError, RefreshError
from google.cloud import bigquery
from pydantic import ByteSize, Field
from requests import RequestException

from tallybook.config import document
from tallybook.config.base import Model
from tallybook.errors import ConfigError, QueryError, StoreError, UnavailableError

ATTEMPTS, LONGEST_PAUSE = 8, 30  # seconds
REQUEST_TIMEOUT = 120  # seconds, for one request; a job may take longer
PASSING = ("backendError", "internalError", "jobBackendError", "jobInternalError", "rateLimitExceeded")
# BigQuery gives one reason for a fault of the SQL and of a value. Only the first kind says where in the text it is.
ABOUT_SQL = re.compile(r"^(?!Query error).* at \[\d+:\d+\]|^Not found: ", re.DOTALL)


class Address(Model):
    project: str = Field(pattern=r"^([a-z0-9.-]+:)?[a-z][a-z0-9-]*$")
    location: str | None = Field(None, pattern=r"^[\w-]+$")
    prefix: str = Field("", pattern=r"^[A-Za-z0-9_]{0,100}$")
    max_bytes_billed: ByteSize = Field(ByteSize(100 * 10**9), gt=0)
    emulator: str | None = Field(None, pattern=r"^[\w.-]+:\d+$")

    @classmethod
    def of(cls, url: str) -> "Address":
        project, _, options = url.partition("://")[2].partition("?")
        entries = {**dict(parse_qsl(options, keep_blank_values=True)), "project": project.rstrip("/")}
        if "@" in project or entries.keys() - cls.model_fields.keys():  # not quoted back: it may be a secret
            raise ConfigError(
                "The warehouse's URL is bigquery://PROJECT, with the options location, prefix, max_bytes_billed and "
                "emulator. It takes no credentials: set GOOGLE_APPLICATION_CREDENTIALS."
            )
        return document.validate(entries, "the warehouse's URL", cls)


class Jobs:
    """Every call raises Tallybook's errors, and tries again while a fault may pass."""

    def __init__(self, address: Address, wait: float) -> None:
        self._address = address
        self._patience: dict[str, Any] = {
            "retry": bigquery.DEFAULT_RETRY.with_timeout(wait),
            "timeout": REQUEST_TIMEOUT,
        }

    @cached_property
    def _client(self) -> bigquery.Client:
        address = self._address
        options: dict[str, Any] = {}
        if address.emulator:
            anonymous = AnonymousCredentials()
            options = {"credentials": anonymous, "client_options": {"api_endpoint": f"http://{address.emulator}"}}
        return bigquery.Client(address.project, location=address.location, **options)

    def close(self) -> None:
        if "_client" in vars(self):
            self._client.close()

    def table(self, dataset: str, name: str) -> bigquery.Table | None:
        with explained():
            try:
                return self._client.get_table(f"{dataset}.{name}", **self._patience)
            except exceptions.NotFound:
                return None

    def has_row_access_policy(self, table: bigquery.Table) -> bool:
        """Ask the REST API, since Google's client has no method for this."""
        with explained():
            found = self._client._call_api(method="GET", path=f"{table.path}/rowAccessPolicies", **self._patience)
        return bool(found.get("rowAccessPolicies"))

    def ensure_dataset(self, name: str, keep_seconds: int | None) -> None:
        """Looks first, so that an account that was given its datasets need not be allowed to make any."""
        with explained():
            try:
                self._client.get_dataset(name, **self._patience)
            except exceptions.NotFound:
                dataset = bigquery.Dataset(name)
                dataset.default_table_expiration_ms = keep_seconds and keep_seconds * 1000
                self._client.create_dataset(dataset, exists_ok=True, **self._patience)

    def run(self, text: str) -> bigquery.table.RowIterator:
        """A job that failed has rolled back, and may be run again. One whose answer is lost is only asked after."""
        with explained():
            for attempt in range(1, ATTEMPTS):
                job = self._start(text)
                try:
                    return self._result(job)
                except exceptions.GoogleAPICallError as error:
                    # The error may be the request's, while the job goes on.
                    if not (_may_pass(error) and self._client.get_job(job, **self._patience).error_result):
                        raise
                time.sleep(random.uniform(0, min(2**attempt, LONGEST_PAUSE)))
            return self._result(self._start(text))

    def is_one_select(self, text: str) -> bool:
        with explained():
            job = self._client.query(text, self._config(dry_run=True), job_retry=None, **self._patience)
        return bool(job.statement_type == "SELECT")

    def wait_for_those_on(self, table: str) -> None:
        """A job outlives the process that started it."""
        with explained():
            for job in self._client.list_jobs(state_filter="running", **self._patience):
                while table in (getattr(job, "query", None) or "") and not job.done(**self._patience):
                    time.sleep(1)

    def load(self, file: Path, dataset: str) -> str:
        """The name of a table with a Parquet file's rows. On one day, the same bytes are loaded once."""
        with file.open("rb") as data:
            digest = hashlib.file_digest(data, lambda: hashlib.sha256(dataset.encode())).hexdigest()[:32]
        names = (f"tallybook_{datetime.now(UTC):%Y%m%d}_{digest}_{turn}" for turn in count())
        with explained():
            while not self._load(file, dataset, name := next(names)):
                pass
        return name

    def _load(self, file: Path, dataset: str, name: str) -> bool:
        """False if an earlier job of this name has left no table: it failed, or the table was dropped."""
        config = bigquery.LoadJobConfig(
            source_format="PARQUET", write_disposition="WRITE_EMPTY", decimal_target_types=["NUMERIC", "BIGNUMERIC"]
        )
        try:
            earlier = self._client.get_job(name, **self._patience)
        except exceptions.NotFound:
            try:
                with file.open("rb") as data:
                    job: Any = self._client.load_table_from_file(
                        data, f"{dataset}.{name}", size=file.stat().st_size, job_id=name, job_config=config
                    )
            except exceptions.Conflict:
                job = self._client.get_job(name, **self._patience)
            job.result(retry=self._patience["retry"])
            return True
        return earlier.exception() is None and self.table(dataset, name) is not None

    def _config(self, **more: Any) -> bigquery.QueryJobConfig:
        return bigquery.QueryJobConfig(maximum_bytes_billed=int(self._address.max_bytes_billed), **more)

    def _start(self, text: str) -> Any:
        name = f"tallybook_{uuid.uuid4().hex}"
        try:
            return self._client.query(text, self._config(), job_id=name, job_retry=None, **self._patience)
        except exceptions.Conflict:  # the request was sent again, and had arrived the first time
            return self._client.get_job(name, **self._patience)

    def _result(self, job: Any) -> bigquery.table.RowIterator:
        rows: bigquery.table.RowIterator = job.result(retry=self._patience["retry"], job_retry=None)
        return rows


def _reason(error: exceptions.GoogleAPICallError) -> tuple[str, str]:
    first = error.errors[0] if error.errors else {}
    return first.get("reason", ""), first.get("message", f"HTTP {error.code}")


def _may_pass(error: exceptions.GoogleAPICallError) -> bool:
    reason, message = _reason(error)
    return reason in PASSING or "due to concurrent update" in message


@contextmanager
def explained() -> Iterator[None]:
    """What Google's libraries say of credentials and requests is not passed on: it can quote them."""
    try:
        yield
    except (DefaultCredentialsError, RefreshError, exceptions.Unauthorized):
        raise UnavailableError(
            "BigQuery has no credentials that it accepts. Set GOOGLE_APPLICATION_CREDENTIALS, "
            "or run `gcloud auth application-default login`.",
            permanent=True,
        ) from None
    except (exceptions.RetryError, RequestException, GoogleAuthError, ConnectionError):
        raise UnavailableError("BigQuery cannot be reached. Nothing is lost: run again.") from None
    except exceptions.GoogleAPICallError as error:
        reason, message = _reason(error)
        if reason == "bytesBilledLimitExceeded":
            advice = "To allow that, raise max_bytes_billed in the warehouse's URL."
            raise UnavailableError(f"BigQuery: {message} {advice}", permanent=True) from None
        if _may_pass(error) or isinstance(error, exceptions.ServerError | exceptions.Forbidden):
            is_refused = not _may_pass(error) and isinstance(error, exceptions.Forbidden)
            raise UnavailableError(f"BigQuery: {message} Nothing is lost.", permanent=is_refused) from None
        if reason in ("invalidQuery", "notFound", "invalid"):
            raise QueryError(message, is_about_data=not ABOUT_SQL.search(message)) from None
        raise StoreError(f"BigQuery: {message}") from None
