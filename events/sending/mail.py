"""Hands one email to the mail server, and puts any failure into words."""

import smtplib
import ssl
from collections.abc import Sequence
from email.errors import MessageError
from email.utils import make_msgid
from typing import NamedTuple
from urllib.parse import urlsplit

from django.conf import settings
from django.core.mail import EmailMessage

from core.outbound.http_client import PostResult

_RETRY_REFUSED_ADDRESS_SECONDS = 3600


class Attachment(NamedTuple):
    file_name: str
    text: str
    content_type: str


def send_email(
    recipient: str, subject: str, body: str, attachments: Sequence[Attachment] = (), unique_key: str = ""
) -> PostResult:
    """Emails with the same `unique_key` get the same Message-ID."""
    domain = urlsplit(settings.PUBLIC_URL).hostname
    headers = {
        "Message-ID": f"<{unique_key}@{domain}>" if unique_key else make_msgid(domain=domain),
        "Auto-Submitted": "auto-generated",
    }
    email = EmailMessage(subject=f"[Turnwell] {subject}", body=body, to=[recipient], headers=headers)
    for attachment in attachments:
        email.attach(*attachment)
    try:
        email.send()
    except smtplib.SMTPAuthenticationError:
        cause = "refused the portal's login"
    except smtplib.SMTPRecipientsRefused:
        return PostResult(
            error="The mail server refused the address.", retry_after_seconds=_RETRY_REFUSED_ADDRESS_SECONDS
        )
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
        return PostResult()
    return PostResult(error=f"The mail server {cause}.")
