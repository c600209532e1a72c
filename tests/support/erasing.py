"""A key to erase, and a way to find what is left of it."""

import bz2
import gzip
import io

import pyarrow.parquet as pq

MARKER = "Quillfeather"
ERASE = ("erase", "t", "--key", "70707", "--confirm")


def holders(site):
    """Return the stored files that have the marker, packed or not."""
    files = {key: site.stores.read_lake(key) for key in site.stores.lake_keys()}
    others = (path for path in site.root.glob("data/**/*") if not path.is_relative_to(site.root / "data/lake"))
    files |= {path.relative_to(site.root).as_posix(): path.read_bytes() for path in others if path.is_file()}
    for key, data in files.items():
        if data.startswith(b"PAR1"):
            files[key] += str(pq.read_table(io.BytesIO(data)).to_pylist()).encode()
        elif data.startswith(b"\x1f\x8b"):
            files[key] = gzip.decompress(data)
        elif data.startswith(b"BZh"):
            files[key] = bz2.decompress(data)
    return [key for key, data in files.items() if MARKER.encode() in data]
