from datetime import timedelta

import pytest
from django.core.mail.utils import DNS_NAME
from django.db.models import F

from events.models import Delivery, NotificationChannel, PendingMessage, Webhook
from tests.events.receivers import mail_server
from tests.support.waiting import free_port


@pytest.fixture
def hook(cast, receiver):
    """Makes a webhook to the receiver, and returns its secret."""
    cast.admin.expect(200, "PATCH", "outbound/", {"allow": ["127.0.0.1"]})

    def make(name="own", caller=cast.lead, **fields):
        body = {"name": name, "project": "llm", "url": f"{receiver.url}/{name}/hunter2", **fields}
        return caller.expect(201, "POST", "webhooks/", body)["secret"]

    return make


@pytest.fixture
def later(workers):
    """Lets time pass for all that waits to be sent, and then sends."""

    def wait(**length):
        lease = "check_at", "backoff_until", "leased_until"
        times = {
            Webhook: lease,
            NotificationChannel: (*lease, "sent_at"),
            Delivery: ("due_at", "created_at"),
            PendingMessage: ("created_at",),
        }
        for model, fields in times.items():
            model.objects.update(**{field: F(field) - timedelta(**length) for field in fields})
        workers.send()

    return wait


@pytest.fixture
def smtp(settings, monkeypatch):
    """Sets the portal up for a server at the port that it returns."""
    monkeypatch.setattr(DNS_NAME, "get_fqdn", lambda: "portal.test")
    settings.EMAIL_BACKEND, settings.DEFAULT_FROM_EMAIL = (
        "django.core.mail.backends.smtp.EmailBackend",
        "tw@test.example",
    )
    settings.EMAIL_HOST, settings.EMAIL_PORT = "127.0.0.1", free_port()
    return settings.EMAIL_PORT


@pytest.fixture
def mails(smtp):
    with mail_server(smtp) as box:
        yield box.mails
