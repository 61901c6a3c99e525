"""An archived department or project looks archived, keeps no request pending, and offers nothing that would fail."""

import re

from quotas.models import QuotaRequest
from quotas.services.requests import expire_requests_and_temporary_quota
from tenants.models import Scope
from tests.portal.who_may import MORE
from tests.support.experiments import create
from tests.support.html import compact
from tests.support.in_process_cli import run_cli


def test_archiving_a_department_cancels_the_requests_inside_it_and_tells_the_requester(cast):
    inside = cast.lead.expect(201, "POST", "quota-requests/", MORE)["id"]
    elsewhere = cast.outsider.expect(201, "POST", "quota-requests/", MORE | {"project": "ranking"})["id"]
    cast.admin.expect(200, "PATCH", "departments/research/?dry_run=true", {"archived": True})
    assert cast.admin.get(f"quota-requests/{inside}/")["state"] == "pending"
    cast.admin.expect(200, "PATCH", "departments/research/", {"archived": True})
    states = [cast.admin.get(f"quota-requests/{key}/")["state"] for key in (inside, elsewhere)]
    assert states == ["cancelled", "pending"]
    [notice] = cast.lead.get("notifications/")["results"]
    assert notice["detail"] == "Your request for 1 more in h100 for llm is cancelled. Project llm was archived."


def test_a_request_that_an_earlier_release_left_pending_is_cancelled_by_the_sweep(cast):
    cast.lead.expect(201, "POST", "quota-requests/", MORE)
    Scope.objects.filter(name="llm").update(archived=True)
    expire_requests_and_temporary_quota()
    assert QuotaRequest.objects.get().state == "cancelled"


def test_an_archived_branch_offers_nothing_new_and_says_who_can_restore_it(cast, settings):
    settings.LOCAL_BACKEND = False
    cast.admin.expect(200, "PATCH", "departments/research/", {"archived": True})
    for address in "/departments/research/", "/projects/llm/":
        content = cast.admin.browser.get(address).text.partition("<main")[2]
        assert re.findall(r'"(/new/[^"]*|[^"]*/kubeconfig/)"', content) == []
    assert "Restore it under Edit" in cast.admin.browser.get("/departments/research/").text
    assert "admin@test.example</a> can restore it" in compact(cast.head.browser.get("/departments/research/").text)
    assert "research</a> has to be restored first" in compact(cast.admin.browser.get("/projects/llm/").text)
    assert "archived" not in cast.admin.browser.get("/projects/llm/edit/").context["form"].fields


def test_the_work_of_an_archived_project_is_not_offered_to_run_again(cast, workers):
    key, experiment = cast.owner.submit(), create(cast.owner)
    cast.owner.act("cancel", key)
    cast.owner.expect(200, "POST", f"experiments/{experiment}/cancel/")
    workers.look_at_everything()

    def offers():
        pages = (
            cast.owner.browser.get(f"/workloads/{key}/").text
            + cast.owner.browser.get(f"/experiments/{experiment}/").text
        )
        return [offer in pages for offer in (f"{key}/retry/", f"/workloads/new/?from={key}", f"{experiment}/fork/")]

    assert offers() == [True] * 3
    cast.admin.expect(200, "PATCH", "projects/llm/", {"archived": True})
    assert offers() == [False] * 3


def test_the_list_of_projects_shows_no_guarantee_for_an_archived_one(cast, live_server):
    cast.admin.expect(200, "PATCH", "projects/llm/", {"archived": True})
    llm, ranking, _ = run_cli(live_server, cast.admin, "project", "list").splitlines()[1:]
    assert (llm.split()[-2:], ranking.split()[-3:]) == (["-", "archived"], ["h100", "4", "-"])
