"""Sends all that waits for somebody's email or Slack as one message. The more there are, the further apart they go."""

import smtplib
import ssl
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from email.errors import MessageError
from email.utils import make_msgid
from urllib.parse import urlsplit

from django.conf import settings
from django.core.mail import EmailMessage
from django.db import transaction
from django.utils import timezone

from core.crypto import Undecryptable, decrypt
from core.outbound.http_client import Answer, post
from core.outbound.ssrf import SsrfGuard
from events.models import NotificationChannel, PendingMessage, Preferences
from events.models.notifications import Channel, Kind, within_sight
from events.notifying.notifications import channels_open_to
from events.sending.deliveries import GIVE_UP_AFTER, rest_after
from events.sending.delivery_pool import database
from events.sending.formats import slack_body
from tenants.auth.principal import Principal
from tenants.services.outbound import outbound_guard
from turnwell.quantities import counted

GAPS = 60, 300, 900, 3600  # seconds after each message of a streak; the last repeats
QUIET = timedelta(hours=1)  # with nothing to tell, which ends a streak
MAX_LINES = 20
MAX_LETTERS = 5000
HELD_FOR = timedelta(minutes=2)
_PREFERENCES = "/notifications/preferences/"


def send_letters(outlet_id: int) -> bool:
    with database():
        now = timezone.now()
        if not NotificationChannel.hold(outlet_id, HELD_FOR):
            return False
        outlet = NotificationChannel.objects.select_related("account").get(pk=outlet_id)
        preferences = Preferences.objects.filter(account=outlet.account).first() or Preferences()
        waiting = list(outlet.letters.order_by("pk").values_list("pk", flat=True)[:MAX_LETTERS])
        # They may have lost a role, or changed their mind, since.
        kinds = [
            kind for kind, chosen in channels_open_to(outlet.account, preferences).items() if outlet.channel in chosen
        ]
        wanted = PendingMessage.objects.filter(
            within_sight(Principal.of(outlet.account)), pk__in=waiting, kind__in=kinds
        )
        if not (letters := list(wanted.filter(created_at__gt=now - GIVE_UP_AFTER).order_by("pk"))):
            PendingMessage.objects.filter(pk__in=waiting).delete()
            outlet.release(failures=0, error="")
            return False
        guard = outbound_guard()
    is_email = outlet.channel == Channel.EMAIL
    answer = _mail(outlet.account.name, letters) if is_email else _chat(guard, preferences, letters)
    with database(), transaction.atomic():
        if answer.error:
            failures = outlet.failures + 1
            outlet.release(rest_after(failures + 2, answer), failures=failures, error=answer.error)
            return False
        is_streak = outlet.sent_at and letters[0].created_at < outlet.sent_at + QUIET
        streak = outlet.streak + 1 if is_streak else 0
        gap = timedelta(seconds=GAPS[min(streak, len(GAPS) - 1)])
        outlet.release(gap, failures=0, error="", sent_at=timezone.now(), streak=streak)
        PendingMessage.objects.filter(pk__in=waiting).delete()
    return False


def _lines(letters: Sequence[PendingMessage]) -> list[tuple[str, str]]:
    """Where there are too many, the rarer kinds are shown, so that a flood of one hides no other."""
    counts = Counter(letter.kind for letter in letters)
    shown = sorted(letters, key=lambda letter: counts[letter.kind])[:MAX_LINES]
    lines = [(letter.detail, settings.PUBLIC_URL + letter.page) for letter in shown]
    more = len(letters) - len(shown)
    return [*lines, (f"There are {more:,} more.", f"{settings.PUBLIC_URL}/notifications/")] if more else lines


def _chat(guard: SsrfGuard, preferences: Preferences, letters: Sequence[PendingMessage]) -> Answer:
    try:
        return post(guard, decrypt(preferences.slack_sealed), slack_body(_lines(letters)), {})
    except Undecryptable as error:
        return Answer(error=error.detail)


def _mail(to: str, letters: Sequence[PendingMessage]) -> Answer:
    kinds = ", ".join(Kind(kind).label.lower() for kind in dict.fromkeys(letter.kind for letter in letters))
    subject = letters[0].detail if len(letters) == 1 else f"{counted(len(letters), 'notification')}: {kinds}"
    subject = " ".join(subject.split())  # it is a header, and holds what people have typed
    paragraphs = [f"{text}\n{url}" for text, url in _lines(letters)]
    message = EmailMessage(
        subject=f"[Turnwell] {subject if len(subject) <= 120 else subject[:117] + '...'}",
        body="\n\n".join([*paragraphs, f"Choose what you are told of: {settings.PUBLIC_URL}{_PREFERENCES}\n"]),
        to=[to],
        headers={
            "Message-ID": make_msgid(domain=urlsplit(settings.PUBLIC_URL).hostname),
            "Auto-Submitted": "auto-generated",
        },
    )
    try:
        message.send()
    except smtplib.SMTPAuthenticationError:
        cause = "refused the portal's login"
    except smtplib.SMTPRecipientsRefused:
        return Answer(error="The mail server refused your address.", wait=GAPS[-1])
    except smtplib.SMTPNotSupportedError:
        cause = "does not offer the TLS or the login that TURNWELL_SMTP_URL asks for"
    except smtplib.SMTPResponseException as error:
        cause = f"answered {error.smtp_code}"
    except ssl.SSLError:
        cause = "has a TLS certificate that was not accepted, or no TLS"
    except OSError:
        cause = "was not reached"
    except (ValueError, MessageError):
        cause = "cannot be given this address"
    else:
        return Answer()
    return Answer(error=f"The mail server {cause}.")
