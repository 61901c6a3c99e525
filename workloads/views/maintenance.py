"""The pages of maintenance windows, which drain nodes or pause pools."""

import hashlib
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from core.http.form_fields import SelectField, TextField, UtcTimeField, WordListField
from core.http.pagination import newest_first_page
from quotas.models import Pool, Window
from quotas.specs.periods import WindowSpec
from tenants.auth.callers import principal_of
from tenants.views.forms import SpecForm, handle_form
from workloads.services import maintenance

_TEMPLATE = "workloads/new_window.html"


class WindowForm(SpecForm):
    pool = SelectField("Pool")
    nodes = WordListField("Nodes", "Empty: the whole pool.", rows=1)
    drain = SelectField(
        "What runs there", "", [("true", "Drain: it is stopped, and queued again"), ("false", "Pause: it goes on")]
    )
    starts_at = UtcTimeField("Start", "Empty: now.")
    ends_at = UtcTimeField("End", "Empty: until you end it.")
    reason = TextField("Why", "Everybody who uses the pool can read this.", example="Driver upgrade")


def _fetch_window(request: HttpRequest, pk: str) -> Window:
    return get_object_or_404(Window.objects.visible_to(principal_of(request)).with_related(), pk=pk)


def window_list(request: HttpRequest) -> HttpResponse:
    windows = Window.objects.visible_to(principal_of(request)).with_related()
    return render(request, "workloads/windows.html", newest_first_page(request, windows))


def window_page(request: HttpRequest, pk: str) -> HttpResponse:
    principal = principal_of(request)
    window = _fetch_window(request, pk)
    context = {
        "window": window,
        "reason": window.reason_for(principal),
        "impact": maintenance.impact_of(principal, window),
    }
    return render(request, "workloads/window.html", context)


def new_window(request: HttpRequest) -> HttpResponse:
    """A window is opened only after exactly these values have been previewed. The form carries their digest."""
    principal = principal_of(request)
    form = WindowForm(request)
    principal.require_administrator("drain nodes and pause pools")
    form.fields["pool"].widget.choices = list(Pool.objects.in_use().order_by("pk").values_list("name", "name"))
    context = {"title": "Drain or pause", "back": reverse("maintenance")}

    def open_or_preview(document: dict[str, Any]) -> HttpResponse:
        spec = WindowSpec.parse(document)
        digest = hashlib.sha256(repr(spec).encode()).hexdigest()
        if request.POST.get("seen") == digest:
            return redirect(maintenance.open_window(principal, spec).url)
        impact = maintenance.preview_window(principal, spec)
        return render(request, _TEMPLATE, {"form": form, "impact": impact, "seen": digest, **context})

    return handle_form(request, form, open_or_preview, _TEMPLATE, **context)


@require_POST
def end_window(request: HttpRequest, pk: str) -> HttpResponse:
    window = maintenance.end_window(principal_of(request), _fetch_window(request, pk))
    messages.success(request, f"The window for {window.label} is {window.state}.")
    return redirect("maintenance")
