"""The pages that rename and delete a department, a project or a pool."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from core.http.form_fields import TextField
from quotas.models import Pool
from quotas.services.deleting import DeletionOutcome, delete_or_archive
from quotas.services.renaming import rename, require_authority
from quotas.specs.renaming import RenameSpec
from tenants.auth.callers import principal_of
from tenants.auth.principal import Principal
from tenants.models import Scope
from tenants.views.forms import SpecForm, handle_form
from turnwell.errors import Conflict


class RenameForm(SpecForm):
    name = TextField("New name", "Letters, digits, - and _.", required=True)


def rename_view(request: HttpRequest, kind: str, name: str) -> HttpResponse:
    principal = principal_of(request)
    row = _fetch_row(principal, kind, name)
    require_authority(principal, row, "rename")

    def save(document: dict[str, Any]) -> HttpResponse:
        renamed = rename(principal, row, RenameSpec.parse(document))
        messages.success(request, f"{kind.capitalize()} {row.name} is now {renamed.name}.")
        return redirect(renamed.url)

    lead = (
        "Its history, running work, volumes and stored files follow. Scripts and site files that hold the old name "
        "are told the new one, and have to be changed."
    )
    form = RenameForm(request, {"name": row.name})
    return handle_form(request, form, save, title=f"Rename {kind} {row.name}", lead=lead, button="Rename", back=row.url)


@require_POST
def delete_view(request: HttpRequest, kind: str, name: str) -> HttpResponse:
    principal = principal_of(request)
    row = _fetch_row(principal, kind, name)
    try:
        removal = delete_or_archive(principal, row)
    except Conflict as conflict:
        messages.error(request, conflict.detail)
        return redirect(row.url)
    if removal is DeletionOutcome.ARCHIVED:
        verb = "stays" if row.archived else "is"
        messages.success(request, f"{kind.capitalize()} {row.name} has history, so it {verb} archived.")
        return redirect(row.url)
    messages.success(request, f"{kind.capitalize()} {row.name} is deleted.")
    return redirect("pools") if isinstance(row, Pool) else redirect(row.parent.url)


def _fetch_row(principal: Principal, kind: str, name: str) -> Any:
    """A pool or a scope. It is untyped, since the services are generic in one of the two and take no union."""
    if kind == "pool":
        return Pool.objects.visible_to(principal).fetch(name)
    return Scope.objects.visible_to(principal).filter(kind=kind).fetch(name, kind)
