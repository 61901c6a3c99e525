from typing import Any

from django.db.models import Prefetch, Q
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from core.http.serializers import NamedSerializer
from quotas.api.filters import IS_ARCHIVED
from quotas.api.renaming import RenamableResource
from quotas.models import Quota
from quotas.services.branch_members import save_branch_with_members
from quotas.specs.branches import DepartmentSpec, ProjectSpec
from tenants.api.filters import NAMED_FILTERS, Filter, scope_filters
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from tenants.models import Grant, Scope
from tenants.services.members import members_of


class QuotaSerializer(serializers.Serializer[Quota]):
    guaranteed = serializers.IntegerField()
    limit = serializers.IntegerField(allow_null=True)
    weight = serializers.FloatField()
    rank = serializers.IntegerField()


def _as_in_the_file(entry: str) -> dict[str, Any]:
    return {"anyOf": [{"$ref": f"#/components/schemas/{entry}"}, {"type": "null"}]}


class BranchSerializer(NamedSerializer):
    quota = serializers.SerializerMethodField()
    approval = serializers.SerializerMethodField()
    policy = serializers.SerializerMethodField()
    budget = serializers.SerializerMethodField()
    archived = serializers.BooleanField()
    run_as = serializers.DictField()
    members = serializers.SerializerMethodField(
        help_text="Those with a role on it itself. Null if the caller may not see them."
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

    @extend_schema_field(_as_in_the_file("ApprovalEntry"))
    def get_approval(self, scope: Scope) -> dict[str, Any] | None:
        return scope.settings_under("approval") or None

    @extend_schema_field(_as_in_the_file("PolicyEntry"))
    def get_policy(self, scope: Scope) -> dict[str, Any] | None:
        return scope.settings_under("policy") or None

    @extend_schema_field(_as_in_the_file("BudgetEntry"))
    def get_budget(self, scope: Scope) -> dict[str, Any] | None:
        return scope.settings_under("budget") or None


class DepartmentSerializer(BranchSerializer):
    def get_fields(self) -> dict[str, Any]:
        # A serializer has an attribute of its own called `parent`.
        return super().get_fields() | {"parent": serializers.SerializerMethodField()}

    def get_parent(self, scope: Scope) -> str | None:
        return scope.parent.name_if(Scope.Kind.DEPARTMENT) if scope.parent else None


class ProjectSerializer(BranchSerializer):
    department = serializers.CharField(source="parent.name")
    namespace = serializers.SerializerMethodField()

    def get_namespace(self, scope: Scope) -> str | None:
        return scope.namespace or None


_BRANCHES = Scope.objects.select_related("parent").prefetch_related(
    Prefetch("quotas", Quota.objects.select_related("pool")), Prefetch("grants", Grant.objects.in_full())
)


_OF_BRANCHES = NAMED_FILTERS.plus(
    department=scope_filters("pk")["department"],
    pool=Filter(
        "Only those with a quota in this pool.",
        lambda name, _: Q(pk__in=Quota.objects.filter(pool__name__iexact=name).values("scope")),
    ),
    archived=IS_ARCHIVED,
)


class DepartmentViewSet(RenamableResource):
    queryset = _BRANCHES.departments()
    serializer_class = DepartmentSerializer
    noun, entry, save = "department", DepartmentSpec, save_branch_with_members
    selections = {"list": _OF_BRANCHES}


class ProjectViewSet(RenamableResource):
    queryset = _BRANCHES.projects()
    serializer_class = ProjectSerializer
    noun, entry, save = "project", ProjectSpec, save_branch_with_members
    selections = {"list": _OF_BRANCHES}
