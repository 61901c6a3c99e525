"""The collections of the site, its projects and pools, changes of quota, and maintenance."""

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from turnwell import records
from turnwell.records import Loan, Pool, Project, QuotaRequest, TemporaryQuota, Window
from turnwell.sdk.connection import path_to
from turnwell.sdk.files import Document
from turnwell.sdk.resources import Approvable, Creatable, Deletable, Endpoint, Named, R, Readable

if TYPE_CHECKING:
    from turnwell.site_files import SiteFileSet

SiteFiles: TypeAlias = "Document | Sequence[str | os.PathLike[str]] | SiteFileSet"


def _file_set(site: SiteFiles, repository: str | None) -> "SiteFileSet":
    from turnwell.site_files import SiteFileSet  # Slow to import.

    return site if isinstance(site, SiteFileSet) else SiteFileSet(site, repository=repository)


class Site(Endpoint):
    def apply(
        self, site: SiteFiles, *, prune: bool = False, repository: str | None = None, dry_run: bool = False
    ) -> records.AppliedFiles:
        """Makes all the changes or none. `site` is a mapping, the path of a file or a folder, or a list of paths.

        `prune` also removes what those files made earlier, and no longer hold. `repository` keeps them apart from
        others with the same paths, and is by default their Git remote.
        """
        files = _file_set(site, repository)
        with files.locating_errors():
            body = files.as_request(prune=prune)
            return self._request(records.AppliedFiles, "POST", "site/files/", body, dry_run=dry_run)

    def check(self, site: SiteFiles, *, prune: bool = False, repository: str | None = None) -> records.Drift:
        """Says whether `apply` would change the site, and where. A viewer's token is enough."""
        files = _file_set(site, repository)
        with files.locating_errors():
            return self._request(records.Drift, "POST", "site/check/", files.as_request(prune=prune))

    def export(self, *, full: bool = False) -> dict[str, Any]:
        """What the caller administers, as `apply` takes it. `full` adds the fields that are at their default."""
        return self._connection.call("GET", "site/", full=full)

    def attention(self, **filters: str | None) -> Iterator[records.AttentionItem]:
        return self._paginate(records.AttentionItem, "attention/", **filters)

    def checklist(self) -> Iterator[records.ChecklistStep]:
        return self._paginate(records.ChecklistStep, "checklist/")

    def hide_checklist(self, hidden: bool = True) -> None:
        self._connection.call("PATCH", "checklist/", {"hidden": hidden})


class Renamable(Named[R]):
    def rename(self, key: str | R, name: str) -> R:
        return self._post_action(key, "rename", {"name": name})

    def delete(self, key: str | R) -> R | None:
        """A resource that has history is archived instead, and is then returned."""
        archived = self._connection.call("DELETE", self._path(key))
        return self._record_type(archived) if archived else None


class Projects(Renamable[Project]):
    def kubeconfig(self, key: str | Project, *, cluster: str | None = None, expires_in: str | None = None) -> str:
        return self._request_text("POST", self._path(key, "kubeconfig"), {"cluster": cluster, "expires_in": expires_in})

    def namespace(self, key: str | Project) -> records.Namespace:
        return self._request(records.Namespace, "GET", self._path(key, "namespace"))

    def preview_policy(self, key: str | Project, policy: str) -> records.PolicyPreview:
        return self._request(records.PolicyPreview, "GET", self._policy_path(key, policy))

    def add_policy(self, key: str | Project, policy: str, consent: str) -> None:
        """`consent` is the code that `preview_policy` returns."""
        self._connection.call("PUT", self._policy_path(key, policy), {"consent": consent})

    def remove_policy(self, key: str | Project, policy: str) -> None:
        self._connection.call("DELETE", self._policy_path(key, policy))

    def _policy_path(self, key: str | Project, policy: str) -> str:
        return self._path(key, "namespace") + path_to("policies", policy)


class Pools(Renamable[Pool]):
    def map(self, key: str | Pool) -> Iterator[records.MappedNode]:
        """Who holds the GPUs of the pool's nodes."""
        return self._paginate(records.MappedNode, self._path(key, "map"))

    def suggestions(self) -> Iterator[records.PoolSuggestion]:
        """Suggested pools for the nodes that are in none."""
        return self._paginate(records.PoolSuggestion, "pool-suggestions/")


class UnknownJobs(Readable[records.UnknownJob], Deletable[records.UnknownJob]):
    pass


class QuotaRequests(Creatable[QuotaRequest], Approvable[QuotaRequest]):
    pass


class TemporaryQuotas(Creatable[TemporaryQuota], Readable[TemporaryQuota]):
    def end(self, key: str | TemporaryQuota) -> TemporaryQuota:
        """Ends the temporary quota now, with whatever was given out of it."""
        return self._post_action(key, "end")


class Periods(Creatable[R], Readable[R]):
    def end(self, key: str | R) -> R:
        """Ends the period now, or cancels it if it has not begun."""
        return self._post_action(key, "end")


class Loans(Periods[Loan]):
    pass


class Maintenance(Periods[Window]):
    def dry_run(self, **fields: Any) -> records.Impact:
        return self._request(records.Impact, "POST", "maintenance/dry-run/", fields)

    def impact(self, key: str | Window) -> records.Impact:
        return self._request(records.Impact, "GET", self._path(key, "impact"))
