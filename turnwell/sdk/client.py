from typing import Any, Self

from turnwell import records
from turnwell.errors import Invalid
from turnwell.sdk import access, events, ledger, organisation
from turnwell.sdk.connection import Connection, Progress
from turnwell.sdk.data import DataSources
from turnwell.sdk.experiments import Checkpoints, Experiments, Models, Runs
from turnwell.sdk.resources import Items, Listed, Named, OwnedItems, Readable, Setting
from turnwell.sdk.workloads import Workloads


class Client:
    """A portal. Threads can share one.

    Without arguments it reads TURNWELL_URL and TURNWELL_TOKEN, or else what `turnwell login` saved. A call that gets
    no answer, or is told to wait, is tried up to `retries` more times, and still takes effect once at most.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        profile: str | None = None,
        retries: int = 6,
        progress: Progress | None = None,
    ) -> None:
        self._portal = portal = Connection.configured(url, token, profile)
        portal.retries, portal.progress = retries, progress or portal.progress
        self.url = portal.url

        self.workloads = Workloads(portal, "workloads", records.Workload)
        self.approvals = Listed(portal, "approvals", records.Awaiting)
        self.experiments = Experiments(portal, "experiments", records.Experiment)
        self.runs = Runs(portal, "runs", records.Run)
        self.checkpoints = Checkpoints(portal, "checkpoints", records.Checkpoint)
        self.models = Models(portal, "models", records.Model)
        self.data_sources = DataSources(portal, "data-sources", records.DataSource)
        self.credentials = OwnedItems(portal, "credentials", records.Credential)
        self.environments = OwnedItems(portal, "environments", records.Environment)
        self.presets = OwnedItems(portal, "presets", records.Preset)
        self.templates = OwnedItems(portal, "templates", records.Template)

        self.site = organisation.Site(portal)
        self.usage = organisation.Usage(portal)
        self.prices = Setting(portal, "prices", records.Prices)
        self.price_history = ledger.PriceHistory(portal, "prices/history", records.PoolPrice)
        self.price_corrections = ledger.Corrections(portal, "price-corrections", records.Correction)
        self.policy = Setting(portal, "policy", records.Policy)
        self.departments = organisation.Renamable(portal, "departments", records.Department)
        self.projects = organisation.Projects(portal, "projects", records.Project)
        self.clusters = Named(portal, "clusters", records.Cluster)
        self.pools = organisation.Pools(portal, "pools", records.Pool)
        self.nodes = Readable(portal, "nodes", records.Node)
        self.unmanaged_pods = Listed(portal, "unmanaged-pods", records.UnmanagedPod)
        self.unknown_jobs = organisation.UnknownJobs(portal, "unknown-jobs", records.UnknownJob)
        self.quota_requests = organisation.QuotaRequests(portal, "quota-requests", records.QuotaRequest)
        self.temporary_quotas = ledger.TemporaryQuotas(portal, "temporary-quotas", records.TemporaryQuota)
        self.loans = organisation.Loans(portal, "loans", records.Loan)
        self.maintenance = organisation.Maintenance(portal, "maintenance", records.Window)

        self.people = access.People(portal, "people", records.Account)
        self.service_accounts = access.ServiceAccounts(portal, "service-accounts", records.ServiceAccount)
        self.grants = access.Grants(portal, "grants", records.Grant)
        self.roles = Items(portal, "roles", records.Role)
        self.tokens = access.Tokens(portal, "tokens", records.Token)
        self.providers = access.Providers(portal, "providers", records.Provider)
        self.secrets = Items(portal, "secrets", records.Secret)
        self.access = Setting(portal, "access", records.Access)
        self.audit = access.Audit(portal, "audit", records.AuditEntry)

        self.events = events.Events(portal)
        self.webhooks = events.Webhooks(portal, "webhooks", records.Webhook)
        self.notifications = events.Notifications(portal, "notifications", records.Notification)
        self.outbound = Setting(portal, "outbound", records.Outbound)

    def me(self) -> records.Me:
        """The caller, and their roles."""
        return records.Me(self.call("GET", "me/"))

    def call(self, method: str, path: str, body: object = None, /, **query: Any) -> Any:
        """Any route under /api/v1/ that answers with JSON, such as `call("GET", "workloads/", state="queued")`."""
        return self._portal.call(method.upper(), route_of(path), body, **query)

    def preview(self, method: str, path: str, body: object = None, /) -> records.Preview:
        """Whom a call would hit, such as `preview("DELETE", "projects/llm/")`. It changes nothing."""
        return records.Preview(self.call(method, path, body, dry_run=True))

    def close(self) -> None:
        self._portal.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Client({self.url!r})"


def route_of(path: str) -> str:
    """The token goes to the portal alone, whatever the path looks like."""
    if "://" in path or path.startswith("//") or "?" in path:
        raise Invalid.at("", "Give a route under /api/v1/, such as workloads/, and its query apart.")
    route = path.removeprefix("/api/v1").strip("/")
    return route if route.endswith(".json") and route.startswith("schemas/") else f"{route}/"
