"""Data sources: volumes, NFS shares, buckets and Git repositories. A workspace's home folder is one too."""

from typing import Self

from django.db import models
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from core.storage.addressing import addressing_style
from quotas.models import Cluster
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Scope
from tenants.models.installation import random_key
from tenants.models.named import unique_name
from tenants.models.owned import Owned, OwnedQuerySet
from tenants.models.quantities import MemoryField
from workloads.backends.plans import READ_WRITE_MANY, READ_WRITE_ONCE
from workloads.models.credentials import Credential
from workloads.models.relations import path_in_workload
from workloads.models.workloads import Workload


class DataSourceQuerySet(OwnedQuerySet["DataSource"]):
    def visible_to(self, principal: Principal) -> Self:
        """A home folder is visible only to its workspace's owner."""
        account_id = principal.account.pk if principal.account else 0
        homes = Q(home_of__requester=account_id) | Q(home_of__requester__answers_to=account_id)
        rows = self.filter(principal.where_or_above("scope"), Q(home_of=None) | homes)
        return rows.exclude(state=DataSource.State.REMOVING)

    def shared(self) -> Self:
        return self.filter(home_of=None)

    def usable_in(self, project: Scope) -> Self:
        return self.shared().filter(scope__in=project.lineage).exclude(state=DataSource.State.REMOVING).nearest_first()


class DataSource(Owned):
    class Kind(models.TextChoices):
        VOLUME = "volume", "Volume"
        NFS = "nfs", "NFS"
        BUCKET = "bucket", "S3 bucket"
        GIT = "git", "Git repository"

    class State(models.TextChoices):
        PENDING = "pending"
        READY = "ready"
        FAILED = "failed"
        REMOVING = "removing"

    kind = models.CharField(max_length=10, choices=Kind)
    key = models.CharField(max_length=16, unique=True, default=random_key)  # a name can be used again; this cannot
    scope = models.ForeignKey(Scope, models.PROTECT, related_name="data_sources")
    home_of = models.OneToOneField(Workload, models.PROTECT, null=True, related_name="home")
    # The successor of `home_of` that has this home mounted, and will own it if it starts.
    home_heir = models.ForeignKey(Workload, models.SET_NULL, null=True, related_name="+")
    # The researcher who made this volume inside a storage limit, and who may change and delete it.
    owner = models.ForeignKey(Account, models.SET_NULL, null=True, default=None, related_name="+")
    read_only = models.BooleanField(default=False)
    path = models.CharField(max_length=1024, blank=True, default="")
    region = models.CharField(max_length=63, blank=True, default="")
    credential = models.ForeignKey(Credential, models.PROTECT, null=True, default=None, related_name="data_sources")

    cluster = models.ForeignKey(Cluster, models.PROTECT, null=True, related_name="+")
    namespace = models.CharField(max_length=63, blank=True, default="")  # of its own claim
    made_in = models.ForeignKey(Scope, models.PROTECT, null=True, related_name="+")  # the project of that namespace
    claim = models.CharField(max_length=253, blank=True, default="")  # the name of an adopted claim
    size = MemoryField(null=True, default=None)
    access = models.CharField(max_length=16, default=READ_WRITE_MANY)
    storage_class = models.CharField(max_length=253, blank=True, default="")
    labels = models.JSONField(default=dict)
    server = models.CharField(max_length=253, blank=True, default="")
    export = models.CharField(max_length=1024, blank=True, default="")

    bucket = models.CharField(max_length=255, blank=True, default="")
    prefix = models.CharField(max_length=512, blank=True, default="")
    endpoint = models.CharField(max_length=500, blank=True, default="")
    addressing = models.CharField(max_length=7, default="auto", db_default="auto")  # or path, or virtual
    create = models.BooleanField(default=False)
    is_vouched_for = models.BooleanField(default=False)  # a site administrator has named its endpoint
    # A bucket without keys that is not public. Only pods reach it, with their service account's cloud identity.
    is_for_pods_only = models.BooleanField(default=False, db_default=False)

    repository = models.CharField(max_length=500, blank=True, default="")
    revision = models.CharField(max_length=255, blank=True, default="")

    state = models.CharField(max_length=10, choices=State, default=State.PENDING)
    note = models.TextField(blank=True)
    is_bound = models.BooleanField(default=False)  # its storage has existed
    terms = models.JSONField(default=list)  # node affinity: which nodes can reach the volume
    erase = models.BooleanField(default=False)
    changed_at = models.DateTimeField(default=timezone.now)
    check_at = models.DateTimeField(null=True, db_index=True)  # when the sweep next has it reconciled

    objects = DataSourceQuerySet.as_manager()

    class Meta:
        constraints = [unique_name("data_source", "scope")]

    @property
    def noun(self) -> str:
        return "data-source"

    @property
    def files_url(self) -> str:
        return reverse("data-source", args=[self.exact_name])

    def is_managed_by(self, principal: Principal) -> bool:
        """Whether the principal may change and delete it. An owner may for as long as they may submit there."""
        if principal.can(Permission.MANAGE_CATALOG, self.scope):
            return True
        if not (self.owner and principal.account and self.scope.kind == Scope.Kind.PROJECT):
            return False
        is_owner = principal.account.pk in (self.owner.pk, self.owner.answers_to_id)
        return is_owner and principal.can(Permission.SUBMIT, self.scope)

    @property
    def is_claim(self) -> bool:
        return self.kind in (self.Kind.VOLUME, self.Kind.NFS)

    @property
    def is_for_one_node(self) -> bool:
        return self.is_claim and self.access == READ_WRITE_ONCE

    @property
    def is_writable(self) -> bool:
        """Whether the portal can write to it."""
        if self.kind == self.Kind.GIT or self.is_for_pods_only:
            return False
        return not self.read_only and self.state != self.State.FAILED

    @property
    def is_erasable(self) -> bool:
        """Turnwell erases only the volumes that it has created itself."""
        return self.kind == self.Kind.VOLUME and not self.claim

    @property
    def default_path(self) -> str:
        return "" if self.kind == self.Kind.BUCKET else self.path or f"/data/{self.name}"

    @property
    def shown_path(self) -> str:
        """Where a workload finds it, unless that chooses another path."""
        return path_in_workload(self.name, self.default_path) or self.bucket_url

    @property
    def location(self) -> tuple[str, ...]:
        """The fields that say where the files are, among those that can be changed."""
        return self.endpoint, self.bucket, self.prefix, self.repository

    @property
    def addressing_style(self) -> str:
        return addressing_style(self.endpoint, self.addressing)

    @property
    def bucket_url(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}".rstrip("/")
