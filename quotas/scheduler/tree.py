"""The tree of a pool's quotas. A branch is a department or a project, and projects are the leaves."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from quotas.scheduler.resources import NOTHING, Resources
from quotas.scheduler.work import Allocation, EquivalenceClass, Hold


@dataclass(slots=True, eq=False)
class QuotaTreeNode:
    """A branch's quota in one pool, and what runs and waits under it. Amounts are in the pool's unit of quota."""

    name: str
    parent: "QuotaTreeNode | None" = None
    promised: int = 0  # the guarantee as it was set, with loans between siblings
    limit: int | None = None
    weight: float = 1
    rank: int = 0

    guaranteed: int = field(init=False)  # less than `promised` where the pool is too small
    demand: int = field(default=0, init=False)  # what runs and waits, capped by limits
    share: int = field(default=0, init=False)  # its fair share
    used: int = field(default=0, init=False)  # by all allocations, also those that are stopping
    load: int = field(default=0, init=False)  # its use once stopping work has gone and nominated work has started
    unmanaged: int = field(default=0, init=False)  # the part of `used` that is other people's pods
    unpreemptible: int = field(default=0, init=False)
    recent_borrowing: float = field(default=0, init=False)  # a decaying average of its use beyond its guarantee
    children: list["QuotaTreeNode"] = field(default_factory=list, init=False, repr=False)  # the oldest first
    chain: tuple["QuotaTreeNode", ...] = field(init=False, repr=False)  # itself, then every department above it
    # The branches of `chain` that have a limit, with that limit.
    limits: tuple[tuple["QuotaTreeNode", int], ...] = field(init=False, repr=False)

    # The rest is kept for projects only.
    queued: int = field(default=0, init=False)
    uncharged: Resources = field(default=NOTHING, init=False)  # held by work that is charged nothing
    person_loads: dict[int, int] = field(default_factory=dict, init=False, repr=False)  # each person's part of `load`
    hold: Hold | None = field(default=None, init=False, repr=False)
    equivalence_classes: dict[Hashable, EquivalenceClass] = field(default_factory=dict, init=False, repr=False)
    # The preemptible allocations that are not stopping yet, and how many of those have each priority and each charge.
    preemptible: dict[int, Allocation] = field(default_factory=dict, init=False, repr=False)
    priority_counts: dict[int, int] = field(default_factory=dict, init=False, repr=False)
    charge_counts: dict[int, int] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        self.guaranteed = self.promised
        self.chain = (self, *self.parent.chain) if self.parent else (self,)
        limits_above = self.parent.limits if self.parent else ()
        self.limits = limits_above if self.limit is None else ((self, self.limit), *limits_above)

    def has_guarantee_for(self, charge: int) -> bool:
        return self.load + charge <= self.guaranteed

    def would_pass_limit(self, charge: int) -> bool:
        """Whether that much more passes a limit here or above, even once stopping work has gone."""
        return bool(self.limits) and any(branch.load + charge > limit for branch, limit in self.limits)

    def has_work_below(self, priority: int) -> bool:
        """Whether the project runs preemptible work of a lower priority."""
        return bool(self.priority_counts) and min(self.priority_counts) < priority
