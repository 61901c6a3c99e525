"""Where permissions hold. A scope is known here by its path, such as "/1/4/9/", which covers all paths below it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from tenants.auth.roles import Permission


@dataclass(frozen=True)
class ScopedPermissions:
    """Permissions that hold on the scope at `path` and below."""

    path: str
    permissions: frozenset[Permission]
    # Whether logs and variables' values may be read. False for a role above the projects that only observes.
    opens_contents: bool


@lru_cache(maxsize=2**15)
def paths_down_to(path: str) -> tuple[str, ...]:
    """From "/" to the path itself."""
    return tuple(path[: index + 1] for index, character in enumerate(path) if character == "/")


class BranchSet:
    """Some branches of the tree of scopes. A lookup costs the depth of one path, however many branches there are."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._paths = frozenset(paths)

    def __bool__(self) -> bool:
        return bool(self._paths)

    def covers(self, path: str) -> bool:
        return not self._paths.isdisjoint(paths_down_to(path))

    def covers_parent_of(self, path: str) -> bool:
        return not self._paths.isdisjoint(paths_down_to(path)[:-1])

    def overlaps(self, path: str) -> bool:
        """Whether a branch covers the path, or lies inside it."""
        return self.covers(path) or path in self._paths_and_ancestors

    @cached_property
    def covers_the_site(self) -> bool:
        return any(path.count("/") <= 2 for path in self._paths)

    @cached_property
    def roots(self) -> list[str]:
        """The paths that lie inside no other path of the set."""
        return sorted(path for path in self._paths if not self.covers_parent_of(path))

    @cached_property
    def _paths_and_ancestors(self) -> frozenset[str]:
        return frozenset(ancestor for path in self._paths for ancestor in paths_down_to(path))


def intersection(
    first: Collection[ScopedPermissions], second: Collection[ScopedPermissions]
) -> tuple[ScopedPermissions, ...]:
    """What both allow."""
    return tuple(dict.fromkeys([*_limited_to(first, second), *_limited_to(second, first)]))


def _limited_to(
    held: Collection[ScopedPermissions], limits: Collection[ScopedPermissions]
) -> Iterator[ScopedPermissions]:
    """Yields an item of `held` once for every limit that covers its scope, with the permissions that the two share."""
    limits_by_path = defaultdict(list)
    for limit in limits:
        limits_by_path[limit.path].append(limit)
    for scoped in held:
        for path in paths_down_to(scoped.path):
            for limit in limits_by_path.get(path, ()):
                yield ScopedPermissions(
                    scoped.path,
                    scoped.permissions & limit.permissions,
                    opens_contents=scoped.opens_contents and limit.opens_contents,
                )
