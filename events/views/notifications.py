"""The pages for somebody's own notifications and preferences."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from core.http.form_fields import CheckboxListField, SecretField
from core.http.pagination import newest_first_page
from events.models import Notification
from events.models.notifications import ChannelType, NotificationKind
from events.notifying.links import dead_pages
from events.services.notifications import mark_read, preferences_of, save_preferences
from events.specs.notifications import PreferencesSpec, ReadSpec
from tenants.auth.callers import principal_of
from tenants.views.forms import SpecForm, handle_form

_KIND_DESCRIPTIONS = {
    NotificationKind.APPROVAL_WANTED: "A request that you may decide",
    NotificationKind.APPROVAL_DECIDED: "Your request is approved, rejected or revoked, or expires",
    NotificationKind.STARTED: "Your workload or experiment begins to run",
    NotificationKind.PREEMPTED: "Your workload makes room for other work",
    NotificationKind.MOVED: "Your workload starts again on other nodes, to make room for guaranteed work",
    NotificationKind.NO_PROGRESS: "Your workload is preempted again and again without saving a checkpoint",
    NotificationKind.SUCCEEDED: "Your workload or experiment succeeds",
    NotificationKind.FAILED: "Your workload or experiment fails",
    NotificationKind.STOPPED: "Somebody else, or the portal, cancels, pauses or stops your work",
    NotificationKind.ABOUT_TO_TIME_OUT: "Your workload is near its time limit",
    NotificationKind.STORAGE_PROBLEM: (
        "Files of your workload cannot be stored, or the portal's store that you administer fails"
    ),
    NotificationKind.BUDGET: "A budget that you use or look after is low, or spent",
    NotificationKind.GUARANTEE: "Work waits too long within a guarantee that you look after",
    NotificationKind.ACCESS: "A key, role or project of yours is about to end, or somebody's access needs attention",
    NotificationKind.QUOTA: "Temporary quota that you use or look after has ended",
    NotificationKind.STRANDED: "Your work was moved or cancelled, because a pool or a quota changed",
    NotificationKind.STORAGE_LIMIT: "Storage that you use or look after is nearly full, or full",
}


class PreferencesForm(SpecForm):
    slack_url = SecretField("Slack address", "An incoming webhook of Slack, or of a chat that takes its format.")

    def __init__(self, request: HttpRequest, saved: dict[str, Any]) -> None:
        super().__init__(request, saved)
        for kind, description in _KIND_DESCRIPTIONS.items():
            checkboxes = forms.CheckboxSelectMultiple(choices=ChannelType.choices)
            self.fields[kind.value] = CheckboxListField(str(kind.label), description, widget=checkboxes)
        if saved["slack"]:
            self.fields["slack_url"].help_text = f"It is {saved['slack']} now. Empty: it stays as it is."

    @property
    def kinds(self) -> list[forms.BoundField]:
        return [self[kind] for kind in NotificationKind.values]

    def document(self) -> dict[str, Any]:
        document = {kind: self.cleaned_data[kind] for kind in NotificationKind.values}
        address = self.cleaned_data["slack_url"]
        if address or "forget_slack" in self.data:
            document["slack_url"] = address or None
        return document


def notification_list(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    own = Notification.objects.visible_to(principal)
    shown = own.unread() if request.GET.get("unread") else own
    page = newest_first_page(request, shown.select_related("scope"))
    dead = dead_pages(principal, (notification.page for notification in page["rows"]))
    return render(
        request, "events/notifications.html", page | {"has_unread": own.unread().exists(), "dead_pages": dead}
    )


@require_POST
def read_notifications(request: HttpRequest) -> HttpResponse:
    """Marks all notifications as read. With `read`, marks only that one. So does `open`, which goes to its subject."""
    principal = principal_of(request)
    opened_id = request.POST.get("open")
    chosen_id = opened_id or request.POST.get("read")
    mark_read(principal, ReadSpec.parse({"ids": [chosen_id]} if chosen_id else {}))
    opened = Notification.objects.visible_to(principal).filter(pk=opened_id).first() if opened_id else None
    if opened and not dead_pages(principal, [opened.page]):
        return redirect(opened.page)
    if opened:
        messages.warning(request, "What that notification was about has been deleted, or you may no longer see it.")
    return redirect("notifications")


def edit_preferences(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    saved = preferences_of(principal)

    def save(document: dict[str, Any]) -> HttpResponse:
        save_preferences(principal, PreferencesSpec.parse(document))
        messages.success(request, "Your choices are saved.")
        return redirect(request.path)

    context = {"saved": saved, "channels": ChannelType.labels}
    return handle_form(request, PreferencesForm(request, saved), save, "events/preferences.html", **context)
