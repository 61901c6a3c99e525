"""What the sweep does, each with the seconds between its runs."""

from events import sweep as events
from experiments import sweep as experiments
from experiments.expiry import expire_metrics
from portal.leaving.watch import watch_credentials
from tenants.services.audit import expire_refusals
from tenants.services.members import remove_ended_roles
from workloads.expiry import expire_logs, expire_timelines
from workloads.running import sweep as workloads
from workloads.running.leftovers import sweep_leftovers
from workloads.services.stranding import settle_stranded_queue
from workloads.services.unknown_jobs import follow_unknown_jobs

CHORES = (
    *workloads.CHORES,
    (sweep_leftovers, 300),
    (follow_unknown_jobs, 10),
    (settle_stranded_queue, 30),
    *experiments.CHORES,
    *events.CHORES,
    (watch_credentials, 60),
    (remove_ended_roles, 30),
    (expire_refusals, 300),
    (expire_logs, 60),
    (expire_metrics, 60),
    (expire_timelines, 60),
)
