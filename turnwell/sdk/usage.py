"""Usage reports, the history of prices, and corrections of what has been charged."""

from collections.abc import Iterator
from typing import Any

from turnwell.records import Budget, Correction, Offer, PoolPrice, PoolUsage, Report, StorageReport
from turnwell.sdk.resources import Creatable, Deletable, Endpoint, Readable


class Usage(Endpoint):
    def now(self) -> Iterator[PoolUsage]:
        """For each pool, the tree of quotas with what is used and queued."""
        return self._paginate(PoolUsage, "usage/")

    def available(self, project: str | None = None) -> Iterator[Offer]:
        """What the caller could start now."""
        return self._paginate(Offer, "available/", project=project)

    def budgets(self) -> Iterator[Budget]:
        return self._paginate(Budget, "budgets/")

    def storage(self, *, project: str | None = None, department: str | None = None) -> StorageReport:
        """What takes the room, and how full the storage limits are."""
        return self._request(StorageReport, "GET", "storage/", project=project, department=department)

    def report(self, **query: Any) -> Report:
        return self._request(Report, "GET", "usage/report/", **query)

    def report_csv(self, **query: Any) -> str:
        return self._request_text("GET", "usage/report/export/", **query)


class PriceHistory(Readable[PoolPrice], Deletable[PoolPrice]):
    """Only a price that has not started can be deleted."""


class Corrections(Creatable[Correction], Readable[Correction]):
    def dry_run(self, **fields: Any) -> Correction:
        """The totals that `create` would change."""
        return self._request(Correction, "POST", f"{self._route}/", fields, dry_run=True)
