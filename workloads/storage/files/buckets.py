"""A bucket's objects, as files in folders."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from typing import IO, Any

from core.db.connections import release_connection
from core.http.uploads import Upload
from core.outbound.ssrf import AddressNotAllowed
from tenants.services.outbound import outbound_guard
from turnwell.errors import Conflict, Forbidden, NotFound, Refusal, Unavailable, quoted
from workloads.models import DataSource
from workloads.storage.files.protocol import PAGE, FileInfo, FileListing

CHUNK = 256 * 1024
MIN_PART_SIZE = 8 * 2**20
MAX_PARTS = 10_000  # S3's own limit
MAX_MOVED = 1000  # objects in a folder that is renamed, since S3 can only copy them one by one

DEFAULT_REGION = "us-east-1"
WRONG_KEYS = {
    "InvalidAccessKeyId": "the store does not know the access key id",
    "SignatureDoesNotMatch": "the secret access key is wrong",
    "AccessDenied": "the store denies these keys that",
}
_making = threading.Lock()  # a boto3 session is not for threads, though its clients are


@cache
def _session() -> Any:
    import boto3  # slow to import, and large

    return boto3.session.Session()


class Bucket:
    def __init__(self, source: DataSource, timeout: int = 60) -> None:
        from botocore import UNSIGNED
        from botocore.config import Config

        self.name, self.region, self.top = source.bucket, source.region, source.prefix and f"{source.prefix}/"
        keys = source.credential.reveal() if source.credential else {}
        is_guarded = bool(source.endpoint) and not source.is_vouched_for
        config = Config(
            proxies={} if is_guarded else None,  # the guard makes its own way through one
            signature_version="s3v4" if keys else UNSIGNED,  # never the keys of the portal's own machine
            connect_timeout=5,
            read_timeout=timeout,
            retries={"total_max_attempts": 2},
            s3={"addressing_style": "path" if source.endpoint else "auto"},
            ignore_configured_endpoint_urls=True,
            request_checksum_calculation="when_required",  # many stores do not know the newer checksums
            response_checksum_validation="when_required",
        )
        where = {"endpoint_url": source.endpoint or None, "region_name": source.region or DEFAULT_REGION}
        with _making, self._calling(""):
            self.s3 = _session().client(
                "s3", config=config, **where, **{f"aws_{name}": key for name, key in keys.items()}
            )
        if is_guarded:
            from workloads.storage.files.ssrf import put_under_guard

            put_under_guard(self.s3, outbound_guard())

    def exists(self) -> bool:
        """A listing is asked for, since the answer to HEAD does not say which key is wrong."""
        try:
            self._keys(self.top, 1)
        except NotFound:
            return False
        return True

    def make(self) -> None:
        where = {"CreateBucketConfiguration": {"LocationConstraint": self.region}}
        self._call("create_bucket", "", **({} if self.region in ("", DEFAULT_REGION) else where))

    def list(self, path: str, cursor: str) -> FileListing:
        folder, more = self._folder(path), {"ContinuationToken": cursor} if cursor else {}
        page = self._call("list_objects_v2", path, Prefix=folder, Delimiter="/", MaxKeys=PAGE, **more)
        found = [FileInfo(each["Prefix"][len(folder) : -1], "folder") for each in page.get("CommonPrefixes", [])]
        for each in page.get("Contents", []):
            found.append(FileInfo(each["Key"][len(folder) :], "file", each["Size"], each["LastModified"]))
        if path and not found and not cursor and not self._is_folder(path):
            raise _missing(path)
        results = sorted((each for each in found if each.name), key=lambda each: each.name)
        return FileListing(results, page.get("NextContinuationToken", "") if page.get("IsTruncated") else "")

    def read(self, path: str, limit: int | None = None, start: int = 0) -> tuple[int, Iterator[bytes]]:
        def size_then_bytes() -> Iterator[Any]:
            # A range from the start is not asked for, since an empty object has none.
            wanted = {"Range": f"bytes={start}-{start + limit - 1 if limit else ''}"} if start else {}
            found = self._call("get_object", path, Key=self.top + path, **wanted)
            with closing(found["Body"]) as body:
                yield int(found["ContentRange"].rpartition("/")[2]) if start else found["ContentLength"]
                left = found["ContentLength"] if limit is None else limit
                with suppress(Refusal), self._calling(path):  # a short file is noticed
                    while left and (chunk := body.read(min(left, CHUNK))):
                        left -= len(chunk)
                        yield chunk

        reading = size_then_bytes()
        return next(reading), reading

    def write(self, path: str, upload: Upload, *, overwrite: bool) -> None:
        self._require_free(path, overwrite=overwrite)
        part = max(MIN_PART_SIZE, -(-upload.size // MAX_PARTS))
        if upload.size <= part:
            self.write_part(path, "", 1, upload.read())
            return
        upload_id = self.begin_upload(path)
        try:
            parts = enumerate(iter(lambda: upload.read(part), b""), start=1)
            self.complete_upload(path, upload_id, [self.write_part(path, upload_id, *numbered) for numbered in parts])
        except BaseException:
            with suppress(Refusal):
                self.abort_upload(path, upload_id)
            raise

    def presign_read(self, path: str, seconds: int) -> str:
        return self._presign("get_object", path, seconds)

    def presign_write(self, path: str, upload_id: str, number: int, size: int, seconds: int) -> str:
        """For one part of an upload, or without `upload_id` for the whole object."""
        if not upload_id:
            return self._presign("put_object", path, seconds, ContentLength=size)
        return self._presign("upload_part", path, seconds, UploadId=upload_id, PartNumber=number, ContentLength=size)

    def write_part(self, path: str, upload_id: str, number: int, content: IO[bytes] | bytes) -> str:
        """Does what a call to `presign_write`'s address would, and returns the ETag."""
        part = {"UploadId": upload_id, "PartNumber": number} if upload_id else {}
        operation = "upload_part" if upload_id else "put_object"
        return self._call(operation, path, Key=self.top + path, Body=content, **part)["ETag"]

    def begin_upload(self, path: str) -> str:
        return self._call("create_multipart_upload", path, Key=self.top + path)["UploadId"]

    def complete_upload(self, path: str, upload_id: str, etags: Sequence[str]) -> None:
        parts = {"Parts": [{"PartNumber": number, "ETag": etag} for number, etag in enumerate(etags, start=1)]}
        self._call("complete_multipart_upload", path, Key=self.top + path, UploadId=upload_id, MultipartUpload=parts)

    def abort_upload(self, path: str, upload_id: str) -> None:
        with suppress(Conflict, NotFound):  # the store has dropped it already
            self._call("abort_multipart_upload", path, Key=self.top + path, UploadId=upload_id)

    def make_folder(self, path: str) -> None:
        self._require_free(path)
        self._call("put_object", path, Key=self._folder(path), Body=b"")

    def rename(self, path: str, to: str) -> None:
        """Nothing is deleted until everything has been copied."""
        self._require_free(to)
        if f"{to}/".startswith(f"{path}/"):
            raise Conflict(f"{quoted('/' + path)} would end up inside itself.")
        keys = [self.top + path] if self._is_file(path) else self._keys(self._folder(path), MAX_MOVED)
        if not keys and not self._is_folder(path):
            raise _missing(path)
        if len(keys) >= MAX_MOVED:
            raise Conflict(
                f"That folder has {MAX_MOVED:,} objects or more, which S3 would copy one by one. Use a workload."
            )
        for key in keys:
            new = self.top + to + key.removeprefix(self.top + path)
            with self._calling(path):
                if key.endswith("/"):
                    self.s3.put_object(Bucket=self.name, Key=new, Body=b"")
                else:
                    self.s3.copy({"Bucket": self.name, "Key": key}, self.name, new)
        if not keys:
            self.make_folder(to)
        for key in dict.fromkeys([*reversed(keys), *([] if keys == [self.top + path] else [self._folder(path)])]):
            self._call("delete_object", path, Key=key)

    def delete(self, path: str, *, recursive: bool) -> None:
        folder = self._folder(path)
        if self._is_file(path):
            self._call("delete_object", path, Key=self.top + path)
            return
        if not self._is_folder(path):
            raise _missing(path)
        after = folder
        while keys := [key for key in self._keys(folder, PAGE, after) if key != folder]:
            if not recursive:
                raise Conflict(f"{quoted('/' + path)} is a folder with things in it.")
            for key in reversed(keys):
                self._call("delete_object", path, Key=key)
            after = keys[-1]
        self._call("delete_object", path, Key=folder)

    def _presign(self, operation: str, path: str, seconds: int, **arguments: Any) -> str:
        with self._calling(path):
            arguments |= {"Bucket": self.name, "Key": self.top + path}
            return self.s3.generate_presigned_url(operation, arguments, ExpiresIn=seconds)

    def _folder(self, path: str) -> str:
        return self.top + (path and f"{path}/")

    def _keys(self, prefix: str, most: int, after: str = "") -> Any:
        page = self._call(
            "list_objects_v2", "", Prefix=prefix, MaxKeys=most, **({"StartAfter": after} if after else {})
        )
        return [each["Key"] for each in page.get("Contents", [])]

    def _is_file(self, path: str) -> bool:
        return self._keys(self.top + path, 1) == [self.top + path]

    def _is_folder(self, path: str) -> bool:
        return bool(self._keys(self._folder(path), 1))

    def _require_free(self, path: str, *, overwrite: bool = False) -> None:
        if self._is_folder(path) or (not overwrite and self._is_file(path)):
            raise Conflict(f"{quoted('/' + path)} {'is a folder' if overwrite else 'exists already'}.")

    def _call(self, operation: str, path: str, **arguments: Any) -> Any:
        with self._calling(path):
            return getattr(self.s3, operation)(Bucket=self.name, **arguments)

    @contextmanager
    def _calling(self, path: str) -> Iterator[None]:
        """Only a store's error code is repeated. Its text can quote the request, and so a key."""
        from botocore.exceptions import BotoCoreError, ClientError, SSLError
        from botocore.parsers import ResponseParserError

        release_connection()
        try:
            yield
        except ClientError as error:
            code = str(error.response.get("Error", {}).get("Code", ""))[:60]
            if code == "NoSuchBucket":
                raise NotFound(f"There is no bucket {self.name} any more.") from None
            if code == "NoSuchKey":
                raise _missing(path) from None
            if code in WRONG_KEYS:
                raise Forbidden(f"Bucket {self.name} cannot be used: {WRONG_KEYS[code]}.") from None
            raise Conflict(f"The store of bucket {self.name} refused that, and answered {quoted(code)}.") from None
        except (BotoCoreError, ResponseParserError, ValueError) as error:
            if isinstance(refusal := getattr(error, "kwargs", {}).get("error"), AddressNotAllowed):
                raise Conflict(f"The endpoint of bucket {self.name} is not called. {refusal.detail}") from None
            cause = (
                "its TLS certificate was not accepted" if isinstance(error, SSLError) else "it does not answer as S3"
            )
            raise Unavailable(
                f"The store of bucket {self.name} cannot be reached: {cause}. Check its endpoint."
            ) from None


def _missing(path: str) -> NotFound:
    return NotFound(f"{quoted('/' + path)} does not exist.")
