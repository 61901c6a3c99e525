"""The tree of a pool's quotas. A branch is a department or a project, and projects are the leaves."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from quotas.scheduler.resources import NOTHING, Resources, Size
from quotas.scheduler.shared_gpus import SharedGpu
from quotas.scheduler.work import Allocation, Arrival, EquivalenceClass, Hold


class QueueBounds(NamedTuple):
    """The least that a project's waiting requests need. GPUs are for one worker. Guests have a field to themselves."""

    least_charge: float
    least_gpus: float
    least_gpus_by_priority: dict[int, int]
    least_gpus_of_guests: float
    least_large_charge: float
    large_since: float  # since when a large request has waited, of those that are their person's first
    oldest: Arrival


class PreemptibleGpus(NamedTuple):
    by_node: dict[str, int]
    most_on_a_node: int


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
    queued_parts: dict[Size, int] = field(default_factory=dict, init=False, repr=False)  # how many of each size
    queued_for_parts: int = field(default=0, init=False)  # their part of `queued`, as of the last update of the shares
    shared_gpus: dict[SharedGpu, None] = field(default_factory=dict, init=False, repr=False)  # a set with an order
    uncharged: Resources = field(default=NOTHING, init=False)  # held by work that is charged nothing
    person_loads: dict[int, int] = field(default_factory=dict, init=False, repr=False)  # by `Size.weight`
    hold: Hold | None = field(default=None, init=False, repr=False)
    equivalence_classes: dict[Hashable, EquivalenceClass] = field(default_factory=dict, init=False, repr=False)
    # The preemptible allocations that are not stopping yet, and how many of those have each priority and each charge.
    preemptible: dict[int, Allocation] = field(default_factory=dict, init=False, repr=False)
    priority_counts: dict[int, int] = field(default_factory=dict, init=False, repr=False)
    charge_counts: dict[int, int] = field(default_factory=dict, init=False, repr=False)
    # Worked out when they are first needed, and again after `equivalence_classes` or `preemptible` has changed.
    _queue_bounds: QueueBounds | None = field(default=None, init=False, repr=False)
    _preemptible_gpus: PreemptibleGpus | None = field(default=None, init=False, repr=False)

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

    def add_person_load(self, person: int, change: int) -> None:
        load = self.person_loads.pop(person, 0) + change
        if load:
            self.person_loads[person] = load

    def forget_queue_bounds(self) -> None:
        self._queue_bounds = None

    def forget_preemptible_gpus(self) -> None:
        self._preemptible_gpus = None

    @property
    def queue_bounds(self) -> QueueBounds:
        if not self._queue_bounds:
            self._queue_bounds = _bounds_of(self.equivalence_classes.values())
        return self._queue_bounds

    @property
    def least_gpus_to_outrank(self) -> int | None:
        """The fewest GPUs for a worker, among the requests of higher priority than some of the project's work."""
        if not self.priority_counts:
            return None
        lowest = min(self.priority_counts)
        least = None
        for priority, gpus in self.queue_bounds.least_gpus_by_priority.items():
            if priority > lowest and (least is None or gpus < least):
                least = gpus
        return least

    @property
    def preemptible_gpus(self) -> PreemptibleGpus:
        if not self._preemptible_gpus:
            by_node: dict[str, int] = {}
            for allocation in self.preemptible.values():
                for name, taken in allocation.size.members(allocation.nodes):
                    by_node[name] = by_node.get(name, 0) + taken.gpus
            self._preemptible_gpus = PreemptibleGpus(by_node, max(by_node.values(), default=0))
        return self._preemptible_gpus


def _bounds_of(classes: Collection[EquivalenceClass]) -> QueueBounds:
    least_charge = least_gpus_of_guests = least_large_charge = large_since = inf
    by_priority: dict[int, int] = {}
    for peers in classes:
        first = peers.requests[0]
        gpus = 0 if peers.size.is_part else peers.size.per_worker.gpus  # a part may need no free GPU
        if first.guest:
            least_gpus_of_guests = min(least_gpus_of_guests, gpus)
            continue
        least_charge = min(least_charge, peers.size.least_charge)
        by_priority[first.priority] = min(by_priority.get(first.priority, gpus), gpus)
        if peers.is_large:
            least_large_charge = min(least_large_charge, peers.size.charge)
            large_since = min(large_since, *[requests[0].since for requests in peers.by_person.values()])
    least_gpus = min(by_priority.values(), default=inf)
    oldest = min([peers.requests[0].arrival for peers in classes], default=(0, 0))
    return QueueBounds(
        least_charge, least_gpus, by_priority, least_gpus_of_guests, least_large_charge, large_since, oldest
    )
