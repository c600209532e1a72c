"""A lake in S3. The engine works on copies in a scratch folder, which a worker can lose at any time."""

import hashlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from botocore.exceptions import BotoCoreError, ClientError

from tallybook.adapters.lake.s3_remnants import Remnants
from tallybook.adapters.lake.scratch import clear_abandoned, own_folder
from tallybook.adapters.lake.store import Write, write_conflict
from tallybook.core import s3_bucket
from tallybook.core.overlap import overlapped

MAX_KEPT_BYTES = 2 << 30  # the total size of the local copies that are kept for reuse
MULTIPART_BYTES = 8 << 20  # a smaller file takes one request, and does not need boto3's transfer threads


class S3Store:
    def __init__(self, location: str, root: Path) -> None:
        self._bucket = s3_bucket.Bucket(location)
        self._prefix = f"{self._bucket.path.strip('/')}/".lstrip("/")
        self._scratch = Path(tempfile.gettempdir())
        self._copies: dict[str, Path] = {}  # the most recently used comes last

    def _at(self, key: str) -> dict[str, str]:
        return {"Bucket": self._bucket.name, "Key": self._prefix + key}

    def versions(self, *prefixes: str) -> dict[str, str]:
        listings = overlapped(lambda prefix: list(self._bucket.objects(f"{self._prefix}{prefix}/")), prefixes)
        return {found["Key"].removeprefix(self._prefix): found["ETag"] for objects in listings for found in objects}

    def folders(self) -> set[str]:
        return set(self._bucket.folders(self._prefix))

    def read(self, key: str) -> bytes | None:
        with self._bucket.doing("read", self._prefix + key):
            try:
                return bytes(self._bucket.client.get_object(**self._at(key))["Body"].read())
            except ClientError as error:
                if s3_bucket.code(error) in s3_bucket.NO_SUCH_KEY:
                    return None
                raise

    def write(self, key: str, data: bytes, expecting: str | None = None) -> str:
        conditions: list[dict[str, str]] = [{}] if expecting is None else [{"IfNoneMatch": "*"}]
        if expecting:  # Ceph matches an ETag only without its quotes
            conditions = [{"IfMatch": expecting}, {"IfMatch": expecting.strip('"')}]
        with self._bucket.doing("write", self._prefix + key):
            for condition in conditions:
                try:
                    return str(self._bucket.client.put_object(**self._at(key), Body=data, **condition)["ETag"])
                except ClientError as error:
                    if s3_bucket.code(error) not in s3_bucket.NO_SUCH_KEY + s3_bucket.CONDITION_FAILED:
                        raise
        raise write_conflict(key)

    def write_many(self, writes: Sequence[Write], *, in_order: bool = False) -> list[str]:
        if in_order:
            return [self.write(*write) for write in writes]
        return overlapped(lambda write: self.write(*write), writes)

    def put(self, key: str, file: Path) -> None:
        """Upload a file, and keep it as the local copy. A multipart upload appears only once it is complete."""
        with self._bucket.doing("write", self._prefix + key):
            if file.stat().st_size < MULTIPART_BYTES:
                self._bucket.client.put_object(**self._at(key), Body=file.read_bytes())
            else:
                self._bucket.client.upload_file(str(file), **self._at(key))
        self._copies.pop(key, None)
        self._copies[key] = file.replace(self._copy_of(key))

    def put_many(self, files: Mapping[str, Path]) -> None:
        overlapped(lambda key: self.put(key, files[key]), files)

    def local(self, key: str) -> Path:
        self._copies[key] = self._copies.pop(key) if key in self._copies else self._download(key)
        return self._copies[key]

    def _download(self, key: str) -> Path:
        copy = self._copy_of(key)
        with self._bucket.doing("read", self._prefix + key):
            try:
                self._bucket.client.download_file(Filename=str(copy), **self._at(key))
            except ClientError as error:
                if s3_bucket.code(error) in s3_bucket.NO_SUCH_KEY:
                    raise FileNotFoundError(key) from None
                raise
        return copy

    def _copy_of(self, key: str) -> Path:
        copy = self._scratch / "lake" / key
        copy.parent.mkdir(parents=True, exist_ok=True)
        return copy

    def temporary_folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="copy-", dir=self._scratch))

    def release(self) -> None:
        kept = 0
        for key, copy in reversed(list(self._copies.items())):
            kept += copy.stat().st_size
            if kept > MAX_KEPT_BYTES:
                self._copies.pop(key).unlink()

    def delete(self, prefix: str) -> None:
        for key in self.versions(prefix):
            self.remove(key)

    def move(self, folder: str, to: str) -> None:
        """Copy the objects within S3, and delete each only once its copy exists."""
        for key in self.versions(folder):
            target = to + key.removeprefix(folder)
            with self._bucket.doing("write", self._prefix + target):
                self._bucket.client.copy(self._at(key), **self._at(target))
            self.remove(key)

    def remove(self, key: str) -> None:
        self._copies.pop(key, None)
        with self._bucket.doing("delete", self._prefix + key):
            self._bucket.client.delete_object(**self._at(key))

    def remove_old_versions(self, prefix: str, before: datetime | None = None) -> list[str]:
        return Remnants(self._bucket, f"{self._prefix}{prefix}/", before or datetime.now(UTC)).remove()

    def out_of_reach(self) -> list[str]:
        """Name the replica buckets. S3 never replicates the deletion of a version, so they keep what is erased here."""
        try:
            rules = self._bucket.client.get_bucket_replication(Bucket=self._bucket.name)["ReplicationConfiguration"]
        except (BotoCoreError, ClientError) as error:
            if isinstance(error, ClientError) and s3_bucket.code(error) == "ReplicationConfigurationNotFoundError":
                return []
            return [f"any replica of the bucket {self._bucket.name}"]
        # A rule that is disabled, or is for another prefix, may have copied the lake's files earlier.
        replicas = {rule["Destination"]["Bucket"].rpartition(":")[2] for rule in rules.get("Rules", [])}
        return [f"the replica bucket {replica}" for replica in sorted(replicas)]

    @contextmanager
    def scratch(self, source: str | None) -> Iterator[Path]:
        place = f"{self._bucket.client.meta.endpoint_url}/{self._bucket.name}/{self._prefix}{source}"
        parent, prefix = Path(tempfile.gettempdir()), f"tallybook-{hashlib.sha256(place.encode()).hexdigest()[:16]}-"
        if source:
            clear_abandoned(parent, prefix)
        with own_folder(parent, prefix) as folder:
            self._scratch, self._copies = folder, {}
            yield folder
