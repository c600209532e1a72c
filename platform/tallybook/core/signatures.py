"""The first bytes by which binary files are known. Telling one from text needs none of the readers."""

from pathlib import Path

HEAD_BYTES = 4096
GZIP, XZ = b"\x1f\x8b", b"\xfd7zXZ\x00"
ZSTD = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")  # pzstd starts with a frame to be skipped
# Text may start with BZh, so the mark of the first block, or of an empty stream's end, is part of the signature.
BZIP2 = tuple(b"BZh%d%b" % (level, mark) for level in range(1, 10) for mark in (b"1AY&SY", b"\x17rE8P\x90"))
ZIP, EMPTY_ZIP = b"PK\x03\x04", b"PK\x05\x06"
OLE, PARQUET = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", b"PAR1"
COMPRESSED = (GZIP, XZ, *BZIP2, *ZSTD)
PACKED = (*COMPRESSED, ZIP, EMPTY_ZIP)


def head_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD_BYTES)
