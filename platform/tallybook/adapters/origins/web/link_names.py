"""Names a delivery after the parts of its URL that identify the file, leaving out credentials and signatures."""

import hashlib
import re
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

from tallybook.adapters.origins.web.credentials import Credentials, query_of
from tallybook.config.web import CREDENTIAL
from tallybook.errors import UnreadableError
from tallybook.model.dating import date_in

ENDING = re.compile(r"(\.(csv|tsv|txt|dat|xlsx?|parquet|(geo|nd)?json|jsonl|xml|zip|gz|bz2|xz|zst))+$", re.IGNORECASE)
# Parameters that may differ from one request for a page to the next.
SIGNING = re.compile(
    r"signature|session|expir|nonce|hmac|^(x-amz-|x-goog-|utm_|response-content-)"
    r"|^(sig|policy|key-pair-id|jwt|sid|exp|s[eprtv]|spr|sk\w{1,3}|_|cb|ts)$",
    re.IGNORECASE,
)
MAY_BE_SECRET = re.compile(r"key$|^(code|pass|pwd?|hash|md5|ticket)$", re.IGNORECASE)
OPAQUE = re.compile(r"(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{16}|[a-z\d]{32}|^1\d{9}(\d{3})?$", re.IGNORECASE)
IDENTIFYING = re.compile(r"(^|_|file|doc)id$", re.IGNORECASE)


def name_of(url: str, credentials: Credentials, below: str | None = None) -> str:
    """Return a URL's delivery name. With `below`, the name includes the URL's folders under that path."""
    path = credentials.secrets.path_without_secrets(_path(url))
    *folders, file = (path.removeprefix(below) if below else path).rstrip("/").split("/")
    folders = [
        f for f in folders if below and f.strip(".") and not OPAQUE.search(f) and not credentials.secrets.are_in(f)
    ]
    params = [
        f"{name}={PurePosixPath(value).name if ENDING.search(value) else value}".rstrip("=").replace("/", "-")
        for name, value, text in query_of(url)
        if _identifies_file(name, value) and not credentials.secrets.are_in(f"{value} {text}")
    ]
    endings = [found[0] for text in (file, *params) if (found := ENDING.search(text))]
    file = "_".join(filter(None, (ENDING.sub("", text) for text in (file, *sorted(params)))))
    file = credentials.secrets.removed_from(file)
    file = (file.strip(".") or "download") + "".join(endings[:1])
    name = "/".join([*folders, file])
    # An upload folder's date, as in 2024/02/sales_2024-01-31.csv, would contradict the file's own.
    return re.sub(r"[\x00-\x1f\x7f-\x9f\\]", "_", file if is_dated(file) and not is_dated(name) else name)


def identity_of(url: str) -> str:
    """Return a digest that two links to one file share. It has only letters, so that no date is read in it."""
    query = sorted(text for name, _, text in query_of(url) if not _is_for_access(name))
    digest = hashlib.sha256(repr([urlsplit(url).hostname, _path(url), query]).encode()).digest()
    return "".join(chr(ord("a") + byte % 26) for byte in digest[:8])


def is_dated(name: str) -> bool:
    try:
        return date_in(name) is not None
    except UnreadableError:
        return False


def _path(url: str) -> str:
    return unquote(re.sub(r";\w+=[^/]*", "", urlsplit(url).path))  # ;jsessionid=…


def _is_for_access(name: str) -> bool:
    return bool(SIGNING.search(name) or CREDENTIAL.search(name))


def _identifies_file(name: str, value: str) -> bool:
    if _is_for_access(name):
        return False
    may_be_secret = MAY_BE_SECRET.search(name) or OPAQUE.search(value)
    return bool(ENDING.search(value) or IDENTIFYING.search(name) or not may_be_secret)
