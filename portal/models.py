"""The tables that the portal app owns."""

from typing import Self

from django.db import models
from django.urls import reverse
from django.utils import timezone

from quotas.models import Pool, QuotaRequest
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Scope
from workloads.models import DataSource, Workload


class IdempotencyRecord(models.Model):
    """The response to a request with an idempotency key, or to a form. It can hold a secret, so it is encrypted."""

    account = models.ForeignKey(Account, models.CASCADE, related_name="+", db_index=False)
    key = models.CharField(max_length=255)
    digest = models.CharField(max_length=64)  # of the request
    status = models.PositiveSmallIntegerField()
    headers = models.JSONField()
    body_sealed = models.TextField()
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        db_table = "portal_keptreply"
        constraints = [models.UniqueConstraint(fields=["account", "key"], name="reply_key_is_unique")]


class WhatIfQuerySet(models.QuerySet["WhatIf"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.filter(principal.where(Permission.ORGANISE, "scope"))

    def unfinished(self) -> Self:
        return self.filter(state__in=WhatIf.UNFINISHED_STATES)

    def with_related(self) -> Self:
        """The two large columns are left for whoever reads them."""
        return self.select_related("scope", "requester", "applied_by").defer("quotas_then", "answer")


class WhatIf(models.Model):
    """A replay of a period with other quotas or more nodes, and its answer. `portal/whatif/` has the rest."""

    class State(models.TextChoices):
        QUEUED = "queued"
        RUNNING = "running"
        SUCCEEDED = "succeeded"
        FAILED = "failed"
        CANCELLED = "cancelled"

    UNFINISHED_STATES = State.QUEUED, State.RUNNING

    scope = models.ForeignKey(Scope, models.CASCADE, related_name="+")  # the site, or the department that it is about
    requester = models.ForeignKey(Account, models.CASCADE, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)
    since = models.DateTimeField()
    until = models.DateTimeField()
    # These two are a record, which stays readable when a project or a pool that they name is deleted.
    changes = models.JSONField()
    quotas_then = models.JSONField(default=list)  # the branch's quotas in the changed pools, when it was asked

    state = models.CharField(max_length=10, choices=State, default=State.QUEUED, db_index=True)
    progress = models.PositiveSmallIntegerField(default=0)  # percent
    started_at = models.DateTimeField(null=True)
    heartbeat_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)
    error = models.TextField(blank=True)
    conclusion = models.TextField(blank=True)  # about `scope` alone
    answer = models.JSONField(null=True)

    applied_by = models.ForeignKey(Account, models.SET_NULL, null=True, related_name="+")
    applied_at = models.DateTimeField(null=True)
    requested_at = models.DateTimeField(null=True)
    quota_requests = models.ManyToManyField(QuotaRequest, related_name="+")

    objects = WhatIfQuerySet.as_manager()

    class Meta:
        verbose_name = "what-if"

    @property
    def url(self) -> str:
        return reverse("what-if", args=[self.pk])

    @property
    def is_unfinished(self) -> bool:
        return self.state in self.UNFINISHED_STATES


class PoolTestQuerySet(models.QuerySet["PoolTest"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.all() if principal.is_administrator else self.none()

    def running(self) -> Self:
        return self.filter(state=PoolTest.State.RUNNING)

    def with_related(self) -> Self:
        return self.select_related("pool__cluster", "project__parent", "requester", "volume")

    def with_checks(self) -> Self:
        """Of their workloads, only the ids are read."""
        workloads = models.Prefetch("checks__workload", Workload.objects.only("key"))
        return self.prefetch_related("checks", workloads)


class PoolTest(models.Model):
    """One run of the workloads by which a pool proves itself. `portal/pooltest/` has the rest."""

    class State(models.TextChoices):
        RUNNING = "running"
        PASSED = "passed"
        FAILED = "failed"
        CANCELLED = "cancelled"

    pool = models.ForeignKey(Pool, models.CASCADE, related_name="+")
    requester = models.ForeignKey(Account, models.CASCADE, related_name="+")
    project = models.ForeignKey(Scope, models.CASCADE, related_name="+")  # in which its workloads run
    is_project_chosen = models.BooleanField(default=False)  # by the requester. Otherwise Turnwell made it for tests
    environment = models.CharField(max_length=200, blank=True)  # for the NCCL tests, as a workload file names it
    nodes = models.JSONField(default=list)  # the names of those that the requester chose. Empty: any
    storage_class = models.CharField(max_length=253, blank=True)
    queue_timeout = models.PositiveIntegerField()  # the seconds that each workload may wait for its turn
    volume = models.ForeignKey(DataSource, models.SET_NULL, null=True, related_name="+")

    state = models.CharField(max_length=10, choices=State, default=State.RUNNING)
    notes = models.JSONField(default=list)  # sentences about what it leaves out
    created_at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True)
    # When the sweep next looks at it. None once it has ended, and its workloads, volume and quota are gone.
    check_at = models.DateTimeField(null=True, default=timezone.now, db_index=True)

    objects = PoolTestQuerySet.as_manager()

    class Meta:
        verbose_name = "pool-test"
        constraints = [
            models.UniqueConstraint(fields=["pool"], condition=models.Q(state="running"), name="one_running_pool_test")
        ]

    @property
    def url(self) -> str:
        return reverse("pool-test", args=[self.pk])

    @property
    def is_running(self) -> bool:
        return self.state == self.State.RUNNING


class PoolCheck(models.Model):
    """One thing that a pool's test checks. Several checks can read the same workload."""

    class Kind(models.TextChoices):
        ADMISSION = "admission", "A pod is admitted"
        GPUS = "gpus", "It sees its GPUs"
        PORTAL = "portal", "It reaches the portal"
        STORE = "store", "It reaches the store"
        VOLUME = "volume", "It mounts a volume"
        SHARING = "sharing", "It sees a shared GPU"
        NCCL_SINGLE = "nccl-single", "NCCL on one node"
        NCCL_MULTI = "nccl-multi", "NCCL across nodes"

    class State(models.TextChoices):
        PENDING = "pending"  # it waits for an earlier check, or for its workload's turn
        RUNNING = "running"
        PASSED = "passed"
        FAILED = "failed"
        SKIPPED = "skipped"

    OPEN_STATES = State.PENDING, State.RUNNING

    test = models.ForeignKey(PoolTest, models.CASCADE, related_name="checks")
    kind = models.CharField(max_length=16, choices=Kind)
    node = models.CharField(max_length=253, blank=True)  # of a check that is made on each node
    workload = models.ForeignKey(Workload, models.SET_NULL, null=True, related_name="+")
    state = models.CharField(max_length=10, choices=State, default=State.PENDING)
    detail = models.TextField(blank=True)  # what was seen, what it waits for, or why it was skipped
    fix = models.TextField(blank=True)
    bus_bandwidth = models.FloatField(null=True)  # in GB/s
    is_slow = models.BooleanField(default=False)  # far below the pool's other nodes
    ended_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["id"]

    @property
    def title(self) -> str:
        return f"NCCL on {self.node}" if self.node else self.Kind(self.kind).label

    @property
    def is_nccl(self) -> bool:
        return self.kind in (self.Kind.NCCL_SINGLE, self.Kind.NCCL_MULTI)

    @property
    def is_open(self) -> bool:
        return self.state in self.OPEN_STATES

    @property
    def is_unsubmitted(self) -> bool:
        return self.is_open and not self.workload_id


class SiteFileRecord(models.Model):
    """What one site file has done to one row, which `apply --prune` undoes once the file no longer holds it."""

    # A file is known by its path as given, by its repository, and by the branch of whoever applied it.
    path = models.TextField()
    repository = models.TextField(blank=True, default="")
    branch = models.ForeignKey(Scope, models.CASCADE, related_name="+")

    section = models.CharField(max_length=20)  # of the site file, or "grants"
    row_id = models.BigIntegerField()  # which a rename leaves alone. The site's scope stands for its settings
    is_made_by_file = models.BooleanField(default=False)
    is_held = models.BooleanField(default=True)  # when the file was last applied
    is_pruned = models.BooleanField(default=False)  # if so, a prune has archived the row
    # By dotted path, each field that the file has set, with its value before that. Null stands for the default.
    former_values = models.JSONField(default=dict)
    held_fields = models.JSONField(default=list)  # those of them that the file held when it was last applied

    class Meta:
        indexes = [models.Index(fields=["section", "row_id"], name="site_file_record_of_row")]

    @property
    def label(self) -> str:
        return f"{self.path} in {self.repository}" if self.repository else self.path
