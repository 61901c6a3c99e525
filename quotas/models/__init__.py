"""Clusters have pools, and pools have nodes. A `Quota` gives a department or a project its part of a pool.

Loans, temporary quota and maintenance windows change no other row: readers apply those that hold by the clock. Models
may import `tenants`, the scheduler's plain types and `rules/temporary_cover.py`.
"""

from quotas.models.changes import PoolChange
from quotas.models.clusters import Cluster
from quotas.models.loans import Loan
from quotas.models.nodes import Node
from quotas.models.pools import Pool
from quotas.models.prices import PoolPrice
from quotas.models.quotas import Quota
from quotas.models.requests import QuotaRequest
from quotas.models.rules import RuleBound
from quotas.models.summaries import Summary
from quotas.models.temporary import TemporaryQuota
from quotas.models.windows import Window

__all__ = [
    "Cluster",
    "Loan",
    "Node",
    "Pool",
    "PoolChange",
    "PoolPrice",
    "Quota",
    "QuotaRequest",
    "RuleBound",
    "Summary",
    "TemporaryQuota",
    "Window",
]
