"""Removes what S3 keeps besides a folder's current objects: old versions, delete markers and unfinished uploads."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import Any

from botocore.exceptions import ClientError

from tallybook.core import s3_bucket
from tallybook.core.overlap import overlapped
from tallybook.errors import plural, some

CLOCK_SKEW = timedelta(minutes=15)  # S3 refuses the requests of a machine whose clock is further off
REFUSED = ("AccessDenied", "InvalidRequest")  # MinIO gives the second for a locked version
LOCKED_ON_AWS = "Access Denied because object protected by object lock"
HAS_NO_SUCH_CALL = ("NotImplemented", "501")

Entry = dict[str, Any]  # a version, a delete marker or an upload, as S3 lists it


class Remnants:
    """The remnants in a folder that were made before a time. The caller must keep other writers out of the folder."""

    def __init__(self, bucket: s3_bucket.Bucket, folder: str, before: datetime) -> None:
        self._bucket, self._folder, self._before = bucket, folder, before + CLOCK_SKEW
        self._place = f"s3://{bucket.name}/{folder}"

    def remove(self) -> list[str]:
        """Remove each one that S3 lets go. Return what had to be left, and why."""
        with self._bucket.doing("delete old versions in", self._folder):
            return self._remove_versions() + self._abort_uploads()

    def _list(self, call: str, *fields: str) -> list[list[Entry]] | None:
        """Return the entries under each of a listing's fields, or None if the listing is not allowed."""
        try:
            paginator = self._bucket.client.get_paginator(call)
            pages = list(paginator.paginate(Bucket=self._bucket.name, Prefix=self._folder))
        except ClientError as error:
            if s3_bucket.code(error) == "AccessDenied":
                return None
            if s3_bucket.code(error) not in HAS_NO_SUCH_CALL:
                raise
            pages = []  # a server without that listing has no such feature
        return [[entry for page in pages for entry in page.get(field, [])] for field in fields]

    def _remove_versions(self) -> list[str]:
        if (listed := self._list("list_object_versions", "Versions", "DeleteMarkers")) is None:
            return [
                f"If the bucket has versioning, old versions are left in {self._place}. "
                "Tallybook needs s3:ListBucketVersions and s3:DeleteObjectVersion to delete them."
            ]
        versions, markers = listed
        by_key, by_cause = defaultdict(list), defaultdict(list)
        for entry in [*(version for version in versions if not version["IsLatest"]), *markers]:
            by_key[entry["Key"]].append(entry)
        for key, causes in zip(by_key, overlapped(self._delete_past, by_key.values()), strict=True):
            for cause in causes:
                by_cause[cause].append(key.removeprefix(self._folder))
        return [
            f"{self._place} keeps {plural(len(keys), 'old version')}, of {some(sorted(set(keys)), 3)}. {cause}"
            for cause, keys in by_cause.items()
        ]

    def _delete_past(self, entries: list[Entry]) -> list[str]:
        """Delete the old versions and the delete markers of one key, and return the cause of each refusal."""
        causes, is_gone = [], True
        for entry in sorted(entries, key=lambda entry: entry["IsLatest"]):
            # Without the latest delete marker, an old version that stays would become the current one again.
            if entry["LastModified"] >= self._before or (entry["IsLatest"] and not is_gone):
                is_gone = False
            elif cause := self._delete(entry):
                causes.append(cause)
                is_gone = False
        return causes

    def _delete(self, version: Entry) -> str | None:
        """Delete a version or a delete marker. If S3 refuses, return the cause and what to do."""
        address = {"Bucket": self._bucket.name, "Key": version["Key"], "VersionId": version["VersionId"]}
        try:
            self._bucket.client.delete_object(**address)
        except ClientError as error:
            if s3_bucket.code(error) not in REFUSED:
                raise
            return self._cause(address, error)
        return None

    def _cause(self, address: dict[str, str], refusal: ClientError) -> str:
        """Ask for the version's locks, since S3 gives one code for a lock and for a missing right."""
        try:
            head = self._bucket.client.head_object(**address)
        except ClientError:
            head = {}
        now = datetime.now(UTC)
        if head.get("ObjectLockLegalHoldStatus") == "ON":
            return "The cause is a legal hold under Object Lock. Lift it, and run again."
        if (until := head.get("ObjectLockRetainUntilDate", now)) > now:
            return f"The cause is retention under Object Lock, until {until:%Y-%m-%d}. Run again once it has ended."
        if (refusal.response["Error"].get("Message") or "").startswith(LOCKED_ON_AWS):
            return "The cause is a legal hold or retention under Object Lock. Run again once it has ended."
        return (
            "S3 refused the deletion, for which Tallybook needs s3:DeleteObjectVersion. If it has that, look for "
            "Object Lock, which it sees only with s3:GetObjectVersion, s3:GetObjectLegalHold and s3:GetObjectRetention."
        )

    def _abort_uploads(self) -> list[str]:
        if (listed := self._list("list_multipart_uploads", "Uploads")) is None:
            return [
                f"An interrupted upload may have left parts of a file in {self._place}. Tallybook needs "
                "s3:ListBucketMultipartUploads on the bucket to look for them. Allow that, and run again."
            ]
        if refused := overlapped(self._abort, listed[0]).count(False):
            return [
                f"{self._place} keeps the parts of {plural(refused, 'unfinished upload')}. "
                "Tallybook needs s3:AbortMultipartUpload to delete them. Allow that, and run again."
            ]
        return []

    def _abort(self, upload: Entry) -> bool:
        """Abort an upload, and return whether it is gone."""
        try:
            address = {"Bucket": self._bucket.name, "Key": upload["Key"], "UploadId": upload["UploadId"]}
            self._bucket.client.abort_multipart_upload(**address)
        except ClientError as error:
            if s3_bucket.code(error) not in (*REFUSED, "NoSuchUpload"):
                raise
            return s3_bucket.code(error) not in REFUSED
        return True
