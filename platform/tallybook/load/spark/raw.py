"""Lets a task read parts of a raw file without fetching the whole."""

import io

import pyarrow as pa

from tallybook.core.plugins import scheme_of
from tallybook.load.spark.tasks import Task


def open_raw(task: Task, key: str) -> pa.NativeFile:
    if scheme_of(task.place.lake) == "s3":
        return pa.PythonFile(_S3File(task.place.lake, key), "r")
    return pa.OSFile(str(task.lake.store.local(key)))


class _S3File(io.RawIOBase):
    def __init__(self, lake: str, key: str) -> None:
        from tallybook.core.s3_bucket import Bucket

        self._bucket, self._position = Bucket(lake), 0
        self._key = f"{self._bucket.path.strip('/')}/{key}".lstrip("/")
        with self._bucket.doing("read", self._key):
            self._size = int(self._bucket.client.head_object(Bucket=self._bucket.name, Key=self._key)["ContentLength"])

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start, end = self._position, self._size if size < 0 else min(self._position + size, self._size)
        if end <= start:
            return b""
        self._position, wanted = end, f"bytes={start}-{end - 1}"
        with self._bucket.doing("read", self._key):
            answer = self._bucket.client.get_object(Bucket=self._bucket.name, Key=self._key, Range=wanted)
            return bytes(answer["Body"].read())
