"""Checks that the mail server accepts the login and the sender. No mail is sent."""

import smtplib
import ssl
from collections.abc import Iterator

from django.conf import settings
from django.core.mail.backends.smtp import EmailBackend

from portal.doctor.findings import Finding, failure, ok, skipped, warning
from portal.settings.parsers import LOOPBACK


def check_mail() -> Iterator[Finding]:
    if not settings.EMAIL_HOST:
        yield skipped("No mail server is set, so nobody gets email.", "For email, set TURNWELL_SMTP_URL.")
        return
    is_private = settings.EMAIL_USE_TLS or settings.EMAIL_USE_SSL or settings.EMAIL_HOST in LOOPBACK
    if settings.EMAIL_HOST_PASSWORD and not is_private:
        yield warning("Its password crosses the network in the clear.", "Take ?tls=none off TURNWELL_SMTP_URL.")
    server = f"{settings.EMAIL_HOST} port {settings.EMAIL_PORT}"
    try:
        with EmailBackend() as backend:
            assert backend.connection
            backend.connection.ehlo_or_helo_if_needed()
            status, _ = backend.connection.mail(settings.DEFAULT_FROM_EMAIL)
    except smtplib.SMTPAuthenticationError:
        yield failure(f"{server} refuses the login.", "Mend the user and the password in TURNWELL_SMTP_URL.")
    except smtplib.SMTPNotSupportedError:
        fix = "Use a port that does. A relay that needs neither takes smtp://HOST:PORT?tls=none."
        yield failure(f"{server} does not offer STARTTLS, or no login.", fix)
    except ssl.SSLError:
        fix = "Name its authority in SSL_CERT_FILE. smtps:// is for port 465, and smtp:// for STARTTLS."
        yield failure(f"{server} has a certificate that is not trusted, or no TLS.", fix)
    except smtplib.SMTPResponseException as error:
        yield failure(f"{server} answers {error.smtp_code}.", "Its log says why.")
    except OSError:
        yield failure(f"{server} cannot be reached.", "Mend TURNWELL_SMTP_URL, or open the way to it.")
    else:
        if status == 250:
            yield ok(f"{server} takes mail from {settings.DEFAULT_FROM_EMAIL}.")
        else:
            fix = "Set TURNWELL_EMAIL_FROM to a sender that it allows, or give TURNWELL_SMTP_URL a login."
            yield failure(f"{server} answers {status} to mail from {settings.DEFAULT_FROM_EMAIL}.", fix)
