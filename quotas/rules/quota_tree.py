"""The rules that a tree of quotas must keep, wherever it comes from."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from turnwell.errors import FieldErrors


class QuotaNode(NamedTuple):
    """One department's or project's quota in one pool."""

    name: str
    kind: str
    department: str | None  # the one that it is in
    pool: str
    guaranteed: int
    limit: int | None
    path: str | None  # where the input has it, if it does
    temporary: int = 0  # what it has beside its standing guarantee


def check_quota_tree(stakes: Iterable[QuotaNode]) -> None:
    """They come oldest first. Of several that are at fault together, the newest that the input has is blamed."""
    departments: dict[tuple[str, str], QuotaNode] = {}
    families: dict[tuple[str, str], list[QuotaNode]] = defaultdict(list)
    problems = FieldErrors()

    def blame(suspects: list[QuotaNode], field: str, message: str) -> None:
        path = next((stake.path for stake in suspects if stake.path is not None), "")
        problems.add(f"{path}quota.{suspects[0].pool}.{field}", message)

    for stake in stakes:
        if stake.limit is not None and stake.limit < stake.guaranteed:
            message = f"The limit of {stake.limit} is under the guarantee of {stake.guaranteed}. Raise it or remove it."
            blame([stake], "limit", message)
        if stake.kind == "department":
            departments[stake.name, stake.pool] = stake
        if stake.department:
            families[stake.department, stake.pool].append(stake)

    for (name, pool), children in families.items():
        listed = ", ".join(f"{child.name} {child.guaranteed}" for child in children[:10])
        listed += ", ..." if len(children) > 10 else ""
        above, total = departments.get((name, pool)), sum(child.guaranteed for child in children)
        if not above:
            message = f"Department {name} has no quota in {pool}, so nothing in it can have one ({listed})."
            blame(children[::-1], "guaranteed", f"{message} Give the department a quota there.")
        elif total > above.guaranteed:
            message = (
                f"Department {name} is guaranteed {above.guaranteed} in {pool}, but the guarantees inside "
                f"it add up to {total} ({listed}). Lower those by {total - above.guaranteed}, or raise its own."
            )
            if above.temporary:
                message += f" It has {above.temporary} more only for a time, and those cannot be given for good."
            blame([*children[::-1], above], "guaranteed", message)
    problems.refuse()
