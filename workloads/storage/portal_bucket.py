"""Django's `default_storage` in TURNWELL_FILES_BUCKET. It is imported at its first use, and boto3 with it."""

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
from django.core.files import File
from django.core.files.storage import FileSystemStorage
from storages.backends.s3 import S3Storage

from core.db.connections import release_connection
from turnwell.errors import quoted
from workloads.storage.files.buckets import CHUNK, DEFAULT_REGION, WRONG_KEYS

CONNECT_SECONDS = 3
READ_SECONDS = 20
REST_SECONDS = 30  # for which a store that has not answered in time is not called, or it would tie up every worker
IN_MEMORY = 2**20  # of a file that is read; the rest is in a temporary file

_SILENT = "its store does not answer in time"
# Otherwise boto3 would take a profile, and what goes with it, from the machine.
_NOTHING_INHERITED = {
    "profile": (None, None, None, None),
    "config_file": (None, None, os.devnull, None),
    "credentials_file": (None, None, os.devnull, None),
}


class BucketStorage(S3Storage):
    """Fails as a folder would, with an OSError. What the bucket lacks is looked for in the folder that it replaces."""

    def __init__(self, where: dict[str, str], folder: dict[str, Any]) -> None:
        super().__init__(
            bucket_name=where["bucket"],
            location=where["prefix"],
            session_profile=None,
            object_parameters={"ContentType": "application/octet-stream"},  # a guess would have some stores unzip code
            transfer_config=TransferConfig(use_threads=False),
        )
        self.folder = FileSystemStorage(**folder)
        self._resting_until = 0.0
        config = Config(
            signature_version="s3v4",
            connect_timeout=CONNECT_SECONDS,
            read_timeout=READ_SECONDS,
            retries={"mode": "standard", "total_max_attempts": 2},
            max_pool_connections=32,
            defaults_mode="legacy",  # `auto` would ask the machine's metadata service
            s3={"addressing_style": "path"},
            request_checksum_calculation="when_required",  # many stores do not know the newer checksums
            response_checksum_validation="when_required",
        )
        with self._calling():
            session = boto3.Session(botocore_session=botocore.session.Session(_NOTHING_INHERITED))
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
        """One for all threads, which share only its client. The web server has many, and a session is large."""
        return self._resource

    def _open(self, name: str, mode: str = "rb") -> File:
        """The whole file is fetched here, so reading it cannot fail halfway through a response."""
        try:
            with ExitStack() as on_failure, self._calling():
                copy = on_failure.enter_context(SpooledTemporaryFile(IN_MEMORY))
                with closing(self.bucket.Object(self._normalize_name(name)).get()["Body"]) as body:
                    shutil.copyfileobj(body, copy, CHUNK)
                on_failure.pop_all()
        except FileNotFoundError:
            return self.folder.open(name, mode)
        copy.seek(0)
        return File(copy, name)

    def _save(self, name: str, content: File) -> str:
        with self._calling():
            return super()._save(name, content)

    def delete(self, name: str) -> None:
        with self._calling():
            super().delete(name)
        self.folder.delete(name)

    def exists(self, name: str) -> bool:
        with self._calling():
            return super().exists(name) or self.folder.exists(name)

    def size(self, name: str) -> int:
        with suppress(FileNotFoundError), self._calling():
            return super().size(name)
        return self.folder.size(name)

    def listdir(self, name: str) -> tuple[list[str], list[str]]:
        with self._calling():
            folders, files = super().listdir(name)
        earlier = self.folder.listdir(name) if self.folder.exists(name) else ([], [])
        return sorted({*folders, *earlier[0]}), sorted({*files, *earlier[1]})

    @contextmanager
    def _calling(self) -> Iterator[None]:
        """Only a store's error code is repeated. Its text can quote the request, and so a key."""
        if time.monotonic() < self._resting_until:
            raise self._failure(_SILENT)
        release_connection()
        try:
            yield
        except exceptions.ClientError as error:
            code = str(error.response.get("Error", {}).get("Code", ""))
            if code == "NoSuchKey":
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT)) from None
            known = WRONG_KEYS | {"NoSuchBucket": "there is no such bucket"}
            raise self._failure(known.get(code) or f"its store answers {quoted(code)}") from None
        except (exceptions.ConnectTimeoutError, exceptions.ReadTimeoutError):
            self._resting_until = time.monotonic() + REST_SECONDS
            raise self._failure(_SILENT) from None
        except exceptions.SSLError:
            raise self._failure("its store's TLS certificate was not accepted") from None
        except (exceptions.BotoCoreError, ResponseParserError, ValueError):
            raise self._failure("its store cannot be reached") from None

    def _failure(self, cause: str) -> OSError:
        return OSError(errno.EIO, f"bucket {self.bucket_name} cannot be used, since {cause}")
