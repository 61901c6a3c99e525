"""What somebody does with their own notifications."""

from typing import Any

from django.db import transaction

from core.crypto import encrypt
from core.db import locks
from events.models import Notification, NotificationChannel, Preferences
from events.models.notifications import DEFAULTS, Channel
from events.models.webhooks import masked
from events.notifying.notifications import gets_email
from events.services.outbound import require_callable
from events.specs.subscriptions import PreferencesSpec, ReadSpec
from tenants.auth.principal import Principal
from tenants.models import Account
from tenants.services import audit
from turnwell.errors import Forbidden


def mark_read(principal: Principal, entry: ReadSpec) -> int:
    """Returns how many were unread. An id that is not theirs is passed over."""
    unread = Notification.objects.visible_to(principal).unread()
    return (unread if entry.ids is None else unread.filter(pk__in=entry.ids)).update(read=True)


def preferences_of(principal: Principal) -> dict[str, Any]:
    """With what stands in the way of each channel."""
    account = _account_of(principal)
    preferences = Preferences.objects.filter(account=account).first() or Preferences()
    errors = dict(NotificationChannel.objects.filter(account=account).values_list("channel", "error"))
    has_email = gets_email(account)
    return preferences.channels | {
        "email": account.name if has_email else None,
        "email_error": errors.get(Channel.EMAIL, "") if has_email else "",
        "slack": preferences.slack_masked or None,
        "slack_error": errors.get(Channel.SLACK, ""),
    }


def save_preferences(principal: Principal, entry: PreferencesSpec) -> None:
    account = _account_of(principal)
    if principal.is_limited:  # it could have other projects' news sent to an address of its own
        raise Forbidden("A token with a scope or a role cannot change notifications. Use one without, or the pages.")
    if entry.slack_url:
        require_callable(entry.slack_url, "slack_url")
    with transaction.atomic():
        lock_preferences(principal)
        preferences = Preferences.objects.filter(account=account).first() or Preferences(account=account)
        before: dict[str, Any] = preferences.channels | {"slack_url": preferences.slack_masked}
        asked = preferences.chosen | entry.given(*DEFAULTS)
        preferences.chosen = {kind: chosen for kind, chosen in asked.items() if chosen not in (None, DEFAULTS[kind])}
        new: dict[str, Any] = {kind: chosen for kind, chosen in preferences.channels.items() if chosen != before[kind]}
        if entry.slack_url or (entry.given("slack_url") and preferences.slack_sealed):
            preferences.slack_sealed = encrypt(entry.slack_url) if entry.slack_url else ""
            preferences.slack_masked = new["slack_url"] = masked(entry.slack_url) if entry.slack_url else ""
            for outlet in NotificationChannel.objects.filter(account=account, channel=Channel.SLACK):
                outlet.rouse(failures=0, error="")
        if new:
            preferences.save()
            old = {key: before[key] for key in new}
            audit.record(principal, "notifications.update", account.name, account.home, old, new)


def lock_preferences(principal: Principal) -> None:
    locks.lock(f"preferences:{_account_of(principal).pk}")


def _account_of(principal: Principal) -> Account:
    assert principal.account
    return principal.account
