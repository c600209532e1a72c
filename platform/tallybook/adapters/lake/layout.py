"""Where each of a source's files lies in the lake.

tallybook-lake.json                        the format version
tallybook-faults/NAME.*.json               why a source or a mart failed at its last try
SOURCE/source.json                         the config that the history was built with
SOURCE/erasures.json                       the keyed hashes of erased keys, with their audit records
SOURCE/destroyed                           a token that changes whenever rows or files are destroyed
SOURCE/environments.json                   the destruction that each environment based on this lake was last cleaned of
SOURCE/former-names                        the names before each rename, under which a bucket or a backup may have rows
SOURCE/uncompressed.json                   the old raw files that compaction has looked at and left as they are
SOURCE/followed                            in an environment, the state of the base that it has caught up with
SOURCE/loaders/projects.json               the project that writes the source
SOURCE/manifests/SQN.json
SOURCE/raw/SQN/CHECKSUM/FILE               or FILE.bz2, once it is old and has been compressed
SOURCE/raw/SQN/CRC.scope.parquet           the scope that a snapshot had before rows were erased from it
SOURCE/staged/FINGERPRINT/SQN/CRC.PART.parquet
SOURCE/staged/FINGERPRINT/SQN/TASK/PART.parquet  instead of those: the pieces that a cluster's tasks wrote
SOURCE/staged/FINGERPRINT/chunks/SQN/NAME  what a wrangle has yielded so far, until its delivery is staged
SOURCE/trials/FINGERPRINT                  a config that is being tried, while its change is unfinished

Two processes may write at once, as when one project claims a source while another is loading it. So a file's key holds
its checksum, and other bytes never land on it; and a manifest is written only over the version that its writer has
read. Format 1 had no checksums in its keys. Its files stay where they are.
"""

import hashlib
import json
import re
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError

from tallybook.adapters.lake.raw_files import COMPRESSED, RawFiles
from tallybook.adapters.lake.store import Store, Write, write_conflict
from tallybook.config.source import Source
from tallybook.config.table_spec import TableSpec
from tallybook.errors import StagedLostError, StoreError
from tallybook.model.erasure import Erasures
from tallybook.model.manifest import Manifest, Record

FORMAT_VERSION = 3
MARKER = "tallybook-lake.json"
PARTS_LABEL = ".tallybook-parts"  # the first entry of a raw file that is a zip of a delivery's parts

Part = Literal[
    "rows", "added", "dropped", "rejects", "protected_keys", "scope", "filtered_scope", "erased_scope", "history"
]
FORMAT_1_PARTS = {"protected_keys": "spared"}
Document = TypeVar("Document", bound=BaseModel)


class Marker(Record):
    format_version: int


class Loader(Record):
    """A project that has loaded a source."""

    folder: str
    host: str
    env: str | None = None  # format 2 recorded neither this nor `lake`
    ledger: str  # these two are digests, since an address may hold a secret
    lake: str | None = None
    has_base: bool
    is_owner: bool = True  # format 2 also listed projects that had only restored a warehouse


class Loaders(Record):
    projects: list[Loader]


class Cleaned(Record):
    environments: dict[str, str]  # by name, a token for the erasures and purges that the environment has followed


class Uncompressed(Record):
    """The raw files that compaction has left as they are, by their keys below the source's folder."""

    files: dict[str, Literal["incompressible", "damaged"]] = Field(default_factory=dict)


def _read(store: Store, key: str, model: type[Document]) -> Document | None:
    data = store.read(key)
    try:
        return None if data is None else model.model_validate_json(data)
    except ValidationError:
        raise StoreError(f"{key} in the lake is damaged. Restore it from a backup.") from None


def check_format(store: Store) -> int:
    """Refuse a lake from a later Tallybook. Return the lake's format version, or 0 if there is no lake yet."""
    marker = _read(store, MARKER, Marker)
    if marker and (version := marker.format_version) > FORMAT_VERSION:
        raise StoreError(
            f"The lake has format version {version}, which is newer than this Tallybook's "
            f"({FORMAT_VERSION}). Upgrade Tallybook. Nothing was changed."
        )
    return marker.format_version if marker else 0


def mark(store: Store) -> None:
    store.write(MARKER, Marker(format_version=FORMAT_VERSION).model_dump_json().encode())


def safe_file_name(name: str) -> str:
    """Return the last part of a delivery's name in a form that is safe in a path. Names are untrusted input."""
    return re.sub(r"[^\w.=+-]", "_", name.rpartition("/")[2], flags=re.ASCII)[-150:].lstrip(".") or "file"


@dataclass(frozen=True)
class Piece:
    """A Parquet file in the lake."""

    key: str
    checksum: int


class SourceLake:
    """One source's part of the lake."""

    def __init__(self, store: Store, source: str) -> None:
        self.store, self._source = store, source
        self.raw_files = RawFiles(store)
        self._checksums: dict[str, int] = {}  # of the staged files that have been read or written
        self._in_use: set[str] = set()  # the staged files whose paths have been handed out
        self._restaged: dict[tuple[str, int], Manifest] = {}  # by fingerprint and number, while old files are in use

    def read_spec(self) -> TableSpec | None:
        return _read(self.store, f"{self._source}/source.json", TableSpec)

    def write_spec(self, source: Source) -> None:
        self.store.write(f"{self._source}/source.json", json.dumps(source.stored_entries(), indent=1).encode())

    def loaders(self) -> list[Loader]:
        return (_read(self.store, f"{self._source}/loaders/projects.json", Loaders) or Loaders(projects=[])).projects

    def write_loader(self, loader: Loader, replacing: list[Loader]) -> None:
        """Record a project in place of all others, unless another process has done so since they were read."""
        key = f"{self._source}/loaders/projects.json"
        version = self.store.versions(f"{self._source}/loaders").get(key, "")
        if self.loaders() != replacing:
            raise write_conflict(key)
        self.store.write(key, Loaders(projects=[loader]).model_dump_json(indent=1).encode(), version)

    def read_erasures(self) -> Erasures:
        return _read(self.store, f"{self._source}/erasures.json", Erasures) or Erasures()

    def write_erasures(self, erasures: Erasures) -> None:
        self.store.write(f"{self._source}/erasures.json", erasures.model_dump_json(indent=1).encode())

    def put_kept_scope(self, sqn: int, file: Path) -> str:
        """Store the scope of a snapshot that is about to lose rows. Return its key below the source's folder."""
        key = f"raw/{sqn:06}/{_crc32(file):08x}.scope.parquet"
        self.store.put(f"{self._source}/{key}", file)
        return key

    def kept_scope(self, key_in_source: str) -> Path:
        key = f"{self._source}/{key_in_source}"
        try:
            return self.store.local(key)
        except FileNotFoundError:
            raise StoreError(f"The lake has lost {key}. Restore it from a backup.") from None

    def read_destruction(self) -> str | None:
        token = self.store.read(f"{self._source}/destroyed")
        return None if token is None else token.decode()

    def write_destruction(self, token: str) -> None:
        self.store.write(f"{self._source}/destroyed", token.encode())

    def former_names(self) -> list[str]:
        """Return the names that the source has had, except those that are in use again."""
        names = (self.store.read(f"{self._source}/former-names") or b"").decode().split()
        return [name for name in names if self.store.read(f"{name}/source.json") is None]

    def add_former_names(self, names: Collection[str]) -> None:
        self.store.write(f"{self._source}/former-names", "\n".join(sorted({*self.former_names(), *names})).encode())

    def remove_old_versions(self, before: datetime | None = None) -> list[str]:
        """Remove what the storage keeps of the source's replaced and removed files. Return what had to be left."""
        names = dict.fromkeys([self._source, *self.former_names()])
        return [left for name in names for left in self.store.remove_old_versions(name, before)]

    def read_cleaned_environments(self) -> dict[str, str]:
        return (
            _read(self.store, f"{self._source}/environments.json", Cleaned) or Cleaned(environments={})
        ).environments

    def write_cleaned_environments(self, tokens: dict[str, str]) -> None:
        self.store.write(f"{self._source}/environments.json", Cleaned(environments=tokens).model_dump_json().encode())

    def state(self) -> str:
        """Return a token that changes whenever a manifest or an erasure does."""
        versions, erasures = sorted(self.manifest_versions().items()), self.store.read(f"{self._source}/erasures.json")
        return hashlib.sha256(repr((versions, erasures)).encode()).hexdigest()

    def read_followed(self) -> tuple[str, str]:
        """Return the source's name in the base environment, and the `state` there that was last followed."""
        name, _, state = (self.store.read(f"{self._source}/followed") or b"").decode().partition(" ")
        return name or self._source, state

    def write_followed(self, name: str, state: str) -> None:
        self.store.write(f"{self._source}/followed", f"{name} {state}".encode())

    def manifest_versions(self) -> dict[int, str]:
        listed = self.store.versions(f"{self._source}/manifests").items()
        return {int(m[1]): version for key, version in listed if (m := re.search(r"/(\d+)\.json$", key))}

    def read_manifest(self, sqn: int) -> Manifest:
        key = self._manifest_key(sqn)
        if manifest := _read(self.store, key, Manifest):
            return manifest
        raise StoreError(f"The lake has lost {key}. Restore it from a backup.")

    def write_manifests(
        self, manifests: Sequence[Manifest], expecting: Mapping[int, str], *, in_order: bool = False
    ) -> dict[int, str]:
        """Write manifests, whose versions are given and returned by number. `in_order` is as for a store."""
        writes = [
            Write(self._manifest_key(m.sqn), m.model_dump_json(indent=1).encode(), expecting.get(m.sqn, ""))
            for m in manifests
        ]
        versions = self.store.write_many(writes, in_order=in_order)
        return dict(zip((manifest.sqn for manifest in manifests), versions, strict=True))

    def _manifest_key(self, sqn: int) -> str:
        return f"{self._source}/manifests/{sqn:06}.json"

    def raw_key(self, manifest: Manifest) -> str:
        in_format_1 = f"raw/{manifest.sqn:06}/{safe_file_name(manifest.name)}"
        return f"{self._source}/{manifest.raw or in_format_1}"

    def put_raw(self, manifest: Manifest, file: Path) -> None:
        """Store a delivery's bytes, and record their key in its manifest, which is written afterwards."""
        self.put_raw_files([(manifest, file)])

    def put_raw_files(self, files: Sequence[tuple[Manifest, Path]]) -> None:
        """Do as `put_raw` does, for several deliveries at once."""
        for manifest, _ in files:
            checksum, name = manifest.stored_checksum[:16], safe_file_name(manifest.name)
            manifest.raw = f"raw/{manifest.sqn:06}/{checksum}/{name}"
        self.raw_files.put_many({self.raw_key(manifest): file for manifest, file in files})

    def raw(self, manifest: Manifest) -> Path:
        return self.raw_files.local(self.raw_key(manifest))

    def raw_keys(self) -> list[tuple[int, str]]:
        """Return the delivery's number and the key of each file in the source's raw folder."""
        keys = sorted(self.store.versions(f"{self._source}/raw"))
        return [(int(found[1]), key) for key in keys if (found := re.match(r"[^/]+/raw/(\d+)/", key))]

    def read_uncompressed(self) -> Uncompressed:
        with suppress(StoreError):  # a damaged record only costs another look at its files
            return _read(self.store, f"{self._source}/uncompressed.json", Uncompressed) or Uncompressed()
        return Uncompressed()

    def write_uncompressed(self, record: Uncompressed) -> None:
        self.store.write(f"{self._source}/uncompressed.json", record.model_dump_json(indent=1).encode())

    def stray_raw(self, manifests: Sequence[Manifest]) -> set[str]:
        """Return the keys of the raw files that other attempts left under these manifests' numbers."""
        named = {self.raw_key(manifest) + ending for manifest in manifests for ending in ("", COMPRESSED)}
        for redaction in filter(None, (manifest.redaction for manifest in manifests)):
            named |= {f"{self._source}/{key}" for key in [*redaction.scope_keys, redaction.scope] if key}
        folders = (f"{self._source}/raw/{manifest.sqn:06}" for manifest in manifests)
        return self.store.versions(*folders).keys() - named

    def discard_stray_raw(self, manifest: Manifest) -> None:
        """Remove raw files that other attempts left under this manifest's number. The manifest must be stored first."""
        self._discard(self.stray_raw([manifest]), manifest)

    def discard_unrecorded_raw(self) -> None:
        """Remove the raw files of numbers that have no manifest, which a fetch that was cut short has left."""
        keys, recorded = self.raw_keys(), self.manifest_versions()
        for sqn, key in keys:
            # A process with another ledger may be fetching. It notices the loss, unless it has written the manifest.
            if sqn not in recorded and self.store.read(self._manifest_key(sqn)) is None:
                self.store.remove(key)

    def without_raw(self, manifests: Sequence[Manifest]) -> list[Manifest]:
        """Return those of the manifests whose raw file is not in the lake."""
        folders = (f"{self._source}/raw/{manifest.sqn:06}" for manifest in manifests)
        stored = self.store.versions(*folders).keys() if manifests else set[str]()
        return [m for m in manifests if stored.isdisjoint({self.raw_key(m), self.raw_key(m) + COMPRESSED})]

    def _discard(self, strays: set[str], manifest: Manifest) -> None:
        """Remove a delivery's other files, unless another process has changed the manifest, and so may name them."""
        if strays and self.read_manifest(manifest.sqn).model_dump() == manifest.model_dump():
            for key in strays:
                self.store.remove(key)

    def staged_folder(self, fingerprint: str, sqn: int) -> str:
        return f"{self._source}/staged/{fingerprint}/{sqn:06}"

    def put_piece(self, key: str, file: Path) -> Piece:
        piece = Piece(key, _crc32(file))
        self._put({piece: file})
        return piece

    def _put(self, files: Mapping[Piece, Path]) -> None:
        self.store.put_many({piece.key: file for piece, file in files.items()})
        self._checksums |= {piece.key: piece.checksum for piece in files}

    def put_staged(self, fingerprint: str, sqn: int, part: Part, file: Path) -> dict[str, int]:
        """Store a staged file, and return its entry for the manifest's `checksums`."""
        return self.put_staged_tables(fingerprint, {sqn: {part: file}})[sqn]

    def put_staged_tables(
        self, fingerprint: str, tables: Mapping[int, Mapping[Part, Path]]
    ) -> dict[int, dict[str, int]]:
        """Store the staged files of several deliveries, by number, and return each one's `checksums`."""
        checksums: dict[int, dict[str, int]] = {sqn: {} for sqn in tables}
        pieces = {}
        for sqn, files in tables.items():
            for part, file in files.items():
                checksum = _crc32(file)
                checksums[sqn][name := f"{checksum:08x}.{part}"] = checksum
                pieces[Piece(f"{self.staged_folder(fingerprint, sqn)}/{name}.parquet", checksum)] = file
        self._put(pieces)
        return checksums

    def pieces(self, fingerprint: str, manifest: Manifest, part: Part) -> list[Piece]:
        """Return the files that make up a part of a staged table. Only `rows` may have several."""
        folder, checksums = self.staged_folder(fingerprint, manifest.sqn), manifest.staged[fingerprint].checksums
        names = [name for name in checksums if re.split("[/.]", name)[-1] in (part, FORMAT_1_PARTS.get(part))]
        if not names:
            raise self._lost(f"{folder}/{part}.parquet")
        return [Piece(f"{folder}/{name}.parquet", checksums[name]) for name in names]

    def staged_files(self, fingerprint: str, manifest: Manifest, part: Part) -> list[Path]:
        return [self.checked(piece) for piece in self.pieces(fingerprint, manifest, part)]

    def staged(self, fingerprint: str, manifest: Manifest, part: Part) -> Path:
        """Return the local path of a part that is always one file."""
        [file] = self.staged_files(fingerprint, manifest, part)
        return file

    def discard_stray_pieces(self, fingerprint: str, *manifests: Manifest) -> None:
        """Remove the files of tasks that were tried again, and of stagings that were cut short or have been redone."""
        folders = {self.staged_folder(fingerprint, manifest.sqn): manifest for manifest in manifests}
        named = {key for manifest in manifests for key in self._staged_keys(fingerprint, manifest)}
        unnamed = self.store.versions(*folders).keys() - named
        for folder, manifest in folders.items():
            strays = {key for key in unnamed if key.startswith(f"{folder}/")}
            if strays & self._in_use:
                self._restaged[fingerprint, manifest.sqn] = manifest
            self._discard(strays - self._in_use, manifest)

    def discard_unnamed_staged(self, manifests: Sequence[Manifest]) -> None:
        """Remove each staged file, under any config, that its delivery's manifest does not name."""
        keys_by_number: dict[str, set[str]] = {}
        for key in self.store.versions(f"{self._source}/staged"):
            if found := re.match(r"[^/]+/staged/[^/]+/(\d+)/", key):
                keys_by_number.setdefault(found[1], set()).add(key)
        for manifest in manifests:
            named = {key for fingerprint in manifest.staged for key in self._staged_keys(fingerprint, manifest)}
            self._discard(keys_by_number.get(f"{manifest.sqn:06}", set()) - named, manifest)

    def _staged_keys(self, fingerprint: str, manifest: Manifest) -> set[str]:
        folder = self.staged_folder(fingerprint, manifest.sqn)
        return {f"{folder}/{name}.parquet" for name in manifest.staged[fingerprint].checksums}

    def close(self) -> None:
        """Remove the files that were replaced by a new staging while a query could still read them."""
        self._in_use.clear()
        for (fingerprint, _), manifest in self._restaged.items():
            if fingerprint in manifest.staged:
                self.discard_stray_pieces(fingerprint, manifest)

    def checked(self, piece: Piece) -> Path:
        """Return a file's local path if its checksum is right. Parquet would read a flipped bit as another value."""
        key = piece.key
        with suppress(FileNotFoundError):
            file = self.store.local(key)
            if key not in self._checksums:
                self._checksums[key] = _crc32(file)
            if self._checksums[key] == piece.checksum:
                self._in_use.add(key)
                return file
        raise self._lost(key)

    def _lost(self, key: str) -> StagedLostError:
        return StagedLostError(f"{key} is missing or altered. `tallybook rebuild {self._source}` makes it again.")

    def chunk(self, fingerprint: str, sqn: int, name: str, make: Callable[[], Path]) -> Path:
        """Return a chunk of a wrangle hook's output. `make` is called only if no interrupted run has stored it."""
        key = f"{self._source}/staged/{fingerprint}/chunks/{sqn:06}/{name}.arrows"
        with suppress(FileNotFoundError):
            return self.store.local(key)
        self.store.put(key, make())
        return self.store.local(key)

    def discard_chunks(self, fingerprint: str, sqn: int | None = None) -> None:
        """Remove the wrangle chunks of one delivery, or of all if `sqn` is None."""
        self.store.delete(f"{self._source}/staged/{fingerprint}/chunks" + (f"/{sqn:06}" if sqn else ""))

    def folders_of(self, sqns: Collection[int]) -> set[str]:
        """Return the folders with these deliveries' raw files, and their staged files and chunks under any config."""
        numbers = "|".join(f"{sqn:06}" for sqn in sqns)
        theirs = re.compile(rf"[^/]+/(raw|staged/[^/]+(/chunks)?)/({numbers})/")
        keys = [key for folder in ("raw", "staged") for key in self.store.versions(f"{self._source}/{folder}")]
        return {found[0].rstrip("/") for found in map(theirs.match, keys) if found}

    def note_trial(self, fingerprint: str) -> None:
        """Record that files will be staged under a config that may never take effect, so they can be removed later."""
        self.store.write(f"{self._source}/trials/{fingerprint}", b"")

    def trials(self) -> set[str]:
        return {key.rpartition("/")[2] for key in self.store.versions(f"{self._source}/trials")}

    def forget_trials(self) -> None:
        self.store.delete(f"{self._source}/trials")

    def discard_staged(self, fingerprint: str) -> None:
        self.store.delete(f"{self._source}/staged/{fingerprint}")


def _crc32(file: Path) -> int:
    checksum = 0
    with file.open("rb", buffering=0) as data:
        while chunk := data.read(1 << 18):
            checksum = zlib.crc32(chunk, checksum)
    return checksum
