"""A place in S3, for the lake and for origins, and S3's errors in plain words."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import urlsplit

import boto3
import botocore.session
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
from urllib3.exceptions import HTTPError

from tallybook.errors import ConfigError, UnavailableError

CLIENT = Config(connect_timeout=10, read_timeout=60, retries={"mode": "standard"}, tcp_keepalive=True)
AWS_HOST = re.compile(r"\.(amazonaws\.com(\.cn)?|api\.aws)$")
CHECKSUM_SETTINGS = ("request_checksum_calculation", "response_checksum_validation")
NO_SUCH_KEY = ("NoSuchKey", "404")
CONDITION_FAILED = ("PreconditionFailed", "412", "ConditionalRequestConflict")


@dataclass(frozen=True)
class Access:
    """A way to a bucket that is stated for it alone. Whatever is None comes from boto3's standard chain."""

    endpoint: str | None = None
    region: str | None = None
    profile: str | None = None
    access_key: str | None = field(default=None, repr=False)
    secret_key: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    is_virtual_hosted: bool = False  # whether the bucket's name has to be a part of the host's


STANDARD = Access()


class Bucket:
    """A bucket and a path in it. By default, credentials, region and endpoint come from boto3's standard chain."""

    def __init__(self, url: str, error: type[UnavailableError] = UnavailableError, access: Access = STANDARD) -> None:
        self.name, _, self.path = url.partition("://")[2].partition("/")
        if "@" in self.name or ":" in self.name:
            raise ConfigError("An s3:// address takes no login. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
        self._error, self._access = error, access

    @cached_property
    def client(self) -> Any:
        settings = frozenset(setting for setting in os.environ.items() if setting[0].startswith("AWS_"))
        return _client(settings, self._access)

    def objects(self, prefix: str, *, deep: bool = True) -> Iterator[dict[str, Any]]:
        """Yield the objects below a prefix. Without `deep`, those in subfolders are left out."""
        return self._list(prefix, "Contents", **({} if deep else {"Delimiter": "/"}))

    def folders(self, prefix: str) -> Iterator[str]:
        """Yield the names of the folders that are directly below a prefix."""
        for found in self._list(prefix, "CommonPrefixes", Delimiter="/"):
            yield found["Prefix"].removeprefix(prefix)[:-1]

    def _list(self, prefix: str, field: str, **options: str) -> Iterator[dict[str, Any]]:
        with self.doing("list", prefix):
            paginator = self.client.get_paginator("list_objects_v2")
            for page in paginator.paginate(Bucket=self.name, Prefix=prefix, **options):
                yield from page.get(field, [])

    @contextmanager
    def doing(self, verb: str, key: str) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, Boto3Error, ClientError, HTTPError) as error:
            raise self._error(
                f"Cannot {verb} s3://{self.name}/{key}: {_cause(error)}", permanent=_is_permanent(error)
            ) from error


@lru_cache(maxsize=4)
def _client(settings: frozenset[tuple[str, str]], access: Access) -> Any:
    """Return a client that is shared while the AWS settings stay the same. Creating one takes 0.1 seconds."""
    core = botocore.session.get_session()
    session = boto3.Session(access.access_key, access.secret_key, access.token, access.region, core, access.profile)
    config = CLIENT.merge(Config(s3={"addressing_style": "virtual"})) if access.is_virtual_hosted else CLIENT
    client = session.client("s3", endpoint_url=access.endpoint, config=config)
    if AWS_HOST.search(urlsplit(client.meta.endpoint_url).hostname or ""):
        return client
    # Many other servers refuse or mishandle boto3's optional checksums. The signature then covers an upload's SHA-256.
    stated = {name.removeprefix("AWS_").lower() for name, _ in settings} | set(core.get_scoped_config())
    checksums = {name: "when_required" for name in CHECKSUM_SETTINGS if name not in stated}
    return session.client("s3", endpoint_url=access.endpoint, config=config.merge(Config(**checksums)))


def code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))


def _is_permanent(error: BaseException) -> bool:
    """Return whether a retry would fail too, as with a refused login, a missing right or a missing bucket."""
    if isinstance(error, Boto3Error) and error.__context__:
        return _is_permanent(error.__context__)
    if isinstance(error, ClientError):
        return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode") in (301, 401, 403, 404)
    return isinstance(error, NoCredentialsError)


def _cause(error: BaseException) -> str:
    """Describe an error. S3's own message can quote the access key, so only its code is used."""
    if isinstance(error, Boto3Error) and error.__context__:
        return _cause(error.__context__)
    if isinstance(error, ClientError):
        return f"S3 answered {code(error)}."
    if isinstance(error, NoCredentialsError):
        return "there are no AWS credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
    return str(error)
