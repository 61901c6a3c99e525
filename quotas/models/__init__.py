from quotas.models.clusters import Cluster
from quotas.models.nodes import Node
from quotas.models.pools import Pool
from quotas.models.quotas import Quota
from quotas.models.requests import QuotaRequest

__all__ = ["Cluster", "Node", "Pool", "Quota", "QuotaRequest"]
