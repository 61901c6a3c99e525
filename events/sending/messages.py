"""Sends all that waits for one account's email or Slack as a single message.

While messages keep coming, the interval between them grows.
"""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.urls import reverse
from django.utils import timezone

from core.crypto import Undecryptable, decrypt
from core.outbound.http_client import PostResult, post
from core.outbound.ssrf import SsrfGuard
from events.models import NotificationChannel, PendingMessage, Preferences
from events.models.notifications import ChannelType, NotificationKind, visible_messages
from events.notifying.channels import usable_channels
from events.sending.backoff import GIVE_UP_AFTER, endpoint_backoff
from events.sending.delivery_pool import database_connection
from events.sending.formats import LinkedLine, slack_body
from events.sending.mail import send_email
from tenants.auth.principal import Principal
from tenants.services.outbound import outbound_guard
from turnwell.quantities import format_count

INTERVALS_SECONDS = 60, 300, 900, 3600  # after the successive sends of a streak; the last one repeats
STREAK_ENDS_AFTER = timedelta(hours=1)  # of having nothing to send
MAX_LINES = 20
MAX_MESSAGES_PER_SEND = 5000
MAX_SUBJECT_LENGTH = 120
LEASE_DURATION = timedelta(minutes=2)


def send_pending_messages(channel_id: int) -> bool:
    """Always returns False, which tells the `DeliveryPool` that nothing may follow at once."""
    with database_connection():
        if not NotificationChannel.acquire_lease(channel_id, LEASE_DURATION):
            return False
        endpoint = NotificationChannel.objects.select_related("account").get(pk=channel_id)
        preferences = Preferences.for_account(endpoint.account)
        batch_ids = list(endpoint.pending_messages.order_by("pk").values_list("pk", flat=True)[:MAX_MESSAGES_PER_SEND])
        messages = _wanted_messages(endpoint, preferences, batch_ids)
        if not messages:
            PendingMessage.objects.filter(pk__in=batch_ids).delete()
            endpoint.release_lease(failures=0, error="")
            return False
        guard = outbound_guard()
    if endpoint.channel == ChannelType.EMAIL:
        result = send_email(endpoint.account.name, _email_subject(messages), _email_body(messages))
    else:
        result = _post_to_slack(guard, preferences, messages)
    with database_connection(), transaction.atomic():
        if result.error:
            failures = endpoint.failures + 1
            endpoint.release_lease(endpoint_backoff(failures + 2, result), failures=failures, error=result.error)
            return False
        continues_streak = endpoint.sent_at and messages[0].created_at < endpoint.sent_at + STREAK_ENDS_AFTER
        streak = endpoint.streak + 1 if continues_streak else 0
        interval = timedelta(seconds=INTERVALS_SECONDS[min(streak, len(INTERVALS_SECONDS) - 1)])
        endpoint.release_lease(interval, failures=0, error="", sent_at=timezone.now(), streak=streak)
        PendingMessage.objects.filter(pk__in=batch_ids).delete()
    return False


def _wanted_messages(endpoint: NotificationChannel, preferences: Preferences, ids: list[int]) -> list[PendingMessage]:
    """The recipient may have lost a role, or changed their preferences, since the messages were saved."""
    channels_by_kind = usable_channels(endpoint.account, preferences)
    messages = PendingMessage.objects.filter(
        visible_messages(Principal.of(endpoint.account)),
        pk__in=ids,
        kind__in=[kind for kind, channels in channels_by_kind.items() if endpoint.channel in channels],
        created_at__gt=timezone.now() - GIVE_UP_AFTER,
    )
    return list(messages.order_by("pk"))


def _message_lines(messages: Sequence[PendingMessage]) -> list[LinkedLine]:
    """Rarer kinds come first, so that a flood of one kind cannot push the others out of the message."""
    counts = Counter(message.kind for message in messages)
    shown = sorted(messages, key=lambda message: counts[message.kind])[:MAX_LINES]
    lines = [LinkedLine(message.detail, settings.PUBLIC_URL + message.page) for message in shown]
    omitted = len(messages) - len(shown)
    if omitted:
        lines.append(LinkedLine(f"There are {omitted:,} more.", settings.PUBLIC_URL + reverse("notifications")))
    return lines


def _post_to_slack(guard: SsrfGuard, preferences: Preferences, messages: Sequence[PendingMessage]) -> PostResult:
    try:
        return post(guard, decrypt(preferences.slack_sealed), slack_body(_message_lines(messages)), {})
    except Undecryptable as error:
        return PostResult(error=error.detail)


def _email_body(messages: Sequence[PendingMessage]) -> str:
    paragraphs = [f"{line.text}\n{line.url}" for line in _message_lines(messages)]
    paragraphs.append(f"Choose what you are told of: {settings.PUBLIC_URL}{reverse('notification-preferences')}\n")
    return "\n\n".join(paragraphs)


def _email_subject(messages: Sequence[PendingMessage]) -> str:
    if len(messages) == 1:
        subject = " ".join(messages[0].detail.split())  # it holds what users typed, and a header takes no line break
    else:
        labels = dict.fromkeys(NotificationKind(message.kind).label.lower() for message in messages)
        subject = f"{format_count(len(messages), 'notification')}: {', '.join(labels)}"
    return subject if len(subject) <= MAX_SUBJECT_LENGTH else subject[: MAX_SUBJECT_LENGTH - 3] + "..."
