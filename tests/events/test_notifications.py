import pytest
from aiosmtpd.smtp import AuthResult

from events.models import NotificationChannel, PendingMessage
from events.recording.warnings import warn_of_budgets, warn_of_time_limits
from portal.settings import parsers
from tests.events.receivers import mail_server, tls_for
from tests.portal.who_may import MORE
from tests.support.cast import Caller
from tests.support.clock import hours_pass, in_hours
from tests.support.experiments import create
from tests.support.waiting import eventually
from workloads.models import Attempt

PREFERENCES = "notifications/preferences/"


def kinds(caller):
    return [each["kind"] for each in caller.get("notifications/")["results"]][::-1]


def to(mails, name):
    return [mail for mail in mails if mail.to == [f"{name}@test.example"]]


def test_those_who_may_decide_are_asked_and_the_requester_hears_how_it_went(cast, workers, mails, later, settings):
    key = cast.owner.submit(8, command="false", name="fit")
    cast.lead.expect(201, "POST", "quota-requests/", MORE)
    workers.send()
    assert {name: len(kinds(caller)) for name, caller in vars(cast).items() if kinds(caller)} == {
        "admin": 2,
        "head": 2,
        "lead": 1,
    }
    [mail] = to(mails, "lead")
    assert mail.message["Subject"].strip().startswith("[Turnwell] Workload fit: owner@test.example asks for approval")
    assert f"{settings.PUBLIC_URL}/workloads/{key}/" in mail.text
    cast.lead.act("approve", key)
    workers.until(key, "failed")
    workers.send()
    assert kinds(cast.owner) == ["approval_decided", "started", "failed"]
    [mail] = to(mails, "owner")
    assert mail.message["Subject"] == "[Turnwell] 2 notifications: approval decided, failed"
    later(hours=2)
    assert len(mails) == 4


def test_preemptions_time_limits_and_budgets_reach_those_whom_they_concern(cast, workers):
    robot = {"name": "robot", "role": "researcher", "project": "llm"}
    robot = Caller(cast.lead.expect(201, "POST", "service-accounts/", robot)["token"])
    workers.until(cast.owner.submit(8, project="vision", workers=2, pool="h100"), "running")
    workers.until(robot.submit(4, time_limit="10h"), "running")
    cast.admin.apply(departments=[{"name": "research", "budget": {"gpu_hours": 1, "when_spent": "warn"}}])
    hours_pass(9.5, live := Attempt.objects.filter(ended_at=None), "started_at")
    live.update(charge=100, admitted_at=in_hours(-0.1))
    warn_of_time_limits()
    warn_of_budgets()
    workers.lose_messages()
    workers.send()
    assert kinds(cast.owner) == ["started", "preempted", "budget"]
    assert kinds(cast.lead) == kinds(robot) == ["started", "about_to_time_out", "budget"]
    assert [kinds(each) for each in (cast.head, cast.teammate, cast.outsider)] == [["budget"], [], []]
    assert not PendingMessage.objects.exists()  # without a mail server, nothing leaves the portal


@pytest.mark.slow
def test_a_bulk_submission_is_one_message_and_a_stream_of_them_slows_down(cast, workers, mails, later):
    cast.owner.expect(
        201, "POST", "workloads/bulk/", [{"project": "llm", "command": "true", "resources": {"gpus": 8}}] * 60
    )
    workers.send()
    [row] = cast.lead.get("notifications/")["results"]
    assert (row["detail"][:42], row["url"][-11:]) == ("60 requests in project llm await approval:", "/approvals/")
    assert len(mails) == 3
    for each in cast.owner.get("workloads/?limit=14")["results"]:
        cast.lead.act("reject", each["id"])
        later(minutes=2)
    assert len(to(mails, "owner")) == 4  # at minutes 0, 2, 8 and 24
    later(hours=1)
    assert sum(mail.text.count("Rejected by") for mail in to(mails, "owner")) == 14


def test_a_pressing_kind_waits_five_minutes_at_most(cast, workers, mails, later):
    cast.owner.submit(8)
    workers.send()
    NotificationChannel.objects.update(streak=9, backoff_until=in_hours(1), check_at=in_hours(1))
    cast.owner.submit(8)
    later(minutes=4)
    assert len(to(mails, "lead")) == 1
    later(minutes=2)
    assert len(to(mails, "lead")) == 2


def test_a_search_speaks_for_its_trials(cast, workers):
    key = create(cast.owner, {"name": "random", "max_trials": 3}, entrypoint="false")
    eventually(lambda: workers.look_at_everything() or cast.owner.get(f"experiments/{key}/")["state"] == "failed")
    workers.send()
    rows = cast.owner.get("notifications/")["results"]
    assert [row["kind"] for row in rows] in (["failed", "started"], ["failed"])
    assert all(row["url"].endswith(f"/experiments/{key}/") for row in rows)


def test_what_people_type_adds_no_header_and_no_recipient(cast, workers, mails):
    key = cast.owner.submit(8, name="é\u2028Cc: a@evil.example")
    cast.lead.act("reject", key, comment="No\r\nBcc: b@evil.example\r\n\r\n.\r\nRCPT TO:<c@evil.example>")
    workers.send()
    [mail] = mails
    assert (mail.to, mail.message["Bcc"], mail.message["Cc"]) == (["owner@test.example"], None, None)
    assert "é Cc: a@evil.example: Rejected" in mail.message["Subject"]
    assert "RCPT TO:<c@evil.example>" in mail.text


def test_mail_waits_for_its_server_and_goes_over_tls_with_a_login(
    cast, workers, smtp, later, settings, tmp_path, monkeypatch
):
    tls = tls_for("localhost", tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", tls.path)
    settings.EMAIL_HOST, settings.EMAIL_USE_TLS = "localhost", True
    settings.EMAIL_HOST_USER, settings.EMAIL_HOST_PASSWORD = "portal", "wrong"
    cast.lead.act("reject", cast.owner.submit(8))
    workers.send()
    assert cast.owner.get(PREFERENCES)["email_error"] == "The mail server was not reached."

    def check(server, session, envelope, mechanism, login):
        return AuthResult(success=login.password == b"hunter2", handled=False)

    with mail_server(
        smtp, tls_context=tls.server, require_starttls=True, auth_required=True, authenticator=check
    ) as box:
        later(minutes=10)
        assert "refused the portal&#x27;s login" in cast.owner.browser.get(f"/{PREFERENCES}").text
        settings.EMAIL_HOST_PASSWORD = "hunter2"
        later(minutes=10)
    assert (len(box.mails), cast.owner.get(PREFERENCES)["email_error"]) == (1, "")


def test_each_person_chooses_and_their_slack_address_stays_secret(cast, workers, mails, hook, receiver):
    choice = {"approval_decided": ["Slack"], "started": [], "slack_url": f"{receiver.url}/hunter2"}
    saved = cast.owner.expect(200, "PATCH", PREFERENCES, choice)
    assert (saved["approval_decided"], saved["started"], saved["failed"]) == (
        ["slack"],
        [],
        ["portal", "email", "slack"],
    )
    cast.lead.act("reject", cast.owner.submit(8, name="fit"))
    workers.send()
    assert (mails, kinds(cast.owner), receiver.calls[0].path) == ([], [], "/hunter2")
    assert receiver.bodies[0]["text"].startswith("Workload fit: Rejected by lead@test.example. <http")
    assert "hunter2" not in str([saved, cast.admin.get("audit/"), cast.owner.browser.get(f"/{PREFERENCES}").text])

    narrow = Caller(cast.owner.expect(201, "POST", "tokens/", {"name": "narrow", "project": "vision"})["token"])
    narrow.expect(403, "PATCH", PREFERENCES, choice)
    assert "'portal', 'email' or 'slack'" in cast.owner.expect(400, "PATCH", PREFERENCES, {"failed": ["sms"]})["detail"]
    assert cast.owner.expect(200, "PATCH", PREFERENCES, {"started": None})["started"] == ["portal"]
    cast.owner.browser.post(f"/{PREFERENCES}", {"failed": ["email"]})
    saved = cast.owner.get(PREFERENCES)
    assert (saved["failed"], saved["budget"], saved["slack"]) == (["email"], [], f"{receiver.url}/…")
    cast.owner.browser.post(f"/{PREFERENCES}", {"forget_slack": ""})
    assert cast.owner.get(PREFERENCES)["slack"] is None


def test_notifications_are_counted_until_read_and_only_by_their_owner(cast, workers):
    keys = [cast.owner.submit(8) for _ in range(3)]
    workers.send()
    browser, ids = cast.lead.browser, [each["id"] for each in cast.lead.get("notifications/")["results"]]
    assert 'Notifications<span class="count">3<' in browser.get("/pools/").text
    assert cast.head.expect(200, "POST", "notifications/read/", {"ids": ids}) == {"read": 0, "unread": 3}
    assert cast.lead.expect(200, "POST", "notifications/read/", {"ids": []}) == {"read": 0, "unread": 3}
    assert cast.lead.expect(200, "POST", "notifications/read/", {"ids": ids[:1]}) == {"read": 1, "unread": 2}
    assert browser.post("/notifications/read/", {"open": ids[2]}).url == f"/workloads/{keys[0]}/"
    assert [each["id"] for each in cast.lead.get("notifications/?unread=true")["results"]] == [ids[1]]
    cast.lead.expect(400, "POST", "notifications/read/", {"ids": ["first"]})
    assert cast.lead.expect(200, "POST", "notifications/read/") == {"read": 1, "unread": 0}


def test_who_loses_a_role_or_their_account_is_told_nothing_more(cast, workers, smtp, later):
    cast.owner.submit(8)
    workers.send()
    cast.admin.apply(people=[{"email": "lead@test.example", "roles": []}])
    cast.admin.expect(200, "PATCH", "people/head@test.example/", {"active": False})
    with mail_server(smtp) as box:
        later(hours=1)
    assert ([mail.to for mail in box.mails], kinds(cast.lead)) == ([["admin@test.example"]], [])
    assert not PendingMessage.objects.exists()


def test_the_mail_settings_ask_for_tls_unless_told_otherwise():
    for url, expected in {
        "smtp://me%40a:p%2F@mail.example": ("mail.example", 587, "me@a", "p/", True, False),
        "smtps://mail.example": ("mail.example", 465, "", "", False, True),
        "smtp://mail.example:25?tls=none": ("mail.example", 25, "", "", False, False),
        "smtp://localhost:25": ("localhost", 25, "", "", False, False),
    }.items():
        assert parsers.parse_smtp_url(url) == expected
    for parse, text in (
        (parsers.parse_smtp_url, "mail.example"),
        (parsers.parse_smtp_url, "smtp://mail.example?tls=no"),
        (parsers.parse_sender, "Turnwell"),
        (parsers.parse_sender, "a@b.example\nBcc: c@d.example"),
    ):
        with pytest.raises(ValueError):  # noqa: PT011
            parse(text)
