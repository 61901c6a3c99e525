"""The page on which an administrator lists the internal hosts that the portal may call."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse

from core.http.form_fields import WordListField
from events.services.outbound import save_outbound
from events.specs.outbound import OutboundSpec
from tenants.auth.callers import principal_of
from tenants.models import Installation
from tenants.views.forms import SpecForm, handle_form


class OutboundForm(SpecForm):
    allow = WordListField(
        "Also allowed",
        "One to a line: a host's name, *.DOMAIN, an address or a range, each with :PORT or for every port. "
        "Any project can then have the portal post there, also over plain http.",
        rows=8,
        example="chat.corp.example\n10.20.0.5:9000",
    )


def edit_outbound(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    principal.require_administrator("change what the portal may call")

    def save(document: dict[str, Any]) -> HttpResponse:
        save_outbound(principal, OutboundSpec.parse(document))
        messages.success(request, "The list is saved, and applies from the next call on.")
        return redirect(request.path)

    form = OutboundForm(request, {"allow": Installation.objects.get().outbound_allow})
    form.merge_concurrent_edits()
    lead = (
        "For webhooks, Slack and S3 endpoints, the portal calls public https addresses, and those that you allow here."
    )
    return handle_form(request, form, save, title="Outbound calls", lead=lead, button="Save", back=reverse("home"))
