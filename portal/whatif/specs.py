"""The input of a what-if. Its changes are written as in a site file."""

from datetime import timedelta
from typing import Annotated

from django.utils import timezone
from pydantic import Field

from portal.whatif.limits import MAX_CHANGES, MAX_DAYS
from quotas.specs.branches import QuotaSpec
from quotas.specs.pools import MAX_NODES
from turnwell.errors import Invalid
from turnwell.schema import Duration, Flag, Name, Spec, Timestamp, multiline_text, whole_number
from workloads.accounting.ledger import TimeSpan

DEFAULT_DAYS = 7


class WhatIfPoolSpec(Spec):
    name: Name
    nodes: Annotated[int, whole_number(1, MAX_NODES)] = Field(description="How many nodes it would have in all.")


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

    def period(self) -> TimeSpan:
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
