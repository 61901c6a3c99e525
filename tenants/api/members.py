"""The API for roles, and for who holds them where."""

from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema
from pydantic import Field
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from core.api import BaseAPIView
from core.http import routes
from core.http.cursor_pagination import SinglePagePagination
from core.http.handlers import filter_parameters, spec_parameters
from core.http.ordering import column_order
from core.http.serializers import NamedSerializer, string_list_field, unpaged_response, unpaged_schema
from tenants.api.base import ListViewSet, NamedViewSet
from tenants.api.filters import (
    NAMED_FILTERS,
    NO_FILTERS,
    FilterSet,
    FilterText,
    account_filter,
    name_filter,
    scope_filters,
    search_filter,
)
from tenants.api.serializers import ScopedSerializer
from tenants.auth.callers import principal_of
from tenants.auth.roles import ROLES, permission_keys
from tenants.models import CustomRole, Grant
from tenants.selectors.role_holders import RoleHolder, role_holders_in
from tenants.services import invitations, members, roles, rosters
from tenants.services.scopes import resolve_scope
from tenants.specs.accounts import CustomRoleSpec, GrantSpec, ScopedSpec
from tenants.specs.rosters import RosterSpec
from turnwell.schema import Flag, Spec

_BUILT_IN_ROLES = {
    name: {"name": name, "title": "", "permissions": permission_keys(role.permissions), "built_in": True}
    for name, role in ROLES.items()
}


class HolderQuery(ScopedSpec):
    q: FilterText = Field(default="", description="Text in an account's name, in any letter case.")


class RosterQuery(Spec):
    dry_run: Flag = Field(False, description="Show what the import would do, and save nothing.")


class RosterRowSerializer(serializers.Serializer[Any]):
    row = serializers.IntegerField(help_text="As a spreadsheet numbers it.")
    email = serializers.CharField()
    role = serializers.CharField(source="role.name")
    until = serializers.DateTimeField(allow_null=True, help_text="When the role ends, after the import.")
    outcome = serializers.CharField(help_text="invited, added, extended or unchanged.")
    note = serializers.CharField(help_text="Such as that the person keeps an earlier role or end. Often empty.")


class RosterImportSerializer(serializers.Serializer[Any]):
    dry_run = serializers.BooleanField()
    summary = serializers.CharField()
    counts = serializers.DictField(child=serializers.IntegerField(), help_text="The people, by outcome.")
    notes = string_list_field()
    rows = RosterRowSerializer(many=True)


class GrantSerializer(ScopedSerializer):
    id = serializers.CharField()
    account = serializers.CharField(source="account.name", allow_null=True)
    group = serializers.CharField(source="group.name", allow_null=True)
    provider = serializers.CharField(source="group.provider.name", allow_null=True)
    role = serializers.CharField()
    until = serializers.DateTimeField(allow_null=True, help_text="When the role ends. Null if it has no end.")


class NewGrantSerializer(GrantSerializer):
    next_step = serializers.CharField(
        help_text="For somebody who has never signed in: whether they are emailed, and how they get in. Else empty."
    )


class RoleSerializer(NamedSerializer):
    department = serializers.CharField(
        source="scope.name", allow_null=True, help_text="Inside which alone it is held. Null for the whole site."
    )
    permissions = string_list_field()
    built_in = serializers.BooleanField(default=False)


class HolderSerializer(serializers.Serializer[Any]):
    account = serializers.CharField(source="account.name")
    permissions = serializers.SerializerMethodField()
    roles = GrantSerializer(source="grants", many=True)
    note = serializers.CharField()

    def get_permissions(self, holder: RoleHolder) -> list[str]:
        return permission_keys(holder.permissions)


class GrantViewSet(mixins.RetrieveModelMixin, ListViewSet):
    """Who holds which role, and where."""

    queryset = Grant.objects.with_related()
    serializer_class = GrantSerializer
    lookup_value_regex = routes.ID_PATTERN
    filter_sets = {
        "list": FilterSet(
            filters={
                "q": search_filter("account's or group's name", "account__name", "group__name"),
                "role": name_filter("Only those of this role.", "role"),
                "account": account_filter("Only those given to this person or service account.", "account"),
                "group": name_filter("Only those given to this group.", "group__name"),
                **scope_filters("scope"),
            },
            orders={"role": column_order("role")},
        )
    }

    @extend_schema(summary="Give a role", request=GrantSpec, responses={201: NewGrantSerializer})
    def create(self, request: Request) -> Response:
        grant = members.grant_role(self.principal, GrantSpec.parse(request.data))
        return self.row_response(grant, 201, next_step=invitations.describe_next_step(self.principal, grant.account))

    @extend_schema(
        summary="Import a roster",
        request=RosterSpec,
        parameters=[spec_parameters(RosterQuery)],
        responses=RosterImportSerializer,
    )
    @action(detail=False, methods=["post"], url_path="import")
    def import_roster(self, request: Request) -> Response:
        """Gives everybody in it a role, and takes none away. If any row is bad, nothing changes."""
        query = RosterQuery.parse(request.GET.dict())
        imported = rosters.import_roster(self.principal, RosterSpec.parse(request.data), dry_run=query.dry_run)
        return Response(RosterImportSerializer(imported).data)

    @extend_schema(summary="Take a role away")
    def destroy(self, request: Request, pk: str) -> Response:
        members.revoke_role(self.principal, self.get_object())
        return Response(status=204)


class RoleViewSet(NamedViewSet):
    """The built-in roles come first, and cannot be changed."""

    queryset = CustomRole.objects.select_related("scope")
    serializer_class = RoleSerializer
    noun = "role"
    spec_class = CustomRoleSpec
    save = roles.save_role
    pagination_class = SinglePagePagination
    filter_sets = {"list": NO_FILTERS}

    @extend_schema(parameters=[OpenApiParameter("q", description=NAMED_FILTERS.filters["q"].description)])
    def list(self, request: Request, *args: object, **kwargs: object) -> Response:
        custom = NAMED_FILTERS.filter_queryset(self.get_queryset(), request.GET, self.principal)
        text = request.GET.get("q", "").strip().lower()
        built_in = [role for name, role in _BUILT_IN_ROLES.items() if text in name]
        return unpaged_response(RoleSerializer, [*built_in, *custom.order_by("pk")])

    def retrieve(self, request: Request, *args: object, **kwargs: str) -> Response:
        return self.row_response(_BUILT_IN_ROLES.get(kwargs["name"].lower()) or self.get_object())

    def destroy(self, request: Request, name: str) -> Response:
        roles.delete_role(self.principal, self.get_object())
        return Response(status=204)


class WhoCanView(BaseAPIView):
    """Who can do what in a project, a department or the site, and through which roles."""

    @extend_schema(
        summary="List who can do what",
        parameters=[spec_parameters(HolderQuery)],
        responses=unpaged_schema(HolderSerializer),
    )
    def get(self, request: Request) -> Response:
        principal = principal_of(request)
        query = HolderQuery.parse(filter_parameters(request))
        return unpaged_response(HolderSerializer, role_holders_in(principal, resolve_scope(principal, query), query.q))
