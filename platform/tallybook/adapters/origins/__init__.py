"""Origins are where a source's files come from. No step after the fetch knows which origin a file came from."""

from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import cast

from tallybook.adapters.origins.base import ListingRequest, Origin
from tallybook.adapters.origins.folder_deliveries import PartsOrigin
from tallybook.adapters.origins.scripted import HookOrigin
from tallybook.config.base import from_environment
from tallybook.config.source import Source
from tallybook.core.plugins import LOCAL, adapter_for, scheme_of

ORIGINS = {LOCAL: "tallybook.adapters.origins.folder:FolderOrigin", "s3": "tallybook.adapters.origins.s3:S3Origin"}
SFTP_ORIGIN = "tallybook.adapters.origins.sftp:SftpOrigin"
WEB_ORIGINS = {
    "api": "tallybook.adapters.origins.web.paged_api:ApiOrigin",
    "page": "tallybook.adapters.origins.web.page:PageOrigin",
    "url": "tallybook.adapters.origins.web.url:UrlOrigin",
}


def open_origin(source: Source, root: Path, request: ListingRequest | None = None) -> Origin:
    """Return the source's origin, wrapped in its `list_files` and `extract` hooks if it has any."""
    if source.script and source.script.hooks & {"list_files", "extract"}:
        configured = _configured(source, root, request) if source.files or source.web_kind else None
        return HookOrigin(source.script, configured, root)
    return _configured(source, root, request)


def _configured(source: Source, root: Path, request: ListingRequest | None) -> Origin:
    if kind := source.web_kind:
        origin: Origin = resolve_name(WEB_ORIGINS[kind])(source, request or ListingRequest())
        return origin
    if source.parts:
        return PartsOrigin(source.files, source.parts.marker, partial(_matching, source, root))
    return _matching(source, root, source.files)


def _matching(source: Source, root: Path, pattern: str) -> Origin:
    if scheme_of(files := from_environment(pattern)) == "sftp":
        return cast(Origin, resolve_name(SFTP_ORIGIN)(pattern, source.sftp, root))
    origin: Origin = adapter_for(files, ORIGINS, f"The files of {source.name}")(files, root)
    return origin
