"""The pages of roles, and of who can do what in a department or project."""

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from core.http.form_fields import CheckboxListField, TextField
from core.http.pagination import numbered_page
from tenants.auth.callers import principal_of
from tenants.auth.roles import FOR_CUSTOM_ROLES, ROLES, Permission
from tenants.models import CustomRole, Grant, Scope
from tenants.selectors.role_holders import role_holders_in
from tenants.services.roles import delete_role, save_role
from tenants.specs.accounts import CustomRoleSpec
from tenants.views.edit_page import handle_edit_form
from tenants.views.forms import SpecForm

_PERMISSION_CHOICES = [(permission.key, permission.capitalize()) for permission in FOR_CUSTOM_ROLES]


class CustomRoleForm(SpecForm):
    name = TextField("Name", "Letters, digits, - and _. It never changes.", required=True)
    title = TextField("Title")
    permissions = CheckboxListField(
        "May",
        "Every role may see workloads and quotas.",
        widget=forms.CheckboxSelectMultiple(choices=_PERMISSION_CHOICES),
    )


def role_list(request: HttpRequest) -> HttpResponse:
    roles = [(role, name not in ROLES) for name, role in CustomRole.objects.with_built_in().items()]
    return render(request, "tenants/roles.html", {"roles": roles, "permissions": list(Permission)})


def edit_role(request: HttpRequest, name: str = "") -> HttpResponse:
    principal_of(request).require_administrator("define roles")
    role = CustomRole.objects.all().fetch(name) if name else None
    form = CustomRoleForm(request, {"title": role.title, "permissions": role.permissions} if role else {})
    return handle_edit_form(
        request, form, role, noun="role", spec_class=CustomRoleSpec, save=save_role, back=reverse("roles")
    )


@require_POST
def remove_role(request: HttpRequest, name: str) -> HttpResponse:
    delete_role(principal_of(request), CustomRole.objects.all().fetch(name))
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
