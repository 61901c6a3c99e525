"""Makes the notifications and letters for a batch of events."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db.models import F
from django.dispatch import receiver
from django.utils import timezone

from events.models import Event, Notification, NotificationChannel, PendingMessage, Preferences
from events.models.notifications import Channel, Kind
from events.notifying.audiences import Audiences, kind_of
from events.specs import event_types
from tenants import signals
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Scope

ONE_BY_ONE = 5  # more of a kind at once, in one place, become one notification
# These are worth little late, so they wait no longer than this after the last message.
PRESSING, PRESSING_GAP = (Kind.APPROVAL_WANTED, Kind.ABOUT_TO_TIME_OUT), timedelta(minutes=5)

_MANY = {
    Kind.APPROVAL_WANTED: "await approval",
    Kind.APPROVAL_DECIDED: "have been decided",
    Kind.STARTED: "have started",
    Kind.PREEMPTED: "are preempted",
    Kind.FAILED: "have failed",
    Kind.ABOUT_TO_TIME_OUT: "are about to reach their time limits",
}


def gets_email(account: Account) -> bool:
    return bool(settings.EMAIL_HOST) and account.kind == Account.Kind.PERSON


def channels_open_to(account: Account, preferences: Preferences) -> dict[str, list[str]]:
    """By kind, those of their choice that lead anywhere."""
    leads: dict[str, object] = {
        Channel.PORTAL: True,
        Channel.EMAIL: gets_email(account),
        Channel.SLACK: preferences.slack_sealed,
    }
    return {kind: [each for each in chosen if leads[each]] for kind, chosen in preferences.channels.items()}


def notify(events: Sequence[Event]) -> None:
    if not (told := [(event, kind) for event in events if (kind := kind_of(event))]):
        return
    audiences, alike = Audiences([event for event, _ in told]), defaultdict(list)
    for event, kind in told:
        for account_id in audiences.of(event, kind):
            alike[account_id, kind, event.scope, _has_expired(event)].append(event)
    accounts = Account.objects.filter(is_active=True).in_bulk({account_id for account_id, *_ in alike})
    principals = Principal.of_all(accounts.values())
    addressed = []
    for (key, kind, scope, _), group in alike.items():
        if key in accounts and not principals[key].can_read_contents(scope):
            group = [event for event in group if not event_types.may_quote_a_log(event.type)]
        may_see = Principal.can_within if kind is Kind.BUDGET else Principal.can
        if key in accounts and may_see(principals[key], Permission.VIEW, scope):
            addressed += [(accounts[key], message) for message in _messages(kind, group)]
    _deliver(addressed)


@receiver(signals.notice_sent)
def on_notice(account_ids: Collection[int], kind: str, detail: str, page: str, **_: Any) -> None:
    message = {"kind": Kind(kind), "scope": Scope.objects.site(), "detail": detail, "page": page}
    _deliver([(account, message) for account in Account.objects.filter(pk__in=account_ids, is_active=True)])


def _deliver(addressed: Sequence[tuple[Account, dict[str, Any]]]) -> None:
    """Saves each message for the channels that its account has chosen."""
    accounts = {account.pk: account for account, _ in addressed}
    saved = {row.account_id: row for row in Preferences.objects.filter(account__in=list(accounts))}
    channels = {key: channels_open_to(account, saved.get(key) or Preferences()) for key, account in accounts.items()}
    notifications: list[Notification] = []
    letters: list[tuple[tuple[int, str], PendingMessage]] = []
    for account, message in addressed:
        for channel in channels[account.pk][message["kind"]]:
            if channel == Channel.PORTAL:
                notifications.append(Notification(account=account, **message))
            else:
                letters.append(((account.pk, channel), PendingMessage(**message)))
    Notification.objects.bulk_create(notifications, batch_size=500)
    if letters:
        _post(letters)


def _has_expired(event: Event) -> bool:
    return event.data.get("decision") == "expired"


def _messages(kind: Kind, events: Sequence[Event]) -> list[dict[str, Any]]:
    if len(events) <= ONE_BY_ONE or kind not in _MANY:
        return [
            {"kind": kind, "scope": event.scope, "detail": event.data["detail"], "page": event.page} for event in events
        ]
    scope = events[0].scope
    noun = "requests" if kind in (Kind.APPROVAL_WANTED, Kind.APPROVAL_DECIDED) else "workloads"
    named = ", ".join(each.data["name"] for each in events[:3])
    what = "have expired, since nobody decided them" if _has_expired(events[0]) else _MANY[kind]
    detail = f"{len(events):,} {noun} in {scope.label} {what}: {named} and {len(events) - 3:,} more."
    page = "/approvals/" if kind is Kind.APPROVAL_WANTED else f"/workloads/?{scope.kind}={scope.name}"
    return [{"kind": kind, "scope": scope, "detail": detail, "page": page}]


def _post(letters: Sequence[tuple[tuple[int, str], PendingMessage]]) -> None:
    """Each comes with the account and the channel that it is for."""
    wanted = {where for where, _ in letters}
    new = [NotificationChannel(account_id=account_id, channel=channel) for account_id, channel in wanted]
    NotificationChannel.objects.bulk_create(new, batch_size=500, ignore_conflicts=True)
    rows = NotificationChannel.objects.filter(account__in={account_id for account_id, _ in wanted})
    outlets = {(outlet.account_id, outlet.channel): outlet for outlet in rows}
    for where, letter in letters:
        letter.outlet = outlets[where]
    PendingMessage.objects.bulk_create([letter for _, letter in letters], batch_size=500)
    pressed = {letter.outlet_id for _, letter in letters if letter.kind in PRESSING}
    soon = F("sent_at") + PRESSING_GAP
    resting = rows.filter(pk__in=pressed, failures=0, rests_until__gt=soon, held_until__lte=timezone.now())
    resting.update(rests_until=soon, check_at=soon)
