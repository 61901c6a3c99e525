"""Where permissions hold. A place is a scope's path, such as "/1/4/9/", and covers all below it."""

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
    opens_contents: bool  # false if it stems from a role above the projects that only looks on


@lru_cache(maxsize=2**15)
def paths_down_to(path: str) -> tuple[str, ...]:
    """From "/" to the path itself."""
    return tuple(path[: index + 1] for index, character in enumerate(path) if character == "/")


class BranchSet:
    """A set of branches. A question about it costs the depth of a path, however many branches it has."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._paths = frozenset(paths)

    def __bool__(self) -> bool:
        return bool(self._paths)

    def covers(self, path: str) -> bool:
        return not self._paths.isdisjoint(paths_down_to(path))

    def covers_parent_of(self, path: str) -> bool:
        return not self._paths.isdisjoint(paths_down_to(path)[:-1])

    def overlaps(self, path: str) -> bool:
        return self.covers(path) or path in self._paths_and_those_above

    @cached_property
    def covers_the_site(self) -> bool:
        return any(path.count("/") <= 2 for path in self._paths)

    @cached_property
    def roots(self) -> list[str]:
        """Its paths that lie inside no other of them."""
        return sorted(path for path in self._paths if not self.covers_parent_of(path))

    @cached_property
    def _paths_and_those_above(self) -> frozenset[str]:
        return frozenset(above for path in self._paths for above in paths_down_to(path))


def intersection(
    some: Collection[ScopedPermissions], others: Collection[ScopedPermissions]
) -> tuple[ScopedPermissions, ...]:
    """What both allow."""
    return tuple(dict.fromkeys([*_narrowed(some, others), *_narrowed(others, some)]))


def _narrowed(
    inner: Collection[ScopedPermissions], outer: Collection[ScopedPermissions]
) -> Iterator[ScopedPermissions]:
    """Each inner reach, once for every outer one that covers it, with the permissions that the two share."""
    outer_by_path = defaultdict(list)
    for bound in outer:
        outer_by_path[bound.path].append(bound)
    for reach in inner:
        for path in paths_down_to(reach.path):
            for bound in outer_by_path.get(path, ()):
                yield ScopedPermissions(
                    reach.path,
                    reach.permissions & bound.permissions,
                    opens_contents=reach.opens_contents and bound.opens_contents,
                )
