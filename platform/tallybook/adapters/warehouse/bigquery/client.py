"""The connection to BigQuery: its URL, its jobs and its errors."""

import hashlib
import random
import re
import time
import uuid
from collections.abc import Iterator, Mapping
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
TRANSIENT_REASONS = (
    "backendError",
    "internalError",
    "jobBackendError",
    "jobInternalError",
    "rateLimitExceeded",
    "jobRateLimitExceeded",
)
# A conflict has no reason of its own. Only the start of a message tells it, since the rest may quote a value.
CONFLICT = re.compile(
    r"([A-Za-z ]+: )*(Transaction is aborted|Could not serialize access to .*) due to concurrent update"
)
# BigQuery reports bad SQL and a bad value under one reason. Only the message for bad SQL gives a position.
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
    """Runs BigQuery jobs. Every call retries transient faults and raises only Tallybook's errors."""

    def __init__(self, address: Address, wait: float) -> None:
        self._address = address
        self._request_options: dict[str, Any] = {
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
                return self._client.get_table(f"{dataset}.{name}", **self._request_options)
            except exceptions.NotFound:
                return None

    def count_tables(self, dataset: str, made_before: datetime) -> int:
        with explained():
            try:
                tables = self._client.list_tables(dataset, **self._request_options)
                return sum(not table.created or table.created < made_before for table in tables)
            except exceptions.NotFound:
                return 0

    def has_row_access_policy(self, table: bigquery.Table) -> bool:
        """Return whether the table has a row access policy. Google's client has no method for this REST call."""
        with explained():
            found = self._client._call_api(
                method="GET", path=f"{table.path}/rowAccessPolicies", **self._request_options
            )
        return bool(found.get("rowAccessPolicies"))

    def cluster(self, table: bigquery.Table, columns: list[str]) -> None:
        """Change a table's clustering, for the rows that are written from now on."""
        table.clustering_fields = columns
        with explained():
            self._client.update_table(table, ["clustering_fields"], **self._request_options)

    def describe(self, table: bigquery.Table, descriptions: Mapping[str, str | None]) -> None:
        """Set some columns' descriptions, and under "" the table's. It is one update, as five are allowed in 10 s."""
        fields = [field.to_api_repr() for field in table.schema]
        for field in (field for field in fields if field["name"] in descriptions):
            field["description"] = descriptions[field["name"]] or ""
        table.schema, table.description = fields, descriptions.get("", table.description)
        with explained():
            self._client.update_table(table, ["schema", "description"], **self._request_options)

    def ensure_dataset(self, name: str, keep_seconds: int | None) -> None:
        """Create a dataset if it is missing. Checking first means that an account need not be allowed to create any."""
        with explained():
            try:
                self._client.get_dataset(name, **self._request_options)
            except exceptions.NotFound:
                dataset = bigquery.Dataset(name)
                dataset.default_table_expiration_ms = keep_seconds and keep_seconds * 1000
                self._client.create_dataset(dataset, exists_ok=True, **self._request_options)

    def run(self, text: str) -> bigquery.table.RowIterator:
        """Run a query job. A failed job has rolled back and is retried; if only the response is lost, it is polled."""
        with explained():
            for attempt in range(1, ATTEMPTS):
                job = self._start(text)
                try:
                    return self._result(job)
                except exceptions.GoogleAPICallError as error:
                    # The error may be the request's, while the job goes on.
                    if not (_is_transient(error) and self._client.get_job(job, **self._request_options).error_result):
                        raise
                time.sleep(random.uniform(0, min(2**attempt, LONGEST_PAUSE)))
            return self._result(self._start(text))

    def is_one_select(self, text: str) -> bool:
        with explained():
            job = self._client.query(text, self._config(dry_run=True), job_retry=None, **self._request_options)
        return bool(job.statement_type == "SELECT")

    def wait_for_jobs_on(self, table: str) -> None:
        """Wait for the running jobs that mention a table. A job outlives the process that started it."""
        with explained():
            for job in self._client.list_jobs(state_filter="running", **self._request_options):
                while table in (getattr(job, "query", None) or "") and not job.done(**self._request_options):
                    time.sleep(1)

    def load(self, file: Path, dataset: str) -> str:
        """Load a Parquet file into a staging table, and return its name. The same bytes are loaded once a day."""
        with file.open("rb") as data:
            digest = hashlib.file_digest(data, lambda: hashlib.sha256(dataset.encode())).hexdigest()[:32]
        names = (f"tallybook_{datetime.now(UTC):%Y%m%d}_{digest}_{number}" for number in count())
        with explained():
            while not self._load(file, dataset, name := next(names)):
                pass
        return name

    def _load(self, file: Path, dataset: str, name: str) -> bool:
        """Run or reuse the load job of this name. Return False if an earlier one failed or its table is gone."""
        config = bigquery.LoadJobConfig(
            source_format="PARQUET", write_disposition="WRITE_EMPTY", decimal_target_types=["NUMERIC", "BIGNUMERIC"]
        )
        try:
            earlier = self._client.get_job(name, **self._request_options)
        except exceptions.NotFound:
            try:
                with file.open("rb") as data:
                    job: Any = self._client.load_table_from_file(
                        data, f"{dataset}.{name}", size=file.stat().st_size, job_id=name, job_config=config
                    )
            except exceptions.Conflict:
                job = self._client.get_job(name, **self._request_options)
            job.result(retry=self._request_options["retry"])
            return True
        return earlier.exception() is None and self.table(dataset, name) is not None

    def _config(self, **more: Any) -> bigquery.QueryJobConfig:
        return bigquery.QueryJobConfig(maximum_bytes_billed=int(self._address.max_bytes_billed), **more)

    def _start(self, text: str) -> Any:
        name = f"tallybook_{uuid.uuid4().hex}"
        try:
            return self._client.query(text, self._config(), job_id=name, job_retry=None, **self._request_options)
        except exceptions.Conflict:  # the request was sent again, and had arrived the first time
            return self._client.get_job(name, **self._request_options)

    def _result(self, job: Any) -> bigquery.table.RowIterator:
        rows: bigquery.table.RowIterator = job.result(retry=self._request_options["retry"], job_retry=None)
        return rows


def _reason(error: exceptions.GoogleAPICallError) -> tuple[str, str]:
    first = error.errors[0] if error.errors else {}
    return first.get("reason", ""), first.get("message", f"HTTP {error.code}")


def _is_transient(error: exceptions.GoogleAPICallError) -> bool:
    reason, message = _reason(error)
    return reason in TRANSIENT_REASONS or bool(CONFLICT.match(message))


@contextmanager
def explained() -> Iterator[None]:
    """Translate Google's errors into Tallybook's, leaving out any message that could quote credentials."""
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
        if _is_transient(error) or isinstance(error, exceptions.ServerError | exceptions.Forbidden):
            is_refused = not _is_transient(error) and isinstance(error, exceptions.Forbidden)
            raise UnavailableError(f"BigQuery: {message} Nothing is lost.", permanent=is_refused) from None
        if reason in ("invalidQuery", "notFound", "invalid"):
            raise QueryError(message, is_about_data=not ABOUT_SQL.search(message)) from None
        raise StoreError(f"BigQuery: {message}") from None
