"""What the sweep does, each with the seconds between its runs."""

from events.services import sweep as events
from experiments.controller import sweep as experiments
from experiments.metrics.retention import expire_metrics
from portal.offboarding.expiry_notices import watch_credentials
from tenants.services.audit import expire_refusals
from tenants.services.members import remove_ended_roles
from workloads.periodic import sweep as workloads
from workloads.periodic.garbage_collection import collect_garbage
from workloads.periodic.retention import expire_logs, expire_timelines
from workloads.services.stranding import settle_stranded_queue
from workloads.services.unknown_jobs import follow_unknown_jobs

PERIODIC_TASKS = (
    *workloads.PERIODIC_TASKS,
    (collect_garbage, 300),
    (follow_unknown_jobs, 10),
    (settle_stranded_queue, 30),
    *experiments.PERIODIC_TASKS,
    *events.PERIODIC_TASKS,
    (watch_credentials, 60),
    (remove_ended_roles, 30),
    (expire_refusals, 300),
    (expire_logs, 60),
    (expire_metrics, 60),
    (expire_timelines, 60),
)
