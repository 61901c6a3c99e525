"""A department's head gets its statement by email, once for each month."""

import pytest

from events.models import StatementSubscription
from events.sending import statements
from events.sending.mail import send_email
from events.services.enqueueing import enqueue_statements
from tenants.models import Grant
from tests.events.receivers import mail_server
from tests.support.clock import Clock
from tests.support.history import ran


@pytest.fixture
def send_at(cast, workers, smtp, monkeypatch):
    """The head has subscribed in January."""
    clock = Clock(monkeypatch, "2025-01-10T00:00Z")
    ran("2025-01-01T00:00Z", "2025-01-01T03:00Z", price=2)
    subscription = cast.head.expect(200, "PATCH", "statements/research/email/", {"subscribed": True})
    assert subscription["next_month"] == "2025-01"
    StatementSubscription.objects.update(leased_until=clock.now, backoff_until=clock.now, check_at=clock.now)

    def send(moment):
        clock.go_to(moment)
        enqueue_statements()
        workers.send()

    return send


def test_each_closed_month_is_sent_once_with_its_csv_while_the_role_lasts(cast, send_at, mails):
    send_at("2025-01-31T23:00Z")
    assert mails == []
    for moment in "2025-02-01T01:00Z", "2025-02-01T02:00Z", "2025-02-20T00:00Z":
        send_at(moment)
    [mail] = mails
    [attachment] = mail.message.iter_attachments()
    assert (mail.to, attachment.get_filename()) == (["head@test.example"], "statement-research-2025-01.csv")
    assert "6.00 USD for 3.00 GPU-hours" in mail.text
    assert "closed,project,llm,3.00,0.00,,6.00,USD" in attachment.get_content()
    Grant.objects.filter(account__name="head@test.example").delete()
    send_at("2025-03-01T01:00Z")
    assert (len(mails), StatementSubscription.objects.exists()) == (1, False)


def test_a_statement_outlasts_a_mail_server_that_is_down_and_a_worker_that_dies(cast, send_at, smtp, monkeypatch):
    def die_after_sending(*args, **kwargs):
        send_email(*args, **kwargs)
        raise SystemExit

    send_at("2025-02-01T01:00Z")
    subscription = StatementSubscription.objects.get()
    assert "was not reached" in subscription.error
    with mail_server(smtp) as box:
        subscription.end_backoff()
        with monkeypatch.context() as patch:
            patch.setattr(statements, "send_email", die_after_sending)
            with pytest.raises(SystemExit):
                statements.send_statement(subscription.pk)
        for moment in "2025-02-01T01:01Z", "2025-02-01T02:00Z", "2025-02-01T03:00Z":
            send_at(moment)
    first, repeat = box.mails
    assert first.message["Message-ID"] == repeat.message["Message-ID"]


def test_the_page_starts_and_stops_the_emails_unless_there_is_no_mail_server(cast, smtp, settings):
    for choice, button in ("yes", "Stop the emails"), ("no", "Email it to me"):
        assert button in cast.head.browser.post("/statements/research/email/", {"subscribed": choice}, follow=True).text
    settings.EMAIL_HOST = ""
    refusal = cast.head.expect(409, "PATCH", "statements/research/email/", {"subscribed": True})
    assert "sends no email" in refusal["detail"]
