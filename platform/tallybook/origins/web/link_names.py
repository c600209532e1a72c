"""Names a delivery after its URL: by what tells it from other files, and by nothing that lets one in."""

import hashlib
import re
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

from tallybook.config.web import CREDENTIAL
from tallybook.errors import UnreadableError
from tallybook.model.dating import date_in
from tallybook.origins.web.credentials import Credentials, query_of

ENDING = re.compile(r"(\.(csv|tsv|txt|dat|xlsx?|parquet|(geo|nd)?json|jsonl|xml|zip|gz|zst))+$", re.IGNORECASE)
# Parameters that may differ from one look at a page to the next.
SIGNING = re.compile(
    r"signature|session|expir|nonce|hmac|^(x-amz-|x-goog-|utm_|response-content-)"
    r"|^(sig|policy|key-pair-id|jwt|sid|exp|s[eprtv]|spr|sk\w{1,3}|_|cb|ts)$",
    re.IGNORECASE,
)
MAY_BE_SECRET = re.compile(r"key$|^(code|pass|pwd?|hash|md5|ticket)$", re.IGNORECASE)
OPAQUE = re.compile(r"(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{16}|[a-z\d]{32}|^1\d{9}(\d{3})?$", re.IGNORECASE)
IDENTIFYING = re.compile(r"(^|_|file|doc)id$", re.IGNORECASE)


def name_of(url: str, credentials: Credentials, below: str | None = None) -> str:
    """With `below`, the name has the URL's folders, but for that one."""
    path = credentials.secrets.without_split_ones(_path(url))
    *folders, file = (path.removeprefix(below) if below else path).rstrip("/").split("/")
    folders = [
        f for f in folders if below and f.strip(".") and not OPAQUE.search(f) and not credentials.secrets.are_in(f)
    ]
    told = [
        f"{name}={PurePosixPath(value).name if ENDING.search(value) else value}".rstrip("=").replace("/", "-")
        for name, value, text in query_of(url)
        if _tells(name, value) and not credentials.secrets.are_in(f"{value} {text}")
    ]
    endings = [found[0] for text in (file, *told) if (found := ENDING.search(text))]
    file = "_".join(filter(None, (ENDING.sub("", text) for text in (file, *sorted(told)))))
    file = credentials.secrets.taken_from(file)
    file = (file.strip(".") or "download") + "".join(endings[:1])
    name = "/".join([*folders, file])
    # An upload folder's date, as in 2024/02/sales_2024-01-31.csv, would contradict the file's own.
    return re.sub(r"[\x00-\x1f\x7f-\x9f\\]", "_", file if is_dated(file) and not is_dated(name) else name)


def identity_of(url: str) -> str:
    """The same for two links to one file. It is letters only, so that no date is read in it."""
    query = sorted(text for name, _, text in query_of(url) if not _signs(name))
    digest = hashlib.sha256(repr([urlsplit(url).hostname, _path(url), query]).encode()).digest()
    return "".join(chr(ord("a") + byte % 26) for byte in digest[:8])


def is_dated(name: str) -> bool:
    try:
        return date_in(name) is not None
    except UnreadableError:
        return False


def _path(url: str) -> str:
    return unquote(re.sub(r";\w+=[^/]*", "", urlsplit(url).path))  # ;jsessionid=…


def _signs(name: str) -> bool:
    return bool(SIGNING.search(name) or CREDENTIAL.search(name))


def _tells(name: str, value: str) -> bool:
    if _signs(name):
        return False
    is_doubtful = MAY_BE_SECRET.search(name) or OPAQUE.search(value)
    return bool(ENDING.search(value) or IDENTIFYING.search(name) or not is_doubtful)
