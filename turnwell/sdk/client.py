"""`turnwell.Client`, with one attribute for each collection of the API."""

from typing import Any, Self

from turnwell import records
from turnwell.errors import Invalid
from turnwell.sdk import access, events, organisation, statements, usage
from turnwell.sdk.approvals import Approvals
from turnwell.sdk.arrays import Arrays
from turnwell.sdk.connection import Connection, Progress
from turnwell.sdk.data import DataSources
from turnwell.sdk.experiments import Checkpoints, Experiments, Models, Runs
from turnwell.sdk.pool_tests import PoolTests
from turnwell.sdk.resources import DeletableNamed, DeletableOwned, Listable, Named, Readable, Singleton
from turnwell.sdk.what_ifs import WhatIfs
from turnwell.sdk.workloads import Workloads


class Client:
    """A connection to a portal. Threads can share one.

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
        connection = Connection.configured(url, token, profile)
        connection.retries = retries
        if progress:
            connection.progress = progress
        self._connection = connection
        self.url = connection.url

        self.workloads = Workloads(connection, "workloads", records.Workload)
        self.arrays = Arrays(connection, "arrays", records.Array)
        self.approvals = Approvals(connection, "approvals", records.Awaiting)
        self.experiments = Experiments(connection, "experiments", records.Experiment)
        self.runs = Runs(connection, "runs", records.Run)
        self.checkpoints = Checkpoints(connection, "checkpoints", records.Checkpoint)
        self.models = Models(connection, "models", records.Model)
        self.data_sources = DataSources(connection, "data-sources", records.DataSource)
        self.credentials = DeletableOwned(connection, "credentials", records.Credential)
        self.environments = DeletableOwned(connection, "environments", records.Environment)
        self.presets = DeletableOwned(connection, "presets", records.Preset)
        self.templates = DeletableOwned(connection, "templates", records.Template)

        self.site = organisation.Site(connection)
        self.usage = usage.Usage(connection)
        self.prices = Singleton(connection, "prices", records.Prices)
        self.statements = statements.Statements(connection)
        self.price_history = usage.PriceHistory(connection, "prices/history", records.PoolPrice)
        self.price_corrections = usage.Corrections(connection, "price-corrections", records.Correction)
        self.policy = Singleton(connection, "policy", records.Policy)
        self.departments = organisation.Renamable(connection, "departments", records.Department)
        self.projects = organisation.Projects(connection, "projects", records.Project)
        self.clusters = Named(connection, "clusters", records.Cluster)
        self.pools = organisation.Pools(connection, "pools", records.Pool)
        self.pool_tests = PoolTests(connection, "pool-tests", records.PoolTest)
        self.nodes = Readable(connection, "nodes", records.Node)
        self.unmanaged_pods = Listable(connection, "unmanaged-pods", records.UnmanagedPod)
        self.unknown_jobs = organisation.UnknownJobs(connection, "unknown-jobs", records.UnknownJob)
        self.quota_requests = organisation.QuotaRequests(connection, "quota-requests", records.QuotaRequest)
        self.temporary_quotas = organisation.TemporaryQuotas(connection, "temporary-quotas", records.TemporaryQuota)
        self.loans = organisation.Loans(connection, "loans", records.Loan)
        self.maintenance = organisation.Maintenance(connection, "maintenance", records.Window)
        self.what_ifs = WhatIfs(connection, "what-ifs", records.WhatIfSummary)

        self.people = access.People(connection, "people", records.Account)
        self.service_accounts = access.ServiceAccounts(connection, "service-accounts", records.ServiceAccount)
        self.grants = access.Grants(connection, "grants", records.Grant)
        self.roles = DeletableNamed(connection, "roles", records.Role)
        self.tokens = access.Tokens(connection, "tokens", records.Token)
        self.providers = access.Providers(connection, "providers", records.Provider)
        self.secrets = DeletableNamed(connection, "secrets", records.Secret)
        self.access = Singleton(connection, "access", records.Access)
        self.audit = access.Audit(connection, "audit", records.AuditEntry)

        self.events = events.Events(connection)
        self.webhooks = events.Webhooks(connection, "webhooks", records.Webhook)
        self.notifications = events.Notifications(connection, "notifications", records.Notification)
        self.outbound = Singleton(connection, "outbound", records.Outbound)

    def me(self) -> records.Me:
        """The caller, and their roles."""
        return records.Me(self.call("GET", "me/"))

    def search(self, text: str, *, kind: str | None = None, per_kind: int | None = None) -> list[records.SearchResult]:
        """What the caller may see that has the text in its name or title, or as its id. By default 10 of each kind."""
        return list(
            map(records.SearchResult, self._connection.paginate("search/", q=text, kind=kind, per_kind=per_kind))
        )

    def call(self, method: str, path: str, body: object = None, /, **query: Any) -> Any:
        """Calls any route under /api/v1/ that returns JSON, as in `call("GET", "workloads/", state="queued")`."""
        return self._connection.call(method.upper(), normalize_route(path), body, **query)

    def preview(self, method: str, path: str, body: object = None, /) -> records.Preview:
        """Whom a call would hit, such as `preview("DELETE", "projects/llm/")`. It changes nothing."""
        return records.Preview(self.call(method, path, body, dry_run=True))

    def close(self) -> None:
        self._connection.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Client({self.url!r})"


def normalize_route(path: str) -> str:
    """A path relative to /api/v1/. A full address is refused, so that the token can only go to the portal."""
    if "://" in path or path.startswith("//") or "?" in path:
        raise Invalid.at("", "Give a route under /api/v1/, such as workloads/, and its query apart.")
    route = path.removeprefix("/api/v1").strip("/")
    return route if route.endswith(".json") and route.startswith("schemas/") else f"{route}/"
