"""Sends a result to the browser as a file."""

from functools import partial
from urllib.parse import quote

from starlette.background import BackgroundTask
from starlette.responses import Response, StreamingResponse

from tallybook.errors import UsageError
from tallybook.service.results.export import FILE_WRITERS, TEXT_WRITERS
from tallybook.service.results.result import Result

FORMATS = ("csv", "xlsx", "parquet", "json")


def export(result: Result, stem: str, format: str, encoding: str = "utf-8") -> Response:
    """Write the whole file first, so that a slow download does not keep the stores open."""
    if format not in FORMATS:
        raise UsageError(f"'{format}' is not a format. Choose one of: {', '.join(FORMATS)}.")
    path = result.engine.file(f".{format}")
    if format in TEXT_WRITERS:
        with path.open("w", encoding=encoding, newline="") as out:
            TEXT_WRITERS[format](result, out)
    else:
        FILE_WRITERS[format](result, path)
    file = path.open("rb")  # it stays readable after the scratch folder is removed
    return StreamingResponse(
        iter(partial(file.read, 1 << 20), b""),
        headers={"Content-Disposition": f"attachment; filename*=UTF-8''{quote(stem, safe='')}.{format}"},
        media_type="application/octet-stream",
        background=BackgroundTask(file.close),
    )
