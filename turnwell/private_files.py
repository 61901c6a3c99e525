"""Writes files atomically, and readable by their owner alone."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def replace_atomically(path: Path, draft_prefix: str | None = None) -> Iterator[IO[bytes]]:
    """Writes a file whole or not at all. The file is never readable by others, not even while it is written."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=draft_prefix)
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def write_private(path: Path, text: str) -> None:
    with replace_atomically(path) as file:
        file.write(text.encode())
