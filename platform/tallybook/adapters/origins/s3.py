"""Files in an S3 bucket."""

from collections.abc import Iterator
from contextlib import closing

from botocore.exceptions import ClientError

from tallybook.adapters.origins.base import CHUNK_BYTES, ChangingError, ListedFile, OriginError
from tallybook.adapters.origins.own_folders import own_prefixes
from tallybook.adapters.origins.pattern import Pattern
from tallybook.core import s3_bucket


class S3Origin:
    def __init__(self, files: str) -> None:
        self._bucket = s3_bucket.Bucket(files, OriginError)
        self._pattern = Pattern.parse(self._bucket.path or "*")

    def listing(self) -> list[ListedFile]:
        """List the matching objects. The version is the ETag, which changes whenever the bytes do."""
        folder, parts = self._pattern.folder, self._pattern.parts
        objects = list(self._bucket.objects(folder, deep=len(parts) > 1 or "**" in parts))
        own = own_prefixes(found["Key"] for found in objects)
        return [
            ListedFile(
                name,
                found["Key"],
                found["LastModified"],
                found["ETag"],
                place=f"s3://{self._bucket.name}/{found['Key']}",
            )
            for found in objects
            if (name := found["Key"].removeprefix(folder)) and self._pattern.matches(name)
            if not found["Key"].startswith(own)
        ]

    def fetch(self, listed: ListedFile) -> Iterator[bytes]:
        """Stream the object with one GET. If-Match ensures that it is the listed version."""
        with self._bucket.doing("read", listed.address):
            try:
                found = self._bucket.client.get_object(
                    Bucket=self._bucket.name, Key=listed.address, IfMatch=listed.version
                )
            except ClientError as error:
                if s3_bucket.code(error) in s3_bucket.NO_SUCH_KEY + s3_bucket.CONDITION_FAILED:
                    raise ChangingError(f"{listed.name} changed or went away before it could be copied.") from None
                raise
            with closing(found["Body"]) as body:
                yield from body.iter_chunks(CHUNK_BYTES)  # raises if it falls short of the stated length
