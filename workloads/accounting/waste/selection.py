"""The period, the pools and the work that a report of waste or demand is about."""

from datetime import datetime
from typing import Any, TypeVar

from django.db.models import Q, QuerySet
from django.utils import timezone

from quotas.models import Pool
from tenants.auth.principal import Principal
from tenants.models import Account
from tenants.models.scopes import lineage_of
from workloads.accounting.ledger import TimeSpan, charged_to
from workloads.accounting.reports.periods import PeriodSpec, report_period
from workloads.accounting.reports.readers import UsageReader
from workloads.models import SupplyPeriod

_Rows = TypeVar("_Rows", bound=QuerySet[Any])


def history_start() -> datetime | None:
    """From when supply, guarantees and abandoned waits are on record."""
    return SupplyPeriod.objects.order_by("pk").values_list("since", flat=True).first()


class Selection:
    def __init__(self, principal: Principal, spec: PeriodSpec) -> None:
        self.principal = principal
        self.reader = UsageReader(principal)
        self.period = report_period(spec)
        since = self.period.edges[0]
        self.span = TimeSpan(since, max(since, min(self.period.edges[-1], timezone.now())))
        self.department = self.reader.department(spec.department) if spec.department else None
        self.project = self.reader.project(spec.project) if spec.project else None
        self.pool = self.reader.pool(spec.pool) if spec.pool else None
        self.person = spec.person
        self.known_since = history_start()
        self._branch_ids = {scope.pk for scope in (self.department, self.project) if scope}

    @property
    def is_whole_site(self) -> bool:
        return self.reader.sees_everything and not self._branch_ids and not self.person

    @property
    def is_on_record(self) -> bool:
        """Whether any of the period lies between `known_since` and now."""
        return bool(self.known_since and max(self.known_since, self.span.since) < self.span.until)

    def pools(self) -> list[Pool]:
        """Those that the reader sees today. Their work of the past can also be in others."""
        return [self.pool] if self.pool else list(Pool.objects.visible_to(self.principal).order_by("pk"))

    def filter(self, rows: _Rows) -> _Rows:
        """For rows that have `path`, `project`, `requester` and `pool`, as attempts do."""
        condition = charged_to(self.department.pk) if self.department else Q()
        if self.project:
            condition &= Q(project=self.project.pk)
        if self.pool:
            condition &= Q(pool=self.pool.pk)
        if self.person:  # an unknown name matches nothing, so that nobody learns who has an account
            condition &= Q(requester__in=list(Account.objects.called(self.person).values_list("pk", flat=True)))
        readable: Any = self.reader.filter_readable(rows)
        selected: _Rows = readable.filter(condition)
        return selected

    def has_guarantee_at(self, path: str) -> bool:
        """Whether the guarantee of the department or project with this path counts. A person has none."""
        if self.is_whole_site:
            return True
        return not self.person and self._branch_ids.issubset(lineage_of(path)) and self.reader.may_read(path)
