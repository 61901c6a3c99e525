"""Somebody who gets their first role is emailed, and whoever gave it is told what comes next."""

import re
from datetime import timedelta

from django.test import Client
from django.utils import timezone

from events.models import InvitationEmail
from tenants.models import Account, SignInLink
from tests.events.receivers import mail_server
from tests.support.forms import send_form
from tests.support.html import compact
from tests.support.in_process_cli import run_cli

NEW = "new@partner.example"
PROVIDER = {"name": "company", "domains": "partner.example", "issuer": "https://sso.example", "client_id": "x"}


def invite(caller, email=NEW, role="researcher"):
    return caller.expect(201, "POST", "grants/", {"email": email, "role": role, "project": "llm"})["next_step"]


def link_in(mail):
    return re.search(r"/sign-in/\?code=\S+", mail.text)[0]


def page_of(cast, email=NEW):
    return compact(cast.admin.browser.get(f"/people/{Account.objects.get(name=email).pk}/").text)


def test_somebody_with_sso_gets_one_email_that_says_where_to_sign_in(cast, workers, mails, settings):
    cast.admin.apply(providers=[PROVIDER], access={"passwords": True})
    grant = {"email": "dry@partner.example", "role": "viewer", "project": "llm"}
    cast.lead.expect(200, "POST", "grants/?dry_run=true", grant)
    how = f"They sign in at {settings.PUBLIC_URL} with that address, through SSO."
    assert invite(cast.lead) == f"An invitation is on its way by email. {how}"
    assert invite(cast.lead, role="viewer") == f"They were invited earlier, and have not signed in yet. {how}"
    workers.send()
    workers.send()
    [mail] = mails
    assert (mail.to, mail.message["Subject"]) == ([NEW], "[Turnwell] lead@test.example has invited you")
    assert "as researcher in project llm and viewer in project llm." in mail.text
    assert (f"{settings.PUBLIC_URL}/" in mail.text, SignInLink.objects.count()) == (True, 0)
    assert "Their invitation was emailed" in page_of(cast)


def test_only_an_administrators_invitation_holds_a_link_which_leads_to_a_password(cast, workers, mails):
    cast.admin.apply(access={"passwords": True})
    assert "admin@test.example can make one" in invite(cast.lead, "other@partner.example")
    assert "Its link signs them in" in invite(cast.admin)
    workers.send()
    by_recipient = {mail.to[0]: mail for mail in mails}
    assert "code=" not in by_recipient["other@partner.example"].text
    assert "admin@test.example can make one" in by_recipient["other@partner.example"].text
    assert Client().get(link_in(by_recipient[NEW]), follow=True).context["title"] == "Set a password"
    assert Client().get(link_in(by_recipient[NEW])).status_code == 400
    assert invite(cast.admin, role="viewer") == ""
    cast.admin.expect(409, "POST", f"people/{NEW}/invite/")


def test_a_corrected_or_repeated_invitation_ends_the_earlier_link(cast, workers, mails, live_server):
    cast.admin.apply(access={"passwords": True})
    invite(cast.admin, "typo@partner.example")
    workers.send()
    cast.admin.expect(200, "POST", "people/typo@partner.example/rename/", {"name": NEW})
    workers.send()
    assert Client().get(link_in(mails[0])).status_code == 400
    assert run_cli(live_server, cast.admin, "person", "invite", NEW) == f"{NEW} is sent the invitation again.\n"
    workers.send()
    assert [mail.to for mail in mails] == [["typo@partner.example"], [NEW], [NEW]]
    assert [Client().get(link_in(mail)).status_code for mail in mails[1:]] == [400, 302]


def test_a_site_file_invites_its_new_members_and_waits_for_the_mail_server(cast, workers, smtp):
    cast.admin.apply(access={"passwords": True})
    people = [{"email": NEW, "roles": [{"role": "viewer"}]}, {"email": "roleless@partner.example", "title": "None"}]
    assert f"This sends an invitation by email to {NEW}." in cast.admin.apply(people=people)["warnings"]
    workers.send()
    assert "has not been sent yet. The mail server was not reached." in page_of(cast)
    assert not SignInLink.objects.exists()
    past = timezone.now() - timedelta(seconds=1)
    InvitationEmail.objects.update(backoff_until=past, check_at=past)
    with mail_server(smtp) as box:
        workers.send()
    assert [mail.to for mail in box.mails] == [[NEW]]


def test_without_a_mail_server_the_inviter_is_told_to_pass_it_on(cast):
    saved = send_form(cast.admin, "/new/member/", email=NEW, scope="project:llm")
    page = cast.admin.browser.get(saved.url).text
    assert "This portal sends no email, so tell them yourself." in page
    assert "they need a one-time sign-in link. Make one on their page under People" in page
    assert "TURNWELL_SMTP_URL" in cast.admin.expect(409, "POST", f"people/{NEW}/invite/")["detail"]
    assert not InvitationEmail.objects.exists()
