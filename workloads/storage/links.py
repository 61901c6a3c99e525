"""Where the symbolic links among stored files lead."""

import posixpath
import re
from collections.abc import Iterable

from workloads.backends.agent.manifest import Record, top_name

# A path in the checkpoint folder as a program sees it: in a pod, or on the local backend.
_ABSOLUTE_CHECKPOINT_PATH = re.compile(r"(?:/run/turnwell-checkpoints|/.*/[0-9]+/checkpoints)/(.+)", re.DOTALL)


def checkpoint_target_of(record: Record) -> str | None:
    """The target of a link in a checkpoint, as a path in the checkpoint folder. None if it leads out of that."""
    match = _ABSOLUTE_CHECKPOINT_PATH.fullmatch(record["link"])
    return _normalize_if_inside(match[1]) if match else relative_target_of(record)


def relative_target_of(record: Record) -> str | None:
    """A link's target, as a path in the stored folder. None if the link is absolute, or leads out of that."""
    return _normalize_if_inside(posixpath.join(posixpath.dirname(record["path"]), record["link"]))


def leads_into_checkpoints(link: str) -> bool:
    return bool(_ABSOLUTE_CHECKPOINT_PATH.fullmatch(f"{link}/."))


def names_linked_to(records: Iterable[Record]) -> list[str]:
    """The other top-level entries that these files' links lead into."""
    names = set()
    for record in records:
        target = checkpoint_target_of(record) if "link" in record else None
        if target and top_name(target) != top_name(record["path"]):
            names.add(top_name(target))
    return sorted(names)


def _normalize_if_inside(path: str) -> str | None:
    path = posixpath.normpath(path)
    return None if top_name(path) in ("", ".", "..") else path
