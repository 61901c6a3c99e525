"""What an account does with its own notifications: mark them as read, and choose their channels."""

from typing import Any

from django.db import transaction

from core.crypto import encrypt
from core.db import locks
from events.models import Notification, NotificationChannel, Preferences
from events.models.notifications import DEFAULT_CHANNELS, ChannelType
from events.notifying.channels import can_receive_email
from events.services.outbound import require_allowed_address
from events.specs.addresses import mask_address
from events.specs.notifications import PreferencesSpec, ReadSpec
from tenants.auth.principal import Principal
from tenants.models import Account
from tenants.services import audit
from turnwell.errors import Forbidden


def mark_read(principal: Principal, spec: ReadSpec) -> int:
    """Returns how many notifications were unread. The ids of other accounts' notifications are ignored."""
    unread = Notification.objects.visible_to(principal).unread()
    if spec.ids is not None:
        unread = unread.filter(pk__in=spec.ids)
    return unread.update(read=True)


def preferences_of(principal: Principal) -> dict[str, Any]:
    """The preferences as the API returns them: the channels by kind, and the address and last error of each channel."""
    account = _account_of(principal)
    preferences = Preferences.for_account(account)
    errors = dict(NotificationChannel.objects.filter(account=account).values_list("channel", "error"))
    has_email = can_receive_email(account)
    return preferences.channels_by_kind | {
        "email": account.name if has_email else None,
        "email_error": errors.get(ChannelType.EMAIL, "") if has_email else "",
        "slack": preferences.slack_masked or None,
        "slack_error": errors.get(ChannelType.SLACK, ""),
    }


def save_preferences(principal: Principal, spec: PreferencesSpec) -> None:
    account = _account_of(principal)
    if principal.is_limited:  # a limited token could otherwise have other projects' events sent to its own address
        raise Forbidden("A token with a scope or a role cannot change notifications. Use one without, or the pages.")
    if spec.slack_url:
        require_allowed_address(spec.slack_url, "slack_url")
    with transaction.atomic():
        lock_preferences(principal)
        preferences = Preferences.for_account(account)
        before: dict[str, object] = {**preferences.channels_by_kind, "slack_url": preferences.slack_masked}
        requested = preferences.chosen | spec.given(*DEFAULT_CHANNELS)
        preferences.chosen = {
            kind: channels for kind, channels in requested.items() if channels not in (None, DEFAULT_CHANNELS[kind])
        }
        new: dict[str, object] = {
            kind: channels for kind, channels in preferences.channels_by_kind.items() if channels != before[kind]
        }
        if spec.slack_url or (spec.given("slack_url") and preferences.slack_sealed):
            _set_slack_address(preferences, spec.slack_url)
            new["slack_url"] = preferences.slack_masked
        if new:
            preferences.save()
            old = {field: before[field] for field in new}
            audit.record(principal, "notifications.update", account.name, account.home, old, new)


def lock_preferences(principal: Principal) -> None:
    locks.lock(f"preferences:{_account_of(principal).pk}")


def _set_slack_address(preferences: Preferences, url: str | None) -> None:
    preferences.slack_sealed = encrypt(url) if url else ""
    preferences.slack_masked = mask_address(url) if url else ""
    for endpoint in NotificationChannel.objects.filter(account=preferences.account_id, channel=ChannelType.SLACK):
        endpoint.end_backoff(failures=0, error="")


def _account_of(principal: Principal) -> Account:
    assert principal.account
    return principal.account
