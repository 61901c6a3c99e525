# ruff: noqa: F401, I001
"""Nothing is defined here."""

from quotas.specs.fields import LabelKey  # MOVED
from quotas.specs.fields import LabelValue  # MOVED
from quotas.specs.fields import ResourceName  # MOVED
from quotas.specs.fields import Namespace  # MOVED
from quotas.specs.fields import ObjectName  # MOVED
from quotas.specs.fields import Image  # MOVED
from quotas.specs.fields import Folder  # MOVED
from quotas.specs.fields import PriorityName  # MOVED
from quotas.specs.fields import Percent  # MOVED
from quotas.specs.fields import Price  # MOVED
from quotas.specs.fields import case_insensitive  # MOVED
from quotas.specs.clusters import SecureUrl  # MOVED
from quotas.specs.clusters import PrometheusSpec  # MOVED
from quotas.specs.clusters import ClusterSpec  # MOVED
from quotas.specs.fabric import Capability  # MOVED
from quotas.specs.fabric import ContainerExtras  # MOVED
from quotas.specs.fabric import SidecarSpec  # MOVED
from quotas.specs.fabric import FabricSpec  # MOVED
from quotas.specs.pools import MAX_NODES  # MOVED
from quotas.specs.pools import Toleration  # MOVED
from quotas.specs.pools import CpuAndMemory  # MOVED
from quotas.specs.pools import NodeSpec  # MOVED
from quotas.specs.pools import HomeSpec  # MOVED
from quotas.specs.pools import IdleGpusSpec  # MOVED
from quotas.specs.pools import PoolSpec  # MOVED
from quotas.specs.prices import Currency  # MOVED
from quotas.specs.prices import PricesSpec  # MOVED
from quotas.specs.prices import CorrectionSpec  # MOVED
from quotas.specs.branches import Priorities  # MOVED
from quotas.specs.branches import ImagePrefix  # MOVED
from quotas.specs.branches import Hours  # MOVED
from quotas.specs.branches import QuotaSpec  # MOVED
from quotas.specs.branches import ApprovalSpec  # MOVED
from quotas.specs.branches import PolicySpec  # MOVED
from quotas.specs.branches import BudgetSpec  # MOVED
from quotas.specs.branches import BranchSpec  # MOVED
from quotas.specs.branches import DepartmentSpec  # MOVED
from quotas.specs.branches import ProjectSpec  # MOVED
from quotas.specs.extra_quota import QuotaRequestSpec  # MOVED
from quotas.specs.extra_quota import TemporaryQuotaSpec  # MOVED
from quotas.specs.periods import PeriodSpec  # MOVED
from quotas.specs.periods import LoanSpec  # MOVED
from quotas.specs.periods import WindowSpec  # MOVED
from quotas.specs.fields import case_insensitive as spelled  # MOVED
