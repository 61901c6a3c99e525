"""The create and edit pages of a named thing."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from tenants import locks
from tenants.callers import principal_of
from tenants.models.owned import Owned
from tenants.pages.forms import EntryForm, form_page
from tenants.roles import Permission
from tenants.services.saving import Saving
from turnwell.schema import Entry


def edit_page(
    request: HttpRequest,
    form: EntryForm,
    row: Any,
    *,
    noun: str,
    entry: type[Entry],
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


def one_editor_at_a_time(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """Nobody saves between a form's reading of the organisation and its own saving."""

    @wraps(view)
    def guarded(request: HttpRequest, *arguments: Any, **named: Any) -> HttpResponse:
        if request.method != "POST" or not principal_of(request).can_somewhere(Permission.ORGANISE):
            return view(request, *arguments, **named)
        with transaction.atomic():
            locks.lock(locks.SITE)
            return view(request, *arguments, **named)

    return guarded
