"""The shared body of the views that create and edit a named resource."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.text import capfirst

from tenants.auth.callers import principal_of
from tenants.models.owned import Owned
from tenants.services.saving import SaveMode
from tenants.views.forms import SpecForm, handle_form
from turnwell.schema import Spec


def handle_edit_form(
    request: HttpRequest,
    form: SpecForm,
    row: Any,
    *,
    noun: str,
    spec_class: type[Spec],
    save: Callable[..., Any],
    back: str,
    template: str = "form.html",
    **context: Any,
) -> HttpResponse:
    """`row` is None when creating. `back` is where to go afterwards, unless the row has a `url` of its own."""
    if row:
        del form.fields["name"]
        form.merge_concurrent_edits()
    if isinstance(row, Owned):  # the name alone does not say which row is meant
        save = partial(save, row=row)

    def save_row(document: dict[str, Any]) -> HttpResponse:
        if row:
            document["name"] = row.name
        saved = save(principal_of(request), spec_class.parse(document), SaveMode.UPDATE if row else SaveMode.CREATE)
        messages.success(request, f"{capfirst(noun)} {saved.name} is {'saved' if row else 'created'}.")
        return redirect(getattr(saved, "url", back))

    return handle_form(
        request,
        form,
        save_row,
        template,
        title=f"Edit {noun} {row.name}" if row else f"New {noun}",
        button="Save" if row else f"Create {noun}",
        back=getattr(row, "url", back),
        edited_row=row,
        **context,
    )
