"""Lets pyiceberg read and write through a `Folder`, so that its files are stored as the lake's are.

pyarrow's S3 client, which it would use, finds its credentials in other ways than boto3, and fails on some servers.
Each file is held in memory as a whole.
"""

from io import BytesIO

from pyiceberg.io import FileIO, InputFile, OutputFile

from tallybook.adapters.outputs.iceberg.locations import folder_at


class FolderIO(FileIO):
    def new_input(self, location: str) -> "StoredFile":
        return StoredFile(location, self)

    def new_output(self, location: str) -> "StoredFile":
        return StoredFile(location, self)

    def delete(self, location: str | InputFile | OutputFile) -> None:
        folder, _, name = (location if isinstance(location, str) else location.location).rpartition("/")
        folder_at(folder, self.properties).delete([name])


class StoredFile(InputFile, OutputFile):
    def __init__(self, location: str, io: FolderIO) -> None:
        super().__init__(location)
        folder, _, self._name = location.rpartition("/")
        self._folder = folder_at(folder, io.properties)
        self._size: int | None = None

    def __len__(self) -> int:
        return len(self.read()) if self._size is None else self._size

    def exists(self) -> bool:
        return self._folder.read(self._name) is not None

    def read(self) -> bytes:
        if (data := self._folder.read(self._name)) is None:
            raise FileNotFoundError(self.location)
        return data

    def write(self, data: bytes) -> None:
        self._folder.write(self._name, data)
        self._size = len(data)

    def open(self, seekable: bool = True) -> BytesIO:
        return BytesIO(self.read())

    def create(self, overwrite: bool = False) -> "_Draft":
        """No file is ever overwritten, since each name has a random part."""
        return _Draft(self)

    def to_input_file(self) -> "StoredFile":
        return self


class _Draft:
    """A file that is stored when it is closed. One that an error interrupts is never stored."""

    def __init__(self, file: StoredFile) -> None:
        self._file, self._buffer = file, BytesIO()

    def write(self, b: bytes) -> int:
        return self._buffer.write(b)

    def tell(self) -> int:
        return self._buffer.tell()

    def close(self) -> None:
        self._file.write(self._buffer.getvalue())

    def __enter__(self) -> "_Draft":
        return self

    def __exit__(self, exctype: type[BaseException] | None, excinst: object, exctb: object) -> None:
        if exctype is None:
            self.close()
