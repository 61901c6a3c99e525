"""The periodic tasks that the sweep runs."""

from core.tasks.periodic import PeriodicTask
from events.services import sweep as events
from experiments.controller import sweep as experiments
from experiments.metrics.retention import expire_metrics
from portal.ends.notices import send_end_notices
from portal.ends.sweep import end_projects
from portal.offboarding.expiry_notices import watch_credentials
from portal.pooltest.runner import sweep_pool_tests
from portal.storage.warnings import warn_of_storage_limits
from portal.whatif.runner import sweep_what_ifs
from quotas.services.nodes import forget_missing_devices
from tenants.services.audit import expire_refusals
from tenants.services.members import remove_ended_roles
from workloads.accounting.guaranteed_waits import CACHE_INTERVAL_SECONDS, cache_guaranteed_waits
from workloads.accounting.reports import sums as usage_sums
from workloads.accounting.waste.guarantees import cache_guarantee_totals
from workloads.models.storage_totals import refresh_storage_totals
from workloads.periodic import sweep as workloads
from workloads.periodic.garbage_collection import collect_garbage
from workloads.periodic.retention import expire_logs, expire_timelines
from workloads.periodic.supply_history import RECORD_INTERVAL_SECONDS, record_supply
from workloads.periodic.workspace_hosts import WorkspaceHosts
from workloads.services.platforms import recognise_platforms
from workloads.services.stranding import reconcile_stranded_queue
from workloads.services.unknown_jobs import follow_unknown_jobs
from workloads.storage.sizes import UnmeasuredRuns

PERIODIC_TASKS = (
    *workloads.PERIODIC_TASKS,
    PeriodicTask("sweep_leftovers", collect_garbage, interval_seconds=300),
    PeriodicTask("follow_unknown_jobs", follow_unknown_jobs, interval_seconds=10),
    PeriodicTask("recognise_platforms", recognise_platforms, interval_seconds=30),
    PeriodicTask("settle_stranded_queue", reconcile_stranded_queue, interval_seconds=30),
    PeriodicTask("cache_guaranteed_waits", cache_guaranteed_waits, interval_seconds=CACHE_INTERVAL_SECONDS),
    PeriodicTask("record_supply", record_supply, interval_seconds=RECORD_INTERVAL_SECONDS),
    PeriodicTask("cache_guarantee_totals", cache_guarantee_totals, interval_seconds=300),
    PeriodicTask("find_unmeasured_runs", UnmeasuredRuns().schedule, interval_seconds=10),
    PeriodicTask("cache_storage_totals", refresh_storage_totals, interval_seconds=30),
    PeriodicTask("warn_of_storage_limits", warn_of_storage_limits, interval_seconds=30),
    PeriodicTask("cache_closed_months", usage_sums.cache_closed_months, usage_sums.CACHE_INTERVAL_SECONDS),
    PeriodicTask("route_workspaces", WorkspaceHosts().route, interval_seconds=2),
    *experiments.PERIODIC_TASKS,
    *events.PERIODIC_TASKS,
    PeriodicTask("sweep_what_ifs", sweep_what_ifs, interval_seconds=5),
    PeriodicTask("sweep_pool_tests", sweep_pool_tests, interval_seconds=2),
    PeriodicTask("watch_credentials", watch_credentials, interval_seconds=60),
    PeriodicTask("end_projects", end_projects, interval_seconds=5),
    PeriodicTask("send_end_notices", send_end_notices, interval_seconds=60),
    PeriodicTask("remove_ended_roles", remove_ended_roles, interval_seconds=30),
    PeriodicTask("forget_missing_devices", forget_missing_devices, interval_seconds=300),
    PeriodicTask("expire_refusals", expire_refusals, interval_seconds=300),
    PeriodicTask("expire_logs", expire_logs, interval_seconds=60),
    PeriodicTask("expire_metrics", expire_metrics, interval_seconds=60),
    PeriodicTask("expire_timelines", expire_timelines, interval_seconds=60),
)
