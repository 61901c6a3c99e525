from dataclasses import dataclass, field

from quotas.scheduler.resources import NOTHING, Resources
from quotas.scheduler.work import Allocation, EquivalenceClass, Hold


@dataclass(slots=True, eq=False)
class QuotaTreeNode:
    """A department's or project's quota in one pool, and what runs and waits under it."""

    name: str
    parent: "QuotaTreeNode | None" = None
    promised: int = 0  # the guarantee as it was set, with loans between siblings
    limit: int | None = None
    weight: float = 1
    rank: int = 0

    recent_borrowing: float = field(default=0, init=False)  # what it has borrowed of late, as a fading average
    unmanaged: int = field(default=0, init=False)  # the part of `used` that is other people's pods
    guaranteed: int = field(init=False)  # less than promised where the pool is too small
    demand: int = field(default=0, init=False)
    share: int = field(default=0, init=False)
    used: int = field(default=0, init=False)  # with work that is stopping
    load: int = field(default=0, init=False)  # what it will use once that has stopped and its claimants have started
    unpreemptible: int = field(default=0, init=False)
    children: list["QuotaTreeNode"] = field(default_factory=list, init=False, repr=False)  # the oldest first
    chain: tuple["QuotaTreeNode", ...] = field(init=False, repr=False)  # itself, then each department above it
    limited: tuple[tuple["QuotaTreeNode", int], ...] = field(
        init=False, repr=False
    )  # those of the chain that have a limit

    # These are kept for projects only.
    queued: int = field(default=0, init=False)
    uncharged: Resources = field(default=NOTHING, init=False)
    stoppable: dict[int, Allocation] = field(default_factory=dict, init=False, repr=False)
    priorities: dict[int, int] = field(default_factory=dict, init=False, repr=False)  # counts of `stoppable`
    charges: dict[int, int] = field(default_factory=dict, init=False, repr=False)  # the same
    lines: dict[object, EquivalenceClass] = field(default_factory=dict, init=False, repr=False)
    hold: Hold | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        self.guaranteed = self.promised
        chain, limited = (self.parent.chain, self.parent.limited) if self.parent else ((), ())
        self.chain = (self, *chain)
        self.limited = limited if self.limit is None else ((self, self.limit), *limited)

    def has_guarantee_for(self, charge: int) -> bool:
        return self.load + charge <= self.guaranteed

    @property
    def has_borrowed(self) -> float:
        """Of late, for its weight."""
        return self.recent_borrowing / self.weight if self.weight else self.recent_borrowing

    recent = property(lambda s: s.recent_borrowing, lambda s, v: setattr(s, "recent_borrowing", v))  # MOVED
