"""Files in an S3 bucket."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from botocore.exceptions import ClientError

from tallybook.core import s3_bucket
from tallybook.lake.layout import MARKER
from tallybook.origins.base import CHUNK_BYTES, ChangingError, ListedFile, OriginError
from tallybook.origins.pattern import Pattern


class S3Origin:
    def __init__(self, files: str, root: Path) -> None:
        self._bucket = s3_bucket.Bucket(files, OriginError)
        self._pattern = Pattern.parse(self._bucket.path or "*")

    def listing(self) -> list[ListedFile]:
        """An ETag is not always a checksum, but it does change whenever the bytes do."""
        folder, parts = self._pattern.folder, self._pattern.parts
        objects = list(self._bucket.objects(folder, deep=len(parts) > 1 or "**" in parts))
        # A wide pattern may reach into the lake, whose files are no deliveries.
        lakes = tuple(o["Key"].removesuffix(MARKER) for o in objects if o["Key"].endswith(f"/{MARKER}"))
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
            if not found["Key"].startswith(lakes)
        ]

    def fetch(self, offer: ListedFile) -> Iterator[bytes]:
        """One GET gives one version whole, and If-Match makes that the version that was listed."""
        with self._bucket.doing("read", offer.address):
            try:
                found = self._bucket.client.get_object(
                    Bucket=self._bucket.name, Key=offer.address, IfMatch=offer.version
                )
            except ClientError as error:
                if s3_bucket.code(error) in s3_bucket.NO_SUCH_KEY + s3_bucket.CONDITION_FAILED:
                    raise ChangingError(f"{offer.name} changed or went away before it could be copied.") from None
                raise
            with closing(found["Body"]) as body:
                yield from body.iter_chunks(CHUNK_BYTES)  # raises if it falls short of the stated length
