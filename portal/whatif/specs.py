"""The input of a what-if. Its changes are written as in a site file."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Annotated, NamedTuple

from django.utils import timezone
from pydantic import Field

from portal.whatif.limits import MAX_CHANGES, MAX_DAYS
from quotas.models import Pool
from quotas.specs.branches import QuotaSpec
from quotas.specs.pools import MAX_NODES
from turnwell.errors import Invalid
from turnwell.schema import Duration, Flag, Name, Spec, Timestamp, multiline_text, whole_number
from workloads.accounting.ledger import TimeSpan

DEFAULT_DAYS = 7
MAX_MORE_GPUS = 100_000
_QUARTER_DAYS = 90


class Quarter(NamedTuple):
    span: TimeSpan
    label: str


def last_quarter(pools: Iterable[Pool]) -> Quarter:
    """The last calendar quarter, in UTC. A pool that is younger may have no work in it, and gets the last 90 days."""
    now = timezone.now()
    until = _quarter_start(now)
    since = _quarter_start(until - timedelta(days=1))
    if any(pool.created_at > since for pool in pools):
        return Quarter(TimeSpan(now - timedelta(days=_QUARTER_DAYS), now), f"the last {_QUARTER_DAYS} days")
    return Quarter(TimeSpan(since, until), f"last quarter ({since:%B} to {until - timedelta(days=1):%B})")


def _quarter_start(moment: datetime) -> datetime:
    return datetime(moment.year, moment.month - (moment.month - 1) % 3, 1, tzinfo=UTC)


class WhatIfPoolSpec(Spec):
    null_is_absent = True

    name: Name
    nodes: Annotated[int, whole_number(1, MAX_NODES)] | None = Field(
        default=None, description="How many nodes it would have in all."
    )
    more_gpus: Annotated[int, whole_number(1, MAX_MORE_GPUS)] | None = Field(
        default=None, description="In place of `nodes`: how many GPUs to add. It is rounded up to whole nodes."
    )
    scale_quotas: Flag | None = Field(
        default=None,
        description="Whether its guarantees and limits change in proportion. Default: only with `more_gpus`.",
    )


class WhatIfBranchSpec(Spec):
    name: Name
    quota: dict[Name, QuotaSpec | None] = Field(
        description="By pool, the values that would differ. Null for a pool takes its quota away."
    )


class WhatIfSpec(Spec):
    null_is_absent = True

    pools: Annotated[list[WhatIfPoolSpec], Field(max_length=MAX_CHANGES)] = Field(
        default=[], description="The pools that would have more nodes, or fewer."
    )
    departments: Annotated[list[WhatIfBranchSpec], Field(max_length=MAX_CHANGES)] = Field(
        default=[], description="The departments that would have other quotas."
    )
    projects: Annotated[list[WhatIfBranchSpec], Field(max_length=MAX_CHANGES)] = Field(
        default=[], description="The projects that would have other quotas."
    )
    department: Name | None = Field(
        default=None,
        description="The branch that the answer is about. Default: all that the caller administers around the changes.",
    )
    last: Duration | None = Field(default=None, description=f"The period's length. Default: {DEFAULT_DAYS}d.")
    since: Timestamp | None = Field(default=None, description="The period's start, in place of `last`.")
    until: Timestamp | None = Field(default=None, description="Its end, which is not part of it. Default: now.")
    last_quarter: Flag = Field(
        default=False,
        description=f"In place of those three: the last calendar quarter, or {_QUARTER_DAYS} days for a newer pool.",
    )

    def period(self, pools: Iterable[Pool]) -> TimeSpan:
        """`pools` are those that change."""
        if self.last_quarter:
            if self.last or self.since or self.until:
                raise Invalid.at("last_quarter", "Give the last quarter or another period, but not both.")
            return last_quarter(pools).span
        if self.last and self.since:
            raise Invalid.at("last", "Give the period's length or its start, but not both.")
        now = timezone.now()
        until = min(self.until or now, now)
        since = self.since or until - timedelta(seconds=self.last or DEFAULT_DAYS * 86400)
        if since >= until:
            raise Invalid.at("since", "The period must begin in the past, and before it ends.")
        if (until - since).days > MAX_DAYS:
            raise Invalid.at("last" if self.last else "since", f"A replay covers at most {MAX_DAYS} days.")
        return TimeSpan(since, until)


class WhatIfApplySpec(Spec):
    null_is_absent = True

    even_if_changed: Flag = Field(
        default=False, description="Go ahead although quotas have changed since the replay. See `changed_since`."
    )


class WhatIfRequestSpec(WhatIfApplySpec):
    justification: Annotated[str, multiline_text(1000)] = Field(
        default="", description="Why, for those who decide. The change and the conclusion are added to it."
    )
