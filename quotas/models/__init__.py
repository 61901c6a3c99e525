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
    "PoolPrice",
    "Quota",
    "QuotaRequest",
    "RuleBound",
    "Summary",
    "TemporaryQuota",
    "Window",
]
