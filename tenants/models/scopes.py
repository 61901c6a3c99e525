"""The organisation's tree: the site at the root, departments nested below it, and projects as the leaves."""

from datetime import UTC, datetime, time
from functools import lru_cache
from typing import Any, Self

from django.db import models
from django.urls import reverse
from django.utils import timezone

from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models.named import unique_name
from tenants.models.quantities import DayField, MemoryField, SecondsField
from tenants.models.renaming import Renamable, RenamableQuerySet

_FIELDS_WITHOUT_RULES = (
    "name",
    "title",
    "kind",
    "parent",
    "path",
    "archived",
    "namespace",
    "earliest_end",
    "has_ended",
)


@lru_cache(maxsize=2**15)
def lineage_of(path: str) -> tuple[int, ...]:
    """The ids in a scope's path, from the site down."""
    return tuple(int(part) for part in path.split("/") if part)


class ScopeQuerySet(RenamableQuerySet["Scope"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.filter(principal.where_or_above())

    def allowing(self, principal: Principal, permission: Permission) -> Self:
        return self.filter(principal.where(permission))

    def departments(self) -> Self:
        return self.filter(kind=Scope.Kind.DEPARTMENT)

    def projects(self) -> Self:
        return self.filter(kind=Scope.Kind.PROJECT)

    def open(self) -> Self:
        """Those that take work: they are neither archived nor past their end."""
        return self.filter(archived=False).exclude(earliest_end__lte=timezone.now().date())

    def past_their_end(self) -> Self:
        return self.filter(earliest_end__lte=timezone.now().date())

    def with_budget(self) -> Self:
        return self.exclude(budget_gpu_hours=None, budget_gpu_hours_per_person=None)

    def in_tree_order(self) -> list["Scope"]:
        """Parents come before their children, and siblings are sorted by kind and name."""
        names = {scope.pk: (scope.kind, scope.name.lower()) for scope in self}
        return sorted(self, key=lambda scope: [names[pk] for pk in lineage_of(scope.path) if pk in names])

    def without_rules(self) -> Self:
        """For reading many scopes. It defers their approval rules, policies and budgets."""
        return self.only(*_FIELDS_WITHOUT_RULES)

    def site(self) -> "Scope":
        return self.get(kind=Scope.Kind.SITE)


class Scope(Renamable):
    class Kind(models.TextChoices):
        SITE = "site"
        DEPARTMENT = "department"
        PROJECT = "project"

    kind = models.CharField(max_length=10, choices=Kind)
    parent = models.ForeignKey("self", models.PROTECT, null=True, related_name="children")
    # The ids from the root down to this scope, as "/1/4/9/", so that a branch is one prefix.
    path = models.TextField(db_index=True)
    archived = models.BooleanField(default=False)  # if so, everything inside the scope is archived too
    ends = models.DateField(null=True, default=None)
    # The first `ends` of this scope and of those above it. The scope takes no work from the start of that day in UTC.
    earliest_end = models.DateField(null=True, default=None)
    has_ended = models.BooleanField(default=False, db_default=False)  # set once that end has freed its quota

    approval_above_gpus = models.PositiveIntegerField(null=True, default=None)
    approval_above_gpu_hours = models.PositiveIntegerField(null=True, default=None)
    approval_above_time_limit = SecondsField(null=True, default=None)
    approval_priorities = models.JSONField(default=list)
    approval_non_preemptible = models.BooleanField(default=False)
    approval_pools = models.JSONField(default=list)  # by name. Renaming a pool rewrites them
    approval_expires_after = SecondsField(null=True, default=None)

    policy_default_time_limit = SecondsField(null=True, default=None)
    policy_max_time_limit = SecondsField(null=True, default=None)
    policy_gpus_per_person = models.PositiveIntegerField(null=True, default=None)
    policy_priorities = models.JSONField(default=list)
    policy_image_prefixes = models.JSONField(default=list)
    policy_protected_aliases = models.JSONField(default=list, db_default=[])
    policy_required_labels = models.JSONField(default=list, db_default=[])
    policy_label_values = models.JSONField(default=dict, db_default={})  # by key, the only values that are allowed
    policy_storage_classes = models.JSONField(default=list, db_default=[])

    budget_gpu_hours = models.PositiveIntegerField(null=True, default=None)
    budget_gpu_hours_per_person = models.PositiveIntegerField(null=True, default=None)
    budget_period = models.CharField(max_length=8, default="month")
    budget_first_day = DayField(null=True, default=None)  # both are set if, and only if, the period is `term`
    budget_last_day = DayField(null=True, default=None)
    budget_warn_at = models.PositiveSmallIntegerField(default=80)  # percent
    budget_when_spent = models.CharField(max_length=8, default="wait")

    labels = models.JSONField(default=dict, db_default={})  # the defaults of the workloads inside

    storage_limit = MemoryField(null=True, default=None)

    # A namespace that existed before the project. Where empty, the portal makes one.
    namespace = models.CharField(max_length=63, blank=True, default="")
    namespace_policies = models.JSONField(default=list)  # the policies that the portal may add to that namespace
    run_as = models.JSONField(default=dict)  # the Unix user and groups of accounts that have none of their own
    # The Kubernetes service account of a project's pods: its `name`, `annotations` and `pod_labels`.
    kubernetes_service_account = models.JSONField(default=dict, db_default={})

    objects = ScopeQuerySet.as_manager()

    class Meta:
        constraints = [unique_name("scope", "kind")]

    @property
    def noun(self) -> str:
        return self.kind

    @property
    def label(self) -> str:
        return "the site" if self.kind == self.Kind.SITE else f"{self.kind} {self.name}"

    @property
    def lineage(self) -> list[int]:
        """Ids from the site down to this scope."""
        return list(lineage_of(self.path))

    @property
    def depth(self) -> int:
        """0 for a department at the top."""
        return self.path.count("/") - 3

    @property
    def ends_at(self) -> datetime | None:
        return datetime.combine(self.earliest_end, time.min, UTC) if self.earliest_end else None

    @property
    def is_past_its_end(self) -> bool:
        """By the clock, so it does not wait for the sweep as `has_ended` does."""
        return self.earliest_end is not None and self.earliest_end <= timezone.now().date()

    @property
    def end_notice(self) -> str:
        """Empty if the scope has no end."""
        verb = "ended" if self.is_past_its_end else "ends"
        return (
            f"{self.kind.capitalize()} {self.name} {verb} at {self.earliest_end} 00:00 UTC."
            if self.earliest_end
            else ""
        )

    @property
    def is_open(self) -> bool:
        return not self.archived and not self.is_past_its_end

    @property
    def has_budget(self) -> bool:
        return self.budget_gpu_hours is not None or self.budget_gpu_hours_per_person is not None

    @property
    def url(self) -> str:
        if self.kind == self.Kind.SITE:
            return reverse("organisation")
        return reverse("branch", args=[self.kind, self.name])

    def settings_under(self, section: str) -> dict[str, Any]:
        """The scope's `approval`, `policy` or `budget` as a site file has it, with only the fields that are set."""
        if section == "budget" and not self.has_budget:
            return {}
        prefix = f"{section}_"
        settings = {}
        for field in self._meta.concrete_fields:
            if not field.name.startswith(prefix):
                continue
            value = getattr(self, field.name)
            if value is None or value is False or value in ([], {}):
                continue
            text = field.format_quantity(value) if hasattr(field, "format_quantity") else value
            settings[field.name.removeprefix(prefix)] = text
        return settings

    def name_if(self, kind: str) -> str | None:
        return self.name if self.kind == kind else None
