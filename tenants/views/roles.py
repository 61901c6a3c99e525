"""The pages of roles, and of who can do what in a department or project."""

from typing import NamedTuple

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from core.http.form_fields import CheckboxListField, SelectField, TextField
from core.http.pagination import numbered_page
from tenants.auth.callers import principal_of
from tenants.auth.principal import Principal
from tenants.auth.roles import FOR_CUSTOM_ROLES, ROLES, Permission, Role
from tenants.models import CustomRole, Grant, Scope
from tenants.models.scopes import ScopeQuerySet
from tenants.selectors.role_holders import role_holders_in
from tenants.services.roles import delete_role, may_define, require_may_define, save_role
from tenants.specs.accounts import CustomRoleSpec
from tenants.views.edit_page import handle_edit_form
from tenants.views.forms import SpecForm


class _RoleRow(NamedTuple):
    role: Role
    title: str
    may_change: bool


class CustomRoleForm(SpecForm):
    name = TextField(
        "Name", "Letters, digits, - and _. It is unique on the whole site, and never changes.", required=True
    )
    title = TextField("Title")
    department = SelectField("For", "It can be given there, and in everything inside. This never changes.")
    permissions = CheckboxListField(
        "May",
        "Every role may see workloads and quotas.",
        widget=forms.CheckboxSelectMultiple(),
    )

    def __init__(self, request: HttpRequest, role: CustomRole | None) -> None:
        super().__init__(request, {"title": role.title, "permissions": role.permissions} if role else {})
        principal = principal_of(request)
        held = [permission for permission in FOR_CUSTOM_ROLES if principal.can_somewhere(permission)]
        self.fields["permissions"].widget.choices = [(permission.key, permission.capitalize()) for permission in held]
        if role:
            del self.fields["department"]
            return
        choices = [(department.name, department.name) for department in _own_departments(principal).in_tree_order()]
        whole_site = [("", "The whole site")] if principal.is_administrator else []
        self.fields["department"].widget.choices = [*whole_site, *choices]


def _own_departments(principal: Principal) -> ScopeQuerySet:
    """Those for which the principal may define a role."""
    departments = Scope.objects.departments().filter(archived=False).without_rules()
    return departments.allowing(principal, Permission.ORGANISE).allowing(principal, Permission.MANAGE_MEMBERS)


def role_list(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    custom = CustomRole.objects.visible_to(principal).select_related("scope").order_by("name")
    rows = [_RoleRow(role, title="", may_change=False) for role in ROLES.values()]
    rows += [_RoleRow(row.role, row.title, may_define(principal, row)) for row in custom]
    context = {
        "roles": rows,
        "permissions": list(Permission),
        "may_create": principal.is_administrator or _own_departments(principal).exists(),
    }
    return render(request, "tenants/roles.html", context)


def edit_role(request: HttpRequest, name: str = "") -> HttpResponse:
    principal = principal_of(request)
    principal.require_somewhere(Permission.ORGANISE)
    role = CustomRole.objects.visible_to(principal).fetch(name) if name else None
    if role:
        require_may_define(principal, role.scope, role.permissions)
    form = CustomRoleForm(request, role)
    return handle_edit_form(
        request, form, role, noun="role", spec_class=CustomRoleSpec, save=save_role, back=reverse("roles")
    )


@require_POST
def remove_role(request: HttpRequest, name: str) -> HttpResponse:
    principal = principal_of(request)
    delete_role(principal, CustomRole.objects.visible_to(principal).fetch(name))
    messages.success(request, f"The role {name} is deleted.")
    return redirect("roles")


def role_holder_list(request: HttpRequest, kind: str = Scope.Kind.SITE, name: str = "") -> HttpResponse:
    principal = principal_of(request)
    if kind == Scope.Kind.SITE:
        scope = Scope.objects.site()
    else:
        scope = Scope.objects.visible_to(principal).filter(kind=kind).fetch(name, noun=kind)
    holders = role_holders_in(principal, scope, name_contains=request.GET.get("q", "").strip())
    context = {
        "scope": scope,
        **numbered_page(request, holders),
        "group_grants": Grant.objects.filter(scope__in=scope.lineage, account=None).with_related().order_by("pk"),
        "permissions": list(Permission),
    }
    return render(request, "tenants/access.html", context)
