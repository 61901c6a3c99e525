"""What owners hear of their work's end, and what becomes of a notification once its subject is settled or gone."""

import pytest

from events.models import Notification
from events.notifying.links import dead_pages
from tenants.models import Account
from tests.portal.who_may import MORE
from tests.support.cast import Caller
from tests.support.clock import in_hours
from tests.support.experiments import Inside, create, trials
from tests.support.memory_backend import MemoryBackend
from workloads.models import Attempt, Workload
from workloads.services import approvals


@pytest.fixture
def backend(monkeypatch):
    return MemoryBackend(monkeypatch.setattr)


def details(caller, kind):
    return [row["detail"] for row in caller.get(f"notifications/?kind={kind}")["results"]][::-1]


def unread_requests(*callers):
    return [len(caller.get("notifications/?kind=approval_wanted&unread=true")["results"]) for caller in callers]


def test_only_those_who_ask_hear_of_success(cast, workers, backend):
    cast.owner.expect(200, "PATCH", "notifications/preferences/", {"succeeded": ["portal"]})
    cast.owner.submit(name="fit")
    cast.teammate.submit()
    backend.settle(workers)
    for attempt in Attempt.objects.all():
        backend.end(attempt)
    workers.send()
    assert details(cast.owner, "succeeded") == ["Workload fit has succeeded. Finished with exit code 0."]
    assert details(cast.teammate, "succeeded") == []


def test_a_search_tells_of_its_success_and_its_trials_do_not(cast, workers, backend):
    cast.owner.expect(200, "PATCH", "notifications/preferences/", {"succeeded": ["portal"]})
    key = create(cast.owner, {"name": "random", "max_trials": 2, "max_concurrent_trials": 2})
    backend.settle(workers)
    for attempt in Attempt.objects.all():
        Inside(attempt.workload.key).log(1, loss=1)
        backend.end(attempt)
    workers.look_at_everything()
    assert [trial["state"] for trial in trials(cast.owner, key)] == ["completed"] * 2
    workers.send()
    [detail] = details(cast.owner, "succeeded")
    assert detail.startswith("Experiment ")


def test_an_owner_hears_who_else_stopped_their_work_and_why(cast, workers, backend):
    robot = {"name": "robot", "role": "researcher", "project": "llm"}
    robot = Caller(cast.lead.expect(201, "POST", "service-accounts/", robot)["token"])
    key, own, robots = cast.owner.submit(name="fit"), cast.owner.submit(), robot.submit()
    backend.settle(workers)
    cast.lead.act("pause", key, comment="It fills the disk")
    cast.head.browser.post(f"/workloads/{key}/cancel/")  # while it is still stopping
    cast.owner.act("cancel", own)
    cast.lead.act("cancel", robots)
    backend.settle(workers)
    workers.send()
    assert details(cast.owner, "stopped") == [
        "Workload fit: Paused by lead@test.example: “It fills the disk”",
        "Workload fit: Cancelled by head@test.example.",
    ]
    assert details(cast.lead, "stopped") == []
    assert "the limit is 2,000" in cast.lead.act("pause", key, 400, comment="x" * 2001)["detail"]


def test_many_stops_are_one_notification_and_so_is_a_search(cast, workers):
    search = create(cast.owner, {"name": "random", "max_trials": 3})
    for number in range(6):
        cast.lead.act("cancel", cast.owner.submit(name=f"w{number}"), comment="Deadline")
    cast.lead.expect(200, "POST", f"experiments/{search}/pause/", {"comment": "Later"})
    workers.send()
    many, one = details(cast.owner, "stopped")
    assert many == (
        "6 workloads in project llm were stopped: w0, w1, w2 and 3 more. Cancelled by lead@test.example: “Deadline”"
    )
    assert one.endswith(": Paused by lead@test.example: “Later”")


def test_a_request_is_read_for_every_approver_however_it_ends(cast, workers):
    approvers = cast.lead, cast.head, cast.admin
    approved, withdrawn, expired = (cast.owner.submit(8) for _ in range(3))
    search = create(cast.owner, {"name": "random", "max_trials": 1}, resources={"slots_per_trial": 8})
    quota = cast.lead.expect(201, "POST", "quota-requests/", MORE)["id"]
    workers.send()
    assert unread_requests(*approvers) == [4, 5, 5]
    cast.lead.act("approve", approved)
    assert unread_requests(*approvers) == [3, 4, 4]  # before any event is published
    cast.owner.act("cancel", withdrawn)
    Workload.objects.filter(key=expired).update(approval_expires_at=in_hours(-1))
    approvals.expire(cast.admin.principal, Workload.objects.get(key=expired))
    cast.head.expect(200, "POST", f"quota-requests/{quota}/reject/")
    assert unread_requests(*approvers) == [1, 1, 1]
    cast.head.expect(200, "POST", f"experiments/{search}/reject/")
    assert unread_requests(*approvers) == [0, 0, 0]


def test_a_summary_is_read_with_its_last_request_and_a_change_with_its_workload(cast, workers):
    cast.admin.apply(projects=[{"name": "llm", "approval": {"above_gpus": 4, "priorities": ["high"]}}])
    keys = [cast.owner.submit(8) for _ in range(6)]
    workers.send()
    changed = cast.owner.submit()
    cast.owner.expect(200, "PATCH", f"workloads/{changed}/", {"priority": "high"})
    cast.owner.act("pause", changed)
    workers.send()
    for key in keys:
        assert unread_requests(cast.head) == [2]
        cast.lead.act("reject", key)
    assert unread_requests(cast.head) == [1]
    cast.owner.act("cancel", changed)
    workers.send()
    assert unread_requests(cast.head) == [0]


def test_a_deleted_workloads_notification_says_so(cast, workers, settings):
    key = cast.owner.submit(8, name="fit")
    cast.lead.act("reject", key)
    workers.send()
    cast.owner.expect(204, "DELETE", f"workloads/{key}/")
    [row] = cast.owner.get("notifications/")["results"]
    assert (row["subject_gone"], row["url"]) == (True, f"{settings.PUBLIC_URL}/notifications/")
    browser = cast.owner.browser
    page = browser.get("/notifications/").text
    assert ("has been deleted" in page, 'name="open"' in page) == (True, False)
    assert (
        "What that notification was about"
        in browser.post("/notifications/read/", {"open": row["id"]}, follow=True).text
    )
    assert "This workload was deleted" in browser.get(f"/workloads/{key}/").text  # as from an email
    assert "deleted" not in cast.outsider.browser.get(f"/workloads/{key}/").text


def test_every_kind_of_link_is_checked_and_follows_a_rename(cast, hook):
    hook()
    cast.lead.expect(201, "POST", "service-accounts/", {"name": "robot", "role": "researcher", "project": "llm"})
    quota = cast.lead.expect(201, "POST", "quota-requests/", MORE)["id"]
    search = create(cast.owner, {"name": "random", "max_trials": 1})
    robot = Account.objects.services().get().name
    living = ["/projects/llm/", "/webhooks/project.llm.own/", "/workloads/?project=llm&pool=h100"]
    living += [f"/quota-requests/{quota}/", f"/experiments/{search}/", f"/people/{cast.lead.account.pk}/"]
    living += [f"/service-accounts/{robot}/tokens/"]
    gone = ["/projects/old/", "/webhooks/project.llm.old/", "/quota-requests/0/", "/experiments/old/", "/people/0/"]
    gone += ["/service-accounts/old/tokens/", "/old/"]
    admin = cast.admin
    assert dead_pages(admin.principal, living + gone) == set(gone)

    home = admin.account.home
    Notification.objects.bulk_create(
        Notification(account=admin.account, scope=home, kind="access", page=page) for page in living
    )
    admin.expect(200, "POST", "projects/llm/rename/", {"name": "chat"})
    pages = list(Notification.objects.order_by("pk").values_list("page", flat=True))
    assert pages[:3] == ["/projects/chat/", "/webhooks/project.chat.own/", "/workloads/?project=chat&pool=h100"]
    assert [admin.browser.get(page).status_code for page in pages] == [200] * len(living)
