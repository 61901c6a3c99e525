from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from core.http.pagination import newest_first
from events.models import Notification
from events.models.notifications import Channel, Kind
from events.services.notifications import mark_read, preferences_of, save_preferences
from events.specs.subscriptions import PreferencesSpec, ReadSpec
from tenants.auth.callers import principal_of
from tenants.views.forms import Secret, Several, SpecForm, form_page

_WHEN = {
    Kind.APPROVAL_WANTED: "A request that you may decide",
    Kind.APPROVAL_DECIDED: "Your request is approved, rejected or revoked, or expires",
    Kind.STARTED: "Your workload or experiment begins to run",
    Kind.PREEMPTED: "Your workload makes room for other work",
    Kind.FAILED: "Your workload or experiment fails",
    Kind.ABOUT_TO_TIME_OUT: "Your workload is near its time limit",
    Kind.STORAGE_PROBLEM: "Files of your workload cannot be stored, or the portal's store that you administer fails",
    Kind.BUDGET: "A budget that you use or look after is low, or spent",
    Kind.ACCESS: "A key of yours is about to lapse, or somebody's access needs your attention",
    Kind.QUOTA: "Temporary quota that you use or look after has ended",
    Kind.STRANDED: "Your work was moved or cancelled, because a pool or a quota changed",
}


class PreferencesForm(SpecForm):
    slack_url = Secret("Slack address", "An incoming webhook of Slack, or of a chat that takes its format.")

    def __init__(self, request: HttpRequest, saved: dict[str, Any]) -> None:
        super().__init__(request, saved)
        for kind, when in _WHEN.items():
            boxes = forms.CheckboxSelectMultiple(choices=Channel.choices)
            self.fields[kind.value] = Several(str(kind.label), when, widget=boxes)
        if saved["slack"]:
            self.fields["slack_url"].help_text = f"It is {saved['slack']} now. Empty: it stays as it is."

    @property
    def kinds(self) -> list[forms.BoundField]:
        return [self[kind] for kind in Kind.values]

    def document(self) -> dict[str, Any]:
        document = {kind: self.cleaned_data[kind] for kind in Kind.values}
        if (address := self.cleaned_data["slack_url"]) or "forget_slack" in self.data:
            document["slack_url"] = address or None
        return document


def notification_list(request: HttpRequest) -> HttpResponse:
    own = Notification.objects.visible_to(principal_of(request))
    page = newest_first(request, (own.unread() if request.GET.get("unread") else own).select_related("scope"))
    return render(request, "events/notifications.html", page | {"has_unread": own.unread().exists()})


@require_POST
def read(request: HttpRequest) -> HttpResponse:
    """With `open`, it marks that one, and leads to what it is about."""
    principal, key = principal_of(request), request.POST.get("open")
    mark_read(principal, entry := ReadSpec.parse({"ids": [key]} if key else {}))
    opened = Notification.objects.visible_to(principal).filter(pk__in=entry.ids or []).first()
    return redirect(opened.page if opened else "/notifications/")


def preferences_page(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    saved = preferences_of(principal)

    def act(document: dict[str, Any]) -> HttpResponse:
        save_preferences(principal, PreferencesSpec.parse(document))
        messages.success(request, "Your choices are saved.")
        return redirect(request.path)

    context = {"saved": saved, "channels": Channel.labels}
    return form_page(request, PreferencesForm(request, saved), act, "events/preferences.html", **context)
