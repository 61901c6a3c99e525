"""The rules that a tree of quotas must keep, whether it comes from the database or from a replay's site file."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from turnwell.errors import FieldErrors

_CHILDREN_NAMED = 10


class QuotaNode(NamedTuple):
    """One department's or project's quota in one pool."""

    name: str
    kind: str
    department: str | None  # the one that it is in
    pool: str
    guaranteed: int
    limit: int | None
    path: str | None  # the prefix of its fields in the input, or None if the input does not have it
    temporary: int = 0  # what it has beside its standing guarantee


def check_quota_tree(quotas: Iterable[QuotaNode]) -> None:
    """Refuses a limit under its guarantee, and guarantees that add up to more than their department's.

    `quotas` come oldest first. Of several that are at fault together, the newest that the input has gets the error.
    """
    department_quotas: dict[tuple[str, str], QuotaNode] = {}  # by department and pool
    quotas_inside: dict[tuple[str, str], list[QuotaNode]] = defaultdict(list)  # the same
    errors = FieldErrors()

    def add_error(suspects: list[QuotaNode], field: str, message: str) -> None:
        path = next((quota.path for quota in suspects if quota.path is not None), "")
        errors.add(f"{path}quota.{suspects[0].pool}.{field}", message)

    for quota in quotas:
        if quota.limit is not None and quota.limit < quota.guaranteed:
            message = f"The limit of {quota.limit} is under the guarantee of {quota.guaranteed}. Raise it or remove it."
            add_error([quota], "limit", message)
        if quota.kind == "department":
            department_quotas[quota.name, quota.pool] = quota
        if quota.department:
            quotas_inside[quota.department, quota.pool].append(quota)

    for (name, pool), children in quotas_inside.items():
        listed = ", ".join(f"{child.name} {child.guaranteed}" for child in children[:_CHILDREN_NAMED])
        if len(children) > _CHILDREN_NAMED:
            listed += ", ..."
        parent = department_quotas.get((name, pool))
        total = sum(child.guaranteed for child in children)
        if not parent:
            message = f"Department {name} has no quota in {pool}, so nothing in it can have one ({listed})."
            add_error(children[::-1], "guaranteed", f"{message} Give the department a quota there.")
        elif total > parent.guaranteed:
            message = (
                f"Department {name} is guaranteed {parent.guaranteed} in {pool}, but the guarantees inside "
                f"it add up to {total} ({listed}). Lower those by {total - parent.guaranteed}, or raise its own."
            )
            if parent.temporary:
                message += f" It has {parent.temporary} more only for a time, and those cannot be given for good."
            add_error([*children[::-1], parent], "guaranteed", message)
    errors.raise_if_any()
