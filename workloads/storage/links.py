"""Where the symbolic links among stored files lead."""

import posixpath
import re
from collections.abc import Iterable

from workloads.backends.agent.manifest import top_name
from workloads.models.checkpoints import Record

# The checkpoints' folder as a program sees it: in a pod, or on the local backend.
_ABSOLUTE = re.compile(r"(?:/run/turnwell-checkpoints|/.*/[0-9]+/checkpoints)/(.+)", re.DOTALL)


def target_of(record: Record) -> str | None:
    """Of a checkpoint's link, as a path in the checkpoints' folder. None if the link leads out of that."""
    inside = _ABSOLUTE.fullmatch(record["link"])
    return _inside(inside[1]) if inside else relative_target_of(record)


def relative_target_of(record: Record) -> str | None:
    """As a path in the stored folder. None if the link is absolute, or leads out of that."""
    return _inside(posixpath.join(posixpath.dirname(record["path"]), record["link"]))


def leads_into_checkpoints(link: str) -> bool:
    return bool(_ABSOLUTE.fullmatch(f"{link}/."))


def names_linked_to(records: Iterable[Record]) -> list[str]:
    """The other top-level entries that these files' links lead into."""
    names = set()
    for record in records:
        target = target_of(record) if "link" in record else None
        if target and top_name(target) != top_name(record["path"]):
            names.add(top_name(target))
    return sorted(names)


def _inside(path: str) -> str | None:
    path = posixpath.normpath(path)
    return None if top_name(path) in ("", ".", "..") else path
