"""The API of departments and projects. They are shown as the site file has them."""

from typing import Any

from django.db.models import Prefetch, Q
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from core.http.serializers import NamedSerializer, QuantityField
from quotas.api.filters import IS_ARCHIVED
from quotas.api.renaming import RenamableViewSet
from quotas.models import Quota
from quotas.services.branch_members import save_branch_with_members
from quotas.specs.branches import DepartmentSpec, ProjectSpec
from tenants.api.filters import NAMED_FILTERS, Filter, scope_filters
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from tenants.models import Grant, Scope
from tenants.services.members import members_of
from turnwell.quantities import format_memory


class QuotaSerializer(serializers.Serializer[Quota]):
    guaranteed = serializers.IntegerField()
    limit = serializers.IntegerField(allow_null=True)
    weight = serializers.FloatField()
    rank = serializers.IntegerField()


def _nullable_component(name: str) -> dict[str, Any]:
    """The schema of a field that is shown exactly as one of the site file's specs."""
    return {"anyOf": [{"$ref": f"#/components/schemas/{name}"}, {"type": "null"}]}


class BranchSerializer(NamedSerializer):
    quota = serializers.SerializerMethodField()
    approval = serializers.SerializerMethodField()
    policy = serializers.SerializerMethodField()
    budget = serializers.SerializerMethodField()
    storage_limit = QuantityField(format_memory, allow_null=True)
    labels = serializers.DictField(child=serializers.CharField(), help_text="The defaults that are set on it.")
    archived = serializers.BooleanField()
    ends = serializers.DateField(allow_null=True, help_text="Its own end: the start of this day in UTC.")
    run_as = serializers.DictField()
    members = serializers.SerializerMethodField(
        help_text="Those who hold a role on it directly. Null if the caller may not see them."
    )

    @extend_schema_field(
        {"anyOf": [{"type": "array", "items": {"$ref": "#/components/schemas/MemberEntry"}}, {"type": "null"}]}
    )
    def get_members(self, scope: Scope) -> list[dict[str, str]] | None:
        request = self.context.get("request")
        if not (request and principal_of(request).can(Permission.VIEW, scope)):
            return None
        return members_of(scope)

    @extend_schema_field(serializers.DictField(child=QuotaSerializer()))
    def get_quota(self, scope: Scope) -> dict[str, Any]:
        return {quota.pool.name: QuotaSerializer(quota).data for quota in scope.quotas.all() if not quota.is_temporary}

    @extend_schema_field(_nullable_component("ApprovalEntry"))
    def get_approval(self, scope: Scope) -> dict[str, Any] | None:
        return scope.settings_under("approval") or None

    @extend_schema_field(_nullable_component("PolicyEntry"))
    def get_policy(self, scope: Scope) -> dict[str, Any] | None:
        return scope.settings_under("policy") or None

    @extend_schema_field(_nullable_component("BudgetEntry"))
    def get_budget(self, scope: Scope) -> dict[str, Any] | None:
        return scope.settings_under("budget") or None


class DepartmentSerializer(BranchSerializer):
    def get_fields(self) -> dict[str, Any]:
        # The field cannot be declared in the class, where it would hide the serializer's own `parent`.
        return super().get_fields() | {"parent": serializers.SerializerMethodField()}

    def get_parent(self, scope: Scope) -> str | None:
        return scope.parent.name_if(Scope.Kind.DEPARTMENT) if scope.parent else None


class ProjectSerializer(BranchSerializer):
    department = serializers.CharField(source="parent.name")
    namespace = serializers.SerializerMethodField()
    kubernetes_service_account = serializers.SerializerMethodField()

    @extend_schema_field(_nullable_component("KubernetesServiceAccountEntry"))
    def get_kubernetes_service_account(self, scope: Scope) -> dict[str, Any] | None:
        return scope.kubernetes_service_account or None

    def get_namespace(self, scope: Scope) -> str | None:
        return scope.namespace or None


_BRANCHES = Scope.objects.select_related("parent").prefetch_related(
    Prefetch("quotas", Quota.objects.select_related("pool")), Prefetch("grants", Grant.objects.with_related())
)


_BRANCH_FILTERS = NAMED_FILTERS.extended_with(
    department=scope_filters("pk")["department"],
    pool=Filter(
        "Only those with a quota in this pool.",
        lambda name, _: Q(pk__in=Quota.objects.filter(pool__name__iexact=name).values("scope")),
    ),
    archived=IS_ARCHIVED,
)


class DepartmentViewSet(RenamableViewSet):
    queryset = _BRANCHES.departments()
    serializer_class = DepartmentSerializer
    noun = "department"
    spec_class = DepartmentSpec
    save = save_branch_with_members
    filter_sets = {"list": _BRANCH_FILTERS}


class ProjectViewSet(RenamableViewSet):
    queryset = _BRANCHES.projects()
    serializer_class = ProjectSerializer
    noun = "project"
    spec_class = ProjectSpec
    save = save_branch_with_members
    filter_sets = {"list": _BRANCH_FILTERS}
