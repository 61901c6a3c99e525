"""Lists the files of stored code, for the form that shows what a workload will get."""

import tarfile
from itertools import islice
from typing import IO

from django.core.cache import cache
from django.core.files.storage import default_storage

from workloads.models import CodeArchive

MAX_PATHS = 200
_MAX_READ_ENTRIES = 2000
_MAX_READ_BYTES = 32 * 2**20  # unpacked
_CACHE_SECONDS = 3600


def code_paths(code: CodeArchive) -> list[str]:
    """Some of the code's files, with those at its top first. Empty while the storage is away."""
    cache_key = f"code-paths:{code.key}"
    paths: list[str] | None = cache.get(cache_key)
    if paths is None:
        try:
            with default_storage.open(code.file) as packed:
                found = _first_paths(packed)
        except (OSError, tarfile.TarError):
            return []
        paths = sorted(found, key=lambda path: (path.count("/"), path))[:MAX_PATHS]
        cache.set(cache_key, paths, _CACHE_SECONDS)
    return paths


def _first_paths(packed: IO[bytes]) -> list[str]:
    """A tar has no index, so a large one is read only as far as is quick."""
    paths = []
    with tarfile.open(fileobj=packed, mode="r|gz", errors="replace") as archive:
        for member in islice(archive, _MAX_READ_ENTRIES):
            if not member.isdir():
                paths.append(member.name)
            if member.offset_data + member.size > _MAX_READ_BYTES:
                break
    return paths
