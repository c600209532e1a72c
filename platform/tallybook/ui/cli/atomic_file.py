"""Writes a command's output file whole or not at all."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tallybook.errors import UnavailableError


@contextmanager
def whole_file(output: Path) -> Iterator[Path]:
    """Yield a path to write to. Its content reaches `output` only if the block succeeds."""
    target = output.resolve()
    is_stream = output.absolute().is_relative_to("/dev/fd") or output.absolute().parent == Path("/dev")
    is_stream |= output.exists() and not output.is_file()
    try:
        with TemporaryDirectory(prefix=".tallybook-", dir=None if is_stream else target.parent) as folder:
            yield (unfinished := Path(folder, target.name))
            if is_stream:  # such as /dev/stdout or a pipe, which cannot be replaced
                with unfinished.open("rb") as content, output.open("wb") as stream:
                    shutil.copyfileobj(content, stream)
                return
            if target.exists():
                shutil.copymode(target, unfinished)  # a private file stays private
            unfinished.replace(target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UnavailableError(f"Cannot write {output}: {error.strerror or error}.") from error
