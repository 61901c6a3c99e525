"""Django's `default_storage` in TURNWELL_FILES_BUCKET. Django imports this module, and boto3, at its first use."""

import errno
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from tempfile import SpooledTemporaryFile
from typing import Any

import boto3
import botocore.session
from boto3.s3.transfer import TransferConfig
from botocore import exceptions
from botocore.config import Config
from botocore.parsers import ResponseParserError
from django.core.exceptions import SuspiciousOperation
from django.core.files import File
from django.core.files.storage import FileSystemStorage
from storages.backends.s3 import S3Storage
from storages.utils import safe_join

from core.db.connections import release_connection
from turnwell.errors import quoted
from workloads.storage.files.buckets import CHUNK_SIZE, CREDENTIAL_ERRORS, DEFAULT_REGION

CONNECT_TIMEOUT_SECONDS = 3
READ_TIMEOUT_SECONDS = 20
BACKOFF_SECONDS = 30  # a store that has timed out is not called for so long, or it would tie up every worker
MAX_BYTES_IN_MEMORY = 2**20  # a larger file is fetched into a temporary file

_TIMED_OUT = "its store does not answer in time"
# Without these session variables, boto3 would take a profile and its keys from the machine.
_NO_MACHINE_PROFILE = {
    "profile": (None, None, None, None),
    "config_file": (None, None, os.devnull, None),
    "credentials_file": (None, None, os.devnull, None),
}


class BucketStorage(S3Storage):
    """Fails with an OSError, as a folder would. A file that the bucket lacks is looked for in the portal's folder."""

    def __init__(self, where: dict[str, str], folder: dict[str, Any]) -> None:
        super().__init__(
            bucket_name=where["bucket"],
            location=where["prefix"],
            session_profile=None,
            object_parameters={"ContentType": "application/octet-stream"},  # a guess would have some stores unzip code
            transfer_config=TransferConfig(use_threads=False),
        )
        self.folder = FileSystemStorage(**folder)
        self._backoff_until = 0.0
        config = Config(
            signature_version="s3v4",
            connect_timeout=CONNECT_TIMEOUT_SECONDS,
            read_timeout=READ_TIMEOUT_SECONDS,
            retries={"mode": "standard", "total_max_attempts": 2},
            max_pool_connections=32,
            defaults_mode="legacy",  # `auto` would ask the machine's metadata service
            s3={"addressing_style": "path"},
            request_checksum_calculation="when_required",  # many stores do not know the newer checksums
            response_checksum_validation="when_required",
        )
        with self._translate_errors():
            session = boto3.Session(botocore_session=botocore.session.Session(_NO_MACHINE_PROFILE))
            self._resource = session.resource(
                "s3",
                endpoint_url=where["endpoint"],
                region_name=where["region"] or DEFAULT_REGION,
                aws_access_key_id=where["access_key_id"],
                aws_secret_access_key=where["secret_access_key"],
                config=config,
            )

    @property
    def connection(self) -> Any:
        """One resource serves all threads, which share only its client. A session for each thread would be large."""
        return self._resource

    def _open(self, name: str, mode: str = "rb") -> File:
        """The whole file is fetched here, so reading it cannot fail halfway through a response."""
        try:
            key = safe_join(self.location, name)
        except ValueError:
            raise SuspiciousOperation(f"{name!r} lies outside the storage's prefix.") from None
        try:
            with ExitStack() as on_failure, self._translate_errors():
                copy = on_failure.enter_context(SpooledTemporaryFile(MAX_BYTES_IN_MEMORY))
                with closing(self.bucket.Object(key).get()["Body"]) as body:
                    shutil.copyfileobj(body, copy, CHUNK_SIZE)
                on_failure.pop_all()
        except FileNotFoundError:
            return self.folder.open(name, mode)
        copy.seek(0)
        return File(copy, name)

    def _save(self, name: str, content: File) -> str:
        with self._translate_errors():
            return super()._save(name, content)

    def delete(self, name: str) -> None:
        with self._translate_errors():
            super().delete(name)
        self.folder.delete(name)

    def exists(self, name: str) -> bool:
        with self._translate_errors():
            return super().exists(name) or self.folder.exists(name)

    def size(self, name: str) -> int:
        with suppress(FileNotFoundError), self._translate_errors():
            return super().size(name)
        return self.folder.size(name)

    def listdir(self, name: str) -> tuple[list[str], list[str]]:
        with self._translate_errors():
            folders, files = super().listdir(name)
        local_folders, local_files = self.folder.listdir(name) if self.folder.exists(name) else ([], [])
        return sorted({*folders, *local_folders}), sorted({*files, *local_files})

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Only a store's error code is shown. Its text can quote the request, and so a key."""
        if time.monotonic() < self._backoff_until:
            raise self._os_error(_TIMED_OUT)
        release_connection()
        try:
            yield
        except exceptions.ClientError as error:
            code = str(error.response.get("Error", {}).get("Code", ""))
            if code == "NoSuchKey":
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT)) from None
            causes = CREDENTIAL_ERRORS | {"NoSuchBucket": "there is no such bucket"}
            raise self._os_error(causes.get(code) or f"its store answers {quoted(code)}") from None
        except (exceptions.ConnectTimeoutError, exceptions.ReadTimeoutError):
            self._backoff_until = time.monotonic() + BACKOFF_SECONDS
            raise self._os_error(_TIMED_OUT) from None
        except exceptions.SSLError:
            raise self._os_error("its store's TLS certificate was not accepted") from None
        except (exceptions.BotoCoreError, ResponseParserError, ValueError):
            raise self._os_error("its store cannot be reached") from None

    def _os_error(self, cause: str) -> OSError:
        return OSError(errno.EIO, f"bucket {self.bucket_name} cannot be used, since {cause}")
