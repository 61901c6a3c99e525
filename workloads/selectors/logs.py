"""Who may read a workload's logs."""

from tenants.auth.contents import require_contents
from tenants.auth.principal import Principal
from workloads.models import Workload


def workload_for_logs(principal: Principal, key: str) -> Workload:
    workload = Workload.objects.visible_to(principal).select_related("project").fetch(key)
    require_contents(principal, workload.project)
    return workload
