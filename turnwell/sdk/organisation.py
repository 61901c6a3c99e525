"""The site as a whole, projects, pools, loans and maintenance."""

from collections.abc import Iterator
from typing import Any

from turnwell import records
from turnwell.records import Loan, Pool, Project, QuotaRequest, Window
from turnwell.sdk.connection import path_to
from turnwell.sdk.files import Document, mapping_of
from turnwell.sdk.resources import Creatable, Decidable, Deletable, Named, R, Readable, Routes


class Site(Routes):
    def apply(self, site: Document, *, dry_run: bool = False) -> records.Applied:
        """All or nothing. `site` is a mapping or a site file."""
        return self._one(records.Applied, "POST", "site/", mapping_of(site), dry_run=dry_run)

    def export(self, *, full: bool = False) -> dict[str, Any]:
        """What the caller administers, as `apply` takes it. `full` adds the fields that are at their default."""
        return self._portal.call("GET", "site/", full=full)

    def attention(self, **where: str | None) -> Iterator[records.AttentionItem]:
        return self._each(records.AttentionItem, "attention/", **where)

    def checklist(self) -> Iterator[records.ChecklistStep]:
        return self._each(records.ChecklistStep, "checklist/")

    def hide_checklist(self, hidden: bool = True) -> None:
        self._portal.call("PATCH", "checklist/", {"hidden": hidden})


class Usage(Routes):
    def now(self) -> Iterator[records.PoolUsage]:
        """For each pool, the tree of quotas with what is used and queued."""
        return self._each(records.PoolUsage, "usage/")

    def available(self, project: str | None = None) -> Iterator[records.Offer]:
        """What the caller could start now."""
        return self._each(records.Offer, "available/", project=project)

    def budgets(self) -> Iterator[records.Budget]:
        return self._each(records.Budget, "budgets/")

    def report(self, **query: Any) -> records.Report:
        return self._one(records.Report, "GET", "usage/report/", **query)

    def report_csv(self, **query: Any) -> str:
        return self._text("GET", "usage/report/export/", **query)


class Renamable(Named[R]):
    def rename(self, key: str | R, name: str) -> R:
        return self._act(key, "rename", {"name": name})

    def delete(self, key: str | R) -> R | None:
        """One that has history is archived instead, and is then returned."""
        archived = self._portal.call("DELETE", self._path(key))
        return self._kind(archived) if archived else None


class Projects(Renamable[Project]):
    def kubeconfig(self, key: str | Project, *, cluster: str | None = None, expires_in: str | None = None) -> str:
        return self._text("POST", self._path(key, "kubeconfig"), {"cluster": cluster, "expires_in": expires_in})

    def namespace(self, key: str | Project) -> records.Namespace:
        return self._one(records.Namespace, "GET", self._path(key, "namespace"))

    def preview_policy(self, key: str | Project, policy: str) -> records.PolicyPreview:
        return self._one(records.PolicyPreview, "GET", self._policy(key, policy))

    def add_policy(self, key: str | Project, policy: str, consent: str) -> None:
        """`consent` comes from the preview."""
        self._portal.call("PUT", self._policy(key, policy), {"consent": consent})

    def remove_policy(self, key: str | Project, policy: str) -> None:
        self._portal.call("DELETE", self._policy(key, policy))

    def _policy(self, key: str | Project, policy: str) -> str:
        return self._path(key, "namespace") + path_to("policies", policy)


class Pools(Renamable[Pool]):
    def map(self, key: str | Pool) -> Iterator[records.MappedNode]:
        """Who holds the GPUs of its nodes."""
        return self._each(records.MappedNode, self._path(key, "map"))

    def suggestions(self) -> Iterator[records.PoolSuggestion]:
        """For the nodes that are in no pool."""
        return self._each(records.PoolSuggestion, "pool-suggestions/")


class UnknownJobs(Readable[records.UnknownJob], Deletable[records.UnknownJob]):
    pass


class QuotaRequests(Creatable[QuotaRequest], Decidable[QuotaRequest]):
    pass


class Periods(Creatable[R], Readable[R]):
    def end(self, key: str | R) -> R:
        """Ends it now, or cancels one that has not begun."""
        return self._act(key, "end")


class Loans(Periods[Loan]):
    pass


class Maintenance(Periods[Window]):
    def dry_run(self, **fields: Any) -> records.Impact:
        return self._one(records.Impact, "POST", "maintenance/dry-run/", fields)

    def impact(self, key: str | Window) -> records.Impact:
        return self._one(records.Impact, "GET", self._path(key, "impact"))
