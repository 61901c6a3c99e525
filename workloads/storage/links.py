"""Where the symbolic links among stored files lead."""

import posixpath
import re
from collections.abc import Iterable

from workloads.backends.agent.manifest import top_of
from workloads.models.checkpoints import Record

# The checkpoints' folder as a program sees it: in a pod, or on the local backend.
_ABSOLUTE = re.compile(r"(?:/run/turnwell-checkpoints|/.*/[0-9]+/checkpoints)/(.+)", re.DOTALL)


def target_of(record: Record) -> str | None:
    """As a path in the stored folder. None if the link leads out of that."""
    link = record["link"]
    if inside := _ABSOLUTE.fullmatch(link):
        target = posixpath.normpath(inside[1])
    else:
        target = posixpath.normpath(posixpath.join(posixpath.dirname(record["path"]), link))
    return None if top_of(target) in ("", ".", "..") else target


def names_linked_to(records: Iterable[Record]) -> list[str]:
    """The other top-level entries that these files' links lead into."""
    names = set()
    for record in records:
        target = target_of(record) if "link" in record else None
        if target and top_of(target) != top_of(record["path"]):
            names.add(top_of(target))
    return sorted(names)
