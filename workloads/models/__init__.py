"""The app's tables. Start with `workloads.py` and `attempts.py`: a request, and each time that it runs.

Models hold columns, querysets and derived values. Changing rows is the work of `services` and `lifecycle`. Of this app,
the package imports only `specs` and `backends`.
"""

from workloads.models.activity import Activity
from workloads.models.attempts import Attempt
from workloads.models.catalog import Environment, Preset, Template
from workloads.models.checkpoints import Checkpoint, Part
from workloads.models.code import CodeArchive, CodeIndex
from workloads.models.corrections import Correction
from workloads.models.credentials import Credential
from workloads.models.data import DataSource
from workloads.models.guarantees import GuaranteeCheck, GuaranteedWaitTotals, UnkeptGuarantee
from workloads.models.labels import LabelPair, LabelSet
from workloads.models.logs import Log
from workloads.models.queue import Borrowing, LastStart, QueueEntry, QueuePage, QueueStatus
from workloads.models.relations import CredentialBinding, DataMount, PoolChoice, Sharee, WorkloadGroup
from workloads.models.resumable_uploads import ResumableUpload
from workloads.models.runs import Run
from workloads.models.spending import PersonalSpending, Spending
from workloads.models.steps import Input, Prerequisite
from workloads.models.storage import ArtifactFile, GroupSize, ProjectStorage, RunSize
from workloads.models.supply import AbandonedWait, GuaranteePeriod, GuaranteeTotals, SupplyPeriod
from workloads.models.timeline import TimelineEntry
from workloads.models.unknown import UnknownJob
from workloads.models.uploads import AgentStatus, StoredObject
from workloads.models.usage_sums import UsageMonth, UsageSum
from workloads.models.viewers import Viewer
from workloads.models.workloads import Workload

__all__ = [
    "AbandonedWait",
    "Activity",
    "AgentStatus",
    "ArtifactFile",
    "Attempt",
    "Borrowing",
    "Checkpoint",
    "CodeArchive",
    "CodeIndex",
    "Correction",
    "Credential",
    "CredentialBinding",
    "DataMount",
    "DataSource",
    "Environment",
    "GroupSize",
    "GuaranteeCheck",
    "GuaranteePeriod",
    "GuaranteeTotals",
    "GuaranteedWaitTotals",
    "Input",
    "LabelPair",
    "LabelSet",
    "LastStart",
    "Log",
    "Part",
    "PersonalSpending",
    "PoolChoice",
    "Prerequisite",
    "Preset",
    "ProjectStorage",
    "QueueEntry",
    "QueuePage",
    "QueueStatus",
    "ResumableUpload",
    "Run",
    "RunSize",
    "Sharee",
    "Spending",
    "StoredObject",
    "SupplyPeriod",
    "Template",
    "TimelineEntry",
    "UnkeptGuarantee",
    "UnknownJob",
    "UsageMonth",
    "UsageSum",
    "Viewer",
    "Workload",
    "WorkloadGroup",
]
