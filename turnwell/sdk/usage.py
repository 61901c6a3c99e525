"""Usage reports, the history of prices, and corrections of what has been charged."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qs, urlsplit

from turnwell.label_selectors import join_selectors
from turnwell.records import (
    Budget,
    Correction,
    DemandReport,
    Offer,
    PoolPrice,
    PoolUsage,
    Report,
    StorageReport,
    WasteReport,
)
from turnwell.sdk.resources import Creatable, Deletable, Endpoint, Readable


class Usage(Endpoint):
    def now(self) -> Iterator[PoolUsage]:
        """For each pool, the tree of quotas with what is used and queued."""
        return self._paginate(PoolUsage, "usage/")

    def available(self, project: str | None = None) -> Iterator[Offer]:
        """What the caller could start now."""
        return self._paginate(Offer, "available/", project=project)

    def budgets(
        self, *, each_person: bool = False, project: str | None = None, department: str | None = None
    ) -> Iterator[Budget]:
        """The totals and the caller's own. With `each_person`, everybody's instead, for an administrator."""
        return self._paginate(
            Budget, "budgets/", each_person=each_person or None, project=project, department=department
        )

    def storage(self, *, project: str | None = None, department: str | None = None) -> StorageReport:
        """What takes the room, and how full the storage limits are."""
        return self._request(StorageReport, "GET", "storage/", project=project, department=department)

    def report(self, **query: Any) -> Report:
        """Has all rows, unless `limit` asks for one page. `by` can be a list, and `label` a list or a mapping."""
        query = _with_label_text(query)
        page = self._request(Report, "GET", "usage/report/", **query)
        if query.get("limit") or not page.get("next"):
            return page
        rows = list(page["rows"])
        while page.get("next"):
            query["cursor"] = parse_qs(urlsplit(page["next"]).query)["cursor"][0]
            page = self._request(Report, "GET", "usage/report/", **query)
            rows += page["rows"]
        return Report(page.to_dict() | {"rows": rows})

    def report_csv(self, **query: Any) -> str:
        return self._request_text("GET", "usage/report/export/", **_with_label_text(query))

    def waste(self, **query: Any) -> WasteReport:
        """GPU-hours that were idle, lost to preemption or failure, or guaranteed and unused."""
        return self._request(WasteReport, "GET", "usage/waste/", **query)

    def waste_csv(self, **query: Any) -> str:
        return self._request_text("GET", "usage/waste/export/", **query)

    def demand(self, **query: Any) -> DemandReport:
        """The GPUs that ran and waited in each pool, against its supply, and who waited."""
        return self._request(DemandReport, "GET", "usage/demand/", **query)

    def demand_csv(self, **query: Any) -> str:
        return self._request_text("GET", "usage/demand/export/", **query)

    def waits_csv(self, **query: Any) -> str:
        """The rows of `demand`."""
        return self._request_text("GET", "usage/demand/waits/export/", **query)


def _with_label_text(query: dict[str, Any]) -> dict[str, Any]:
    label = query.get("label") or None
    return query | {"label": label if label is None or isinstance(label, str) else join_selectors(label)}


class PriceHistory(Readable[PoolPrice], Deletable[PoolPrice]):
    """Only a price that has not started can be deleted."""


class Corrections(Creatable[Correction], Readable[Correction]):
    def dry_run(self, **fields: Any) -> Correction:
        """The totals that `create` would change."""
        return self._request(Correction, "POST", f"{self._route}/", fields, dry_run=True)
