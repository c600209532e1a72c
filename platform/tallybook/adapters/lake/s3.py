"""The object store of a lake in S3, or in a server that speaks its protocol."""

from datetime import datetime
from pathlib import Path

from botocore.exceptions import BotoCoreError, ClientError

from tallybook.adapters.lake.s3_remnants import Remnants
from tallybook.adapters.lake.store import write_conflict
from tallybook.core import s3_bucket
from tallybook.errors import UnavailableError

MULTIPART_BYTES = 8 << 20  # a smaller file takes one request, and does not need boto3's transfer threads


class S3Objects:
    def __init__(
        self,
        location: str,
        error: type[UnavailableError] = UnavailableError,
        access: s3_bucket.Access = s3_bucket.STANDARD,
    ) -> None:
        self._bucket = s3_bucket.Bucket(location, error, access)
        self._prefix = f"{self._bucket.path.strip('/')}/".lstrip("/")

    @property
    def address(self) -> str:
        return f"{self._bucket.client.meta.endpoint_url}/{self._bucket.name}/{self._prefix}"

    def _at(self, key: str) -> dict[str, str]:
        return {"Bucket": self._bucket.name, "Key": self._prefix + key}

    def list_objects(self, folder: str) -> dict[str, str]:
        objects = self._bucket.objects(f"{self._prefix}{folder}/")
        return {found["Key"].removeprefix(self._prefix): found["ETag"] for found in objects}

    def list_folders(self) -> set[str]:
        return set(self._bucket.folders(self._prefix))

    def get(self, key: str) -> bytes | None:
        with self._bucket.doing("read", self._prefix + key):
            try:
                return bytes(self._bucket.client.get_object(**self._at(key))["Body"].read())
            except ClientError as error:
                if s3_bucket.code(error) in s3_bucket.NO_SUCH_KEY:
                    return None
                raise

    def put(self, key: str, data: bytes, expecting: str | None = None) -> str:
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

    def upload(self, key: str, file: Path) -> None:
        with self._bucket.doing("write", self._prefix + key):
            if file.stat().st_size < MULTIPART_BYTES:
                self._bucket.client.put_object(**self._at(key), Body=file.read_bytes())
            else:
                self._bucket.client.upload_file(str(file), **self._at(key))

    def download(self, key: str, file: Path) -> None:
        with self._bucket.doing("read", self._prefix + key):
            try:
                self._bucket.client.download_file(Filename=str(file), **self._at(key))
            except ClientError as error:
                if s3_bucket.code(error) in s3_bucket.NO_SUCH_KEY:
                    raise FileNotFoundError(key) from None
                raise

    def copy(self, key: str, to: str) -> None:
        with self._bucket.doing("write", self._prefix + to):
            self._bucket.client.copy(self._at(key), **self._at(to))

    def delete(self, key: str) -> None:
        with self._bucket.doing("delete", self._prefix + key):
            self._bucket.client.delete_object(**self._at(key))

    def drop_old_versions(self, folder: str, before: datetime) -> list[str]:
        return Remnants(self._bucket, f"{self._prefix}{folder}/", before).remove()

    def replicas(self) -> list[str]:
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
