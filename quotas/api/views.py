# ruff: noqa: F401, I001
from quotas.api.clusters import PrometheusSerializer  # MOVED
from quotas.api.clusters import ClusterSerializer  # MOVED
from quotas.api.pools import ResourcesSerializer  # MOVED
from quotas.api.pools import UnchargedSerializer  # MOVED
from quotas.api.pools import HomeSerializer  # MOVED
from quotas.api.pools import IdleGpusSerializer  # MOVED
from quotas.api.pools import PoolSerializer  # MOVED
from quotas.api.nodes import NodeSerializer  # MOVED
from quotas.api.unmanaged_pods import UnmanagedPodSerializer  # MOVED
from quotas.api.branches import QuotaSerializer  # MOVED
from quotas.api.branches import BranchSerializer  # MOVED
from quotas.api.branches import DepartmentSerializer  # MOVED
from quotas.api.branches import ProjectSerializer  # MOVED
