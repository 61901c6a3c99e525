import json
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from core.http.pagination import BY_SCOPE, newest_first, searched, sorted_page
from events.models import Delivery, Webhook
from events.models.webhooks import prefetch_standing
from events.services import webhooks
from events.specs import event_types
from events.specs.subscriptions import DeliveryFilter, WebhookSpec
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from tenants.services.saving import Saving
from tenants.views.edit_page import edit_page
from tenants.views.forms import Choice, Secret, Several, SpecForm, Text, Where, Words, YesNo, form_page
from tenants.views.refusals import noting_refusals

_FAMILIES = [(family, f"{family.capitalize()}s") for family in event_types.FAMILIES]


class WebhookForm(SpecForm):
    aliases = {"project": "scope", "department": "scope"}

    name = Text("Name", "Letters, digits, - and _. It never changes.", required=True)
    title = Text("Title")
    scope = Where("Events of", "With all that is inside it. This never changes.")
    url = Secret("Address", "It starts with https://. Stored encrypted, and shown only up to its host.")
    format = Choice(
        "Format", choices=[("standard", "Standard Webhooks: the whole event"), ("slack", "Slack: one line")]
    )
    families = Several("All events about", widget=forms.CheckboxSelectMultiple(choices=_FAMILIES))
    events = Words(
        "Single types", "With nothing here and nothing ticked, it gets every event.", example="workload.failed", rows=2
    )
    active = YesNo("Active", initial="true")

    def __init__(self, request: HttpRequest, webhook: Webhook | None) -> None:
        shown: dict[str, Any] = {}
        if webhook:
            shown = {field: getattr(webhook, field) for field in ("title", "format", "active")}
            shown["families"] = [each for each in webhook.events if each in event_types.FAMILIES]
            shown["events"] = [each for each in webhook.events if each not in event_types.FAMILIES]
        super().__init__(request, shown)
        if webhook:
            del self.fields["scope"]
            self.fields["url"].help_text = f"It is {webhook.shown_address} now. Empty: it stays as it is."
        else:
            self.fields["scope"].offer(principal_of(request), Permission.MANAGE_CATALOG)

    def document(self) -> dict[str, Any]:
        document = super().document()
        document["events"] = " ".join([*(document.pop("families") or []), document["events"] or ""])
        return {field: value for field, value in document.items() if value or field != "url"}


def _webhook(request: HttpRequest, name: str) -> Webhook:
    return Webhook.objects.visible_to(principal_of(request)).in_full().fetch(name)


def _secret_page(request: HttpRequest, webhook: Webhook, secret: str, *, is_new: bool) -> HttpResponse:
    response = render(request, "events/secret.html", {"webhook": webhook, "secret": secret, "is_new": is_new})
    response["Cache-Control"] = "private, no-store"
    return response


def webhook_list(request: HttpRequest) -> HttpResponse:
    webhooks.require_manager(principal := principal_of(request))
    rows = searched(request, Webhook.objects.visible_to(principal).in_full(), "name", "title")
    page = sorted_page(request, rows, BY_SCOPE, "name")
    prefetch_standing(page["rows"])
    return render(request, "events/webhooks.html", page)


def edit_webhook(request: HttpRequest, name: str = "") -> HttpResponse:
    webhook = _webhook(request, name) if name else None
    webhooks.require_manager(principal := principal_of(request))
    form = WebhookForm(request, webhook)
    if webhook:
        save = webhooks.save_webhook
        return edit_page(request, form, webhook, noun="webhook", entry=WebhookSpec, save=save, back="/webhooks/")

    def create(document: dict[str, Any]) -> HttpResponse:
        made = webhooks.save_webhook(principal, WebhookSpec.parse(document), Saving.CREATE)
        return _secret_page(request, made, made.secrets()[0], is_new=True)

    return form_page(request, form, create, title="New webhook", button="Create webhook", back="/webhooks/")


def webhook_page(request: HttpRequest, name: str, status: int = 200) -> HttpResponse:
    webhook = _webhook(request, name)
    wanted = DeliveryFilter.parse({"state": state} if (state := request.GET.get("state")) else {})
    page = newest_first(request, webhook.deliveries.filter(**wanted.given("state")))
    context = page | {"webhook": webhook, "states": Delivery.State.choices, "state": wanted.state}
    return render(request, "events/webhook.html", context, status=status)


def delivery_page(request: HttpRequest, name: str, key: str) -> HttpResponse:
    webhook = _webhook(request, name)
    delivery = webhook.deliveries.fetch(key)
    body = json.dumps(delivery.payload, indent=2, ensure_ascii=False)
    return render(request, "events/delivery.html", {"webhook": webhook, "delivery": delivery, "body": body})


@require_POST
def act(request: HttpRequest, name: str, action: str, key: str = "") -> HttpResponse:
    principal, webhook = principal_of(request), _webhook(request, name)
    with noting_refusals(request) as refusals:
        if action == "rotate-secret":
            return _secret_page(request, webhook, webhooks.rotate_secret(principal, webhook), is_new=False)
        if action == "delete":
            webhooks.delete_webhook(principal, webhook)
            messages.success(request, f"Webhook {webhook.name} is deleted.")
            return redirect("/webhooks/")
        if action == "take-over":
            webhooks.take_over(principal, webhook)
            messages.success(request, f"Webhook {webhook.name} now rests on your role.")
            return redirect(webhook.url)
        if action == "test":
            webhooks.send_test(principal, webhook)
        else:
            webhooks.redeliver(principal, webhook.deliveries.fetch(key))
        messages.success(request, "It is on its way. The log below shows how it went.")
    return webhook_page(request, name, refusals[0].status) if refusals else redirect(webhook.url)
