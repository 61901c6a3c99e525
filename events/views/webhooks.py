"""The pages for webhooks and their deliveries."""

import json
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from core.http.form_fields import CheckboxListField, SecretField, SelectField, TextField, WordListField, YesNoField
from core.http.pagination import NAME_AND_SCOPE_SORTS, apply_search, newest_first_page, sorted_page
from events.api.webhooks import DELIVERY_FILTERS
from events.models import Delivery, Webhook
from events.models.webhooks import prefetch_stopped
from events.services import webhooks
from events.specs import event_types
from events.specs.webhooks import WebhookSpec
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from tenants.services.saving import SaveMode
from tenants.views.edit_page import handle_edit_form
from tenants.views.forms import ScopeField, SpecForm, handle_form
from tenants.views.refusals import collecting_refusals

_FAMILY_CHOICES = [(family, f"{family.capitalize()}s") for family in event_types.FAMILIES]


class WebhookForm(SpecForm):
    aliases = {"project": "scope", "department": "scope"}

    name = TextField("Name", "Letters, digits, - and _. It never changes.", required=True)
    title = TextField("Title")
    scope = ScopeField("Events of", "With all that is inside it. This never changes.")
    url = SecretField("Address", "It starts with https://. Stored encrypted, and shown only up to its host.")
    format = SelectField(
        "Format", choices=[("standard", "Standard Webhooks: the whole event"), ("slack", "Slack: one line")]
    )
    families = CheckboxListField("All events about", widget=forms.CheckboxSelectMultiple(choices=_FAMILY_CHOICES))
    events = WordListField(
        "Single types", "With nothing here and nothing ticked, it gets every event.", example="workload.failed", rows=2
    )
    active = YesNoField("Active", initial="true")

    def __init__(self, request: HttpRequest, webhook: Webhook | None) -> None:
        initial: dict[str, Any] = {}
        if webhook:
            initial = {"title": webhook.title, "format": webhook.format, "active": webhook.active}
            initial["families"] = [name for name in webhook.events if name in event_types.FAMILIES]
            initial["events"] = [name for name in webhook.events if name not in event_types.FAMILIES]
        super().__init__(request, initial)
        if webhook:
            del self.fields["scope"]
            self.fields["url"].help_text = f"It is {webhook.shown_address} now. Empty: it stays as it is."
        else:
            self.fields["scope"].offer(principal_of(request), Permission.MANAGE_CATALOG)

    def document(self) -> dict[str, Any]:
        document = super().document()
        families = document.pop("families") or []
        document["events"] = " ".join([*families, document["events"] or ""])
        if not document.get("url"):  # an empty field keeps the saved address
            document.pop("url", None)
        return document


def webhook_list(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    webhooks.require_manager(principal)
    rows = apply_search(request, Webhook.objects.visible_to(principal).with_related(), "name", "title")
    page = sorted_page(request, rows, NAME_AND_SCOPE_SORTS, "name")
    prefetch_stopped(page["rows"])
    return render(request, "events/webhooks.html", page)


def create_webhook(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    webhooks.require_manager(principal)

    def create(document: dict[str, Any]) -> HttpResponse:
        webhook = webhooks.save_webhook(principal, WebhookSpec.parse(document), SaveMode.CREATE)
        return _render_secret(request, webhook, webhook.signing_secrets()[0], is_new=True)

    form = WebhookForm(request, webhook=None)
    return handle_form(request, form, create, title="New webhook", button="Create webhook", back=reverse("webhooks"))


def edit_webhook(request: HttpRequest, name: str) -> HttpResponse:
    webhook = _fetch_webhook(request, name)
    webhooks.require_manager(principal_of(request))
    form = WebhookForm(request, webhook)
    return handle_edit_form(
        request,
        form,
        webhook,
        noun="webhook",
        spec_class=WebhookSpec,
        save=webhooks.save_webhook,
        back=reverse("webhooks"),
    )


def webhook_detail(request: HttpRequest, name: str, status: int = 200) -> HttpResponse:
    webhook = _fetch_webhook(request, name)
    deliveries = DELIVERY_FILTERS.filter_queryset(webhook.deliveries.all(), request.GET, principal_of(request))
    context = newest_first_page(request, deliveries) | {
        "webhook": webhook,
        "states": Delivery.State.choices,
        "state": request.GET.get("state", "").strip().lower(),
    }
    return render(request, "events/webhook.html", context, status=status)


def delivery_detail(request: HttpRequest, name: str, key: str) -> HttpResponse:
    webhook = _fetch_webhook(request, name)
    delivery = webhook.deliveries.fetch(key)
    body = json.dumps(delivery.payload, indent=2, ensure_ascii=False)
    return render(request, "events/delivery.html", {"webhook": webhook, "delivery": delivery, "body": body})


@require_POST
def webhook_action(request: HttpRequest, name: str, action: str, key: str = "") -> HttpResponse:
    principal = principal_of(request)
    webhook = _fetch_webhook(request, name)
    with collecting_refusals(request) as refusals:
        if action == "rotate-secret":
            return _render_secret(request, webhook, webhooks.rotate_secret(principal, webhook), is_new=False)
        if action == "delete":
            webhooks.delete_webhook(principal, webhook)
            messages.success(request, f"Webhook {webhook.name} is deleted.")
            return redirect("webhooks")
        if action == "take-over":
            webhooks.take_over_webhook(principal, webhook)
            messages.success(request, f"Webhook {webhook.name} now rests on your role.")
            return redirect(webhook.url)
        if action == "test":
            webhooks.send_test(principal, webhook)
        else:
            webhooks.redeliver(principal, webhook.deliveries.fetch(key))
        messages.success(request, "The delivery is on its way. The log below shows how it went.")
    return webhook_detail(request, name, refusals[0].status) if refusals else redirect(webhook.url)


def _fetch_webhook(request: HttpRequest, name: str) -> Webhook:
    return Webhook.objects.visible_to(principal_of(request)).with_related().fetch(name)


def _render_secret(request: HttpRequest, webhook: Webhook, secret: str, *, is_new: bool) -> HttpResponse:
    response = render(request, "events/secret.html", {"webhook": webhook, "secret": secret, "is_new": is_new})
    response["Cache-Control"] = "private, no-store"
    return response
