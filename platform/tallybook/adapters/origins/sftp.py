"""Files on an SFTP server."""

import os
import posixpath
import weakref
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TypeVar

import asyncssh
from asyncssh.constants import FILEXFER_TYPE_DIRECTORY, FILEXFER_TYPE_REGULAR, FILEXFER_TYPE_SYMLINK

from tallybook.adapters.origins import ssh
from tallybook.adapters.origins.base import CHUNK_BYTES, ChangingError, ListedFile, OriginError, wait_for_next_second
from tallybook.adapters.origins.pattern import Pattern
from tallybook.config.sftp_login import Sftp

T = TypeVar("T")
MAX_DEPTH = 32
GONE = (asyncssh.SFTPNoSuchFile, asyncssh.SFTPNoSuchPath)


class SftpOrigin:
    """An SFTP origin. It uses one connection for the listing and every file, and closes it when collected."""

    def __init__(self, files: str, settings: Sftp, root: Path) -> None:
        self._address, self._settings, self._root = ssh.SftpAddress.parse(files), settings, root
        self._pattern = Pattern.parse(self._address.path)
        self._client: asyncssh.SFTPClient | None = None

    def listing(self) -> list[ListedFile]:
        with self._session("list the files") as client:
            if self._is_a_folder(client):
                self._pattern = Pattern.parse(f"{self._address.path}/")
            return list(self._walk(client, self._pattern.folder.encode(), "", ()))

    def _is_a_folder(self, client: asyncssh.SFTPClient) -> bool:
        path = self._address.path
        return not path.endswith("/") and not set("*?[") & set(path) and self._wait(client.isdir(path))

    def _walk(
        self, client: asyncssh.SFTPClient, folder: bytes, prefix: str, above: tuple[object, ...]
    ) -> Iterator[ListedFile]:
        if len(above) > MAX_DEPTH:
            raise OriginError(f"{self._address} has folders more than {MAX_DEPTH} deep.", permanent=True)
        with suppress(*GONE):
            if (real := self._wait(client.realpath(folder or b"."))) in above:  # a symlink loop
                return
            entries = client.scandir(folder or b".")
            while entry := self._wait(anext(entries, None)):
                file = os.fsencode(entry.filename)
                if file in (b"", b".", b"..") or b"/" in file or b"\0" in file:  # not a valid file name
                    continue
                name, path, found = prefix + file.decode(errors="backslashreplace"), folder + file, entry.attrs
                if found.type == FILEXFER_TYPE_SYMLINK:
                    with suppress(*GONE, asyncssh.SFTPFailure, asyncssh.SFTPPermissionDenied):  # a broken link
                        found = self._wait(client.stat(path))
                if found.type == FILEXFER_TYPE_DIRECTORY and self._pattern.may_match_below(name):
                    yield from self._walk(client, path + b"/", f"{name}/", (*above, real))
                elif found.type == FILEXFER_TYPE_REGULAR and self._pattern.matches(name):
                    modified = datetime.fromtimestamp(found.mtime, UTC) if found.mtime else datetime.now(UTC)
                    place = f"sftp://{self._address}/{self._pattern.folder}{name}"
                    yield ListedFile(name, os.fsdecode(path), modified, _version(found), place=place)

    def fetch(self, listed: ListedFile) -> Iterator[bytes]:
        wait_for_next_second(listed.modified)
        path, size = os.fsencode(listed.address), 0
        with self._session(f"read {listed.name}") as client:
            try:
                file = self._wait(client.open(path, "rb"))
                try:
                    while chunk := self._wait(file.read(CHUNK_BYTES, size)):
                        size += len(chunk)
                        yield os.fsencode(chunk)
                    found = self._attributes(client, file, path)
                finally:
                    with suppress(asyncssh.Error, OSError):
                        self._wait(file.close())
            except GONE:
                raise ChangingError(f"{listed.name} went away before it could be copied.") from None
        if _version(found) != listed.version:
            raise ChangingError(f"{listed.name} is still being written.")
        if found.size not in (None, size):
            raise OriginError(f"{self._address} sent {size:,} bytes of {listed.name}, which has {found.size:,}.")

    def _attributes(
        self, client: asyncssh.SFTPClient, file: asyncssh.SFTPClientFile, path: bytes
    ) -> asyncssh.SFTPAttrs:
        """Return an open file's size and time. Some servers refuse FSTAT, and some tell them only in a listing."""
        for ask in file.stat, partial(client.stat, path):
            with suppress(asyncssh.SFTPError):
                if (found := self._wait(ask())).size is not None:
                    return found
        folder, name = posixpath.split(path)
        for entry in self._wait(client.readdir(folder or b".")):
            if entry.filename == name:
                return entry.attrs
        raise asyncssh.SFTPNoSuchFile("The folder no longer lists the file.")

    def _wait(self, answer: Awaitable[T]) -> T:
        return ssh.wait(answer, self._settings.timeout)

    @contextmanager
    def _session(self, task: str) -> Iterator[asyncssh.SFTPClient]:
        """Yield the connected client, and raise faults without the server's text, which may hold a secret."""
        try:
            if self._client is None:
                connection = ssh.log_in(self._address, self._settings, self._root)
                weakref.finalize(self, ssh.event_loop().call_soon_threadsafe, connection.close)
                self._client = self._wait(connection.start_sftp_client())
            yield self._client
        except asyncssh.SFTPPermissionDenied:
            raise OriginError(f"Cannot {task} at {self._address}: permission denied.", permanent=True) from None
        except (asyncssh.Error, OSError) as error:
            self._client = None
            raise OriginError(f"Cannot {task} at {self._address}: {self._cause(error)}.") from None

    def _cause(self, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            return f"no answer within the sftp.timeout of {self._settings.timeout:g} s"
        if isinstance(error, asyncssh.DisconnectError | asyncssh.SFTPConnectionLost | asyncssh.SFTPNoConnection):
            return "the connection was lost"
        if isinstance(error, OSError) and error.errno:
            return os.strerror(error.errno) if error.errno > 0 else "the host is not known"
        return f"the server failed ({type(error).__name__})"


def _version(found: asyncssh.SFTPAttrs) -> str:
    return f"{found.size}:{found.mtime}"
