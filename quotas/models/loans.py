"""Loans of guaranteed GPUs between two departments or two projects."""

from typing import Self

from django.db import models

from quotas.models.periods import TimedChange, TimedChangeQuerySet
from quotas.models.pools import Pool
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope


class LoanQuerySet(TimedChangeQuerySet["Loan"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.filter(principal.where(Permission.VIEW, "lender") | principal.where(Permission.VIEW, "borrower"))

    def with_related(self) -> Self:
        return self.select_related("lender__parent", "borrower", "pool", "creator")


class Loan(TimedChange):
    """Guaranteed GPUs that one sibling has from another. Their quotas stay as they were set."""

    lender = models.ForeignKey(Scope, models.PROTECT, related_name="+")
    borrower = models.ForeignKey(Scope, models.PROTECT, related_name="+")
    pool = models.ForeignKey(Pool, models.PROTECT, related_name="loans")
    gpus = models.PositiveIntegerField()

    objects = LoanQuerySet.as_manager()

    @property
    def noun(self) -> str:
        return "loan"

    @property
    def label(self) -> str:
        return f"{self.gpus} in {self.pool.name} from {self.lender.name} to {self.borrower.name}"

    @property
    def audit_scope(self) -> Scope:
        """The parent of both sides, whose administrators make and end the loan."""
        assert self.lender.parent
        return self.lender.parent

    def visible_name(self, side: Scope, principal: Principal) -> str | None:
        """The name of the lender or the borrower, or None if the principal may not see that side."""
        return side.name if principal.can_within(Permission.VIEW, side) else None
