"""The create and edit pages of a named thing."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from tenants.auth.callers import principal_of
from tenants.models.owned import Owned
from tenants.services.saving import Saving
from tenants.views.forms import SpecForm, form_page
from turnwell.schema import Spec


def edit_page(
    request: HttpRequest,
    form: SpecForm,
    row: Any,
    *,
    noun: str,
    entry: type[Spec],
    save: Callable[..., Any],
    back: str,
    template: str = "form.html",
    **context: Any,
) -> HttpResponse:
    """`row` is None on the page that creates one."""
    if row:
        del form.fields["name"]
        form.keep_others_changes()
    if isinstance(row, Owned):  # its name alone does not say which it is
        save = partial(save, row=row)

    def act(document: dict[str, Any]) -> HttpResponse:
        parsed = entry.parse(document | ({"name": row.name} if row else {}))
        saved = save(principal_of(request), parsed, Saving.UPDATE if row else Saving.CREATE)
        messages.success(request, f"{noun[0].upper()}{noun[1:]} {saved.name} is {'saved' if row else 'created'}.")
        return redirect(getattr(saved, "url", back))

    title, button = (f"Edit {noun} {row.name}", "Save") if row else (f"New {noun}", f"Create {noun}")
    return form_page(
        request, form, act, template, title=title, button=button, back=getattr(row, "url", back), **context
    )
