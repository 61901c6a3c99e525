import json
import sys
from datetime import timedelta

import pytest
from django.utils import timezone

from events.models import Notification
from portal.models import WhatIf
from portal.whatif import runner
from quotas.models import Pool, Quota, QuotaRequest
from tenants.models import AuditEntry
from tests.support.history import ran
from tests.support.in_process_cli import run_cli
from tests.support.what_ifs import contended_past, replay_in_process
from turnwell import Client
from turnwell.errors import Unsuccessful
from workloads.models import Workload
from workloads.models.relations import PoolChoice

MORE_NODES = {"pools": [{"name": "h100", "nodes": 6}]}


def quota_of(section, name, **values):
    return {section: [{"name": name, "quota": {"h100": values}}]}


def ask(caller, changes):
    return caller.expect(201, "POST", "what-ifs/", changes)["id"]


def answered(caller, changes):
    key = ask(caller, changes)
    replay_in_process(key)
    what_if = caller.get(f"what-ifs/{key}/")
    assert what_if["state"] == "succeeded", what_if["error"]
    return what_if


def act(caller, what_if, action, status=200, **body):
    return caller.expect(status, "POST", f"what-ifs/{what_if['id']}/{action}/", body)


def saved(name):
    return Quota.objects.values_list("guaranteed", "limit").get(scope__name=name, pool__name="h100")


def verdicts(what_if):
    return {project["name"]: project["verdict"] for project in what_if["answer"]["projects"]}


def test_a_worker_replays_in_a_process_of_its_own_and_changes_nothing(cast, workers):
    contended_past()
    key = ask(cast.admin, MORE_NODES | {"last": "1d"})
    assert cast.admin.get(f"what-ifs/{key}/")["state"] == "queued"
    workers.deliver()
    what_if = cast.admin.get(f"what-ifs/{key}/")
    assert (what_if["state"], what_if["progress"]) == ("succeeded", 100)
    assert what_if["changes"] == ["Pool h100: nodes from 2 to 6"]
    waits = {project["name"]: project["after"]["mean_wait_s"] for project in what_if["answer"]["projects"]}
    assert waits == {"llm": 1800, "vision": 1800, "ranking": 0}  # the limit of research lets two jobs run at once
    assert (what_if["answer"]["before"]["mean_wait_s"], what_if["answer"]["after"]["mean_wait_s"]) == (3600, 1200)
    assert what_if["conclusion"].endswith("and no project would have lost.")
    assert Pool.objects.get(name="h100").node_count == 2


def test_a_project_whose_jobs_no_longer_fit_loses_although_they_no_longer_wait(cast):
    contended_past()
    what_if = answered(cast.admin, quota_of("projects", "vision", limit=4))
    assert verdicts(what_if)["vision"] == "loses"
    assert what_if["conclusion"].endswith("and vision would have lost (2 of its jobs could not have run).")


def test_a_loss_despite_more_nodes_is_explained_by_the_limits_over_that_project(cast):
    contended_past()
    assert answered(cast.admin, MORE_NODES)["answer"]["explanation"] == ""
    what_if = answered(cast.head, MORE_NODES | quota_of("projects", "vision", limit=4))
    limits = "Nodes raise no limit, such as 16 for department research in h100 and 4 for project vision in h100."
    assert what_if["answer"]["explanation"].endswith(limits)
    assert limits in cast.head.browser.get(WhatIf.objects.get(pk=what_if["id"]).url).text


def test_only_the_period_and_the_pools_that_share_work_with_the_change_are_replayed(cast):
    day = timezone.now().replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=3)
    for offset, pool in (-1, "h100"), (0, "h100"), (0, "a40"), (1, "h100"):
        start = day + timedelta(days=offset, hours=1)
        ran(start, start + timedelta(hours=1), project="vision", pool=pool)
    period = {"since": f"{day:%Y-%m-%d}", "until": f"{day + timedelta(days=1):%Y-%m-%d}"}
    assert answered(cast.admin, MORE_NODES | period)["answer"]["before"]["jobs"] == 1
    in_a40 = Workload.objects.get(pool__name="a40")
    for position, pool in enumerate(Pool.objects.order_by("name")):
        PoolChoice.objects.create(workload=in_a40, position=position, pool=pool)
    Workload.objects.filter(pk=in_a40.pk).update(has_pool_choices=True)
    assert answered(cast.admin, MORE_NODES | period)["answer"]["before"]["jobs"] == 2


def test_a_head_learns_nothing_of_other_branches_and_an_administrator_sees_them_all(cast):
    contended_past()
    what_if = answered(cast.head, MORE_NODES)
    assert (set(verdicts(what_if)), what_if["answer"]["before"]["jobs"]) == ({"llm", "vision"}, 4)
    assert what_if["conclusion"].startswith("In department research,")
    for text in json.dumps(what_if), cast.head.browser.get(f"/what-if/{what_if['id']}/").text:
        assert "ranking" not in text
        assert "In the whole site" not in text
    for_administrator = cast.admin.get(f"what-ifs/{what_if['id']}/")
    assert "ranking" in verdicts(for_administrator)
    assert for_administrator["answer"]["site_conclusion"].startswith("In the whole site,")

    cast.head.expect(404, "GET", f"what-ifs/{ask(cast.admin, MORE_NODES)}/")
    assert [row["id"] for row in cast.head.get("what-ifs/")["results"]] == [what_if["id"]]
    refusal = cast.head.expect(400, "POST", "what-ifs/", quota_of("projects", "ranking", guaranteed=0))
    assert "does not exist" in refusal["detail"]


def test_a_head_is_not_told_what_the_department_above_has_left(cast):
    cast.admin.apply(
        departments=[
            {"name": "company", "quota": {"h100": {"guaranteed": 16, "limit": 16}, "a40": {"guaranteed": 8}}},
            *({"name": name, "parent": "company"} for name in ("research", "product")),
        ]
    )
    contended_past()
    what_if = answered(cast.head, quota_of("departments", "research", guaranteed=16))
    assert "product" not in json.dumps(what_if)
    cast.head.expect(403, "POST", "what-ifs/", quota_of("departments", "company", guaranteed=20))
    assert "Department company is guaranteed 16" in act(cast.admin, what_if, "apply", 409)["detail"]


def test_a_head_of_two_departments_names_one_where_the_changes_do_not(cast):
    grant = {"email": "head@test.example", "role": "department-admin", "department": "product"}
    cast.admin.expect(201, "POST", "grants/", grant)
    assert "product, research" in cast.head.expect(400, "POST", "what-ifs/", MORE_NODES)["errors"]["department"][0]
    assert answered(cast.head, quota_of("projects", "ranking", weight=2))["department"] == "product"
    assert answered(cast.head, MORE_NODES | {"department": "research"})["department"] == "research"


def test_bad_input_names_its_field(cast):
    for changes, field, words in [
        ({}, "", "Nothing differs"),
        (quota_of("projects", "llm", guaranteed=8), "", "Nothing differs"),
        (quota_of("projects", "llm", guaranteed=9), "projects.0.quota.h100.guaranteed", "add up to 13"),
        (quota_of("projects", "llm", limit=2), "projects.0.quota.h100.limit", "under the guarantee"),
        ({"projects": [{"name": "llm", "quota": {"h10": {}}}]}, "projects.0.quota.h10", "Did you mean 'h100'"),
        ({"pools": [{"name": "h100", "nodes": 0}]}, "pools.0.nodes", "from 1 to"),
        (MORE_NODES | {"last": "100d"}, "last", "at most 92 days"),
        (MORE_NODES | {"since": "2999-01-01"}, "since", "in the past"),
    ]:
        detail = cast.admin.expect(400, "POST", "what-ifs/", changes)["detail"]
        assert (detail.startswith(field), words in detail) == (True, True), detail
    assert not WhatIf.objects.exists()


def test_temporary_quota_stays_on_top_of_a_changed_quota(cast):
    temporary = {"department": "product", "pool": "h100", "gpus": 4, "ends_at": "2999-01-01"}
    cast.admin.apply(departments=[{"name": "product", "quota": {"h100": {"limit": 4}}}])
    cast.admin.expect(201, "POST", "temporary-quotas/", temporary)
    contended_past()
    what_if = answered(cast.admin, quota_of("departments", "product", weight=2))
    assert what_if["answer"]["after"]["jobs"] == 6  # those of ranking need the limit of 4 and 4 more


def test_replays_take_turns_and_each_person_has_a_limit(cast, workers):
    keys = [ask(cast.head, MORE_NODES) for _ in range(3)]
    assert "limit of 3" in cast.head.expect(409, "POST", "what-ifs/", MORE_NODES)["detail"]
    WhatIf.objects.filter(pk__in=keys[:2]).update(state="running", heartbeat_at=timezone.now())
    workers.deliver()
    runner.sweep_what_ifs()
    assert (WhatIf.objects.get(pk=keys[2]).state, workers.take()) == ("queued", None)
    cast.head.expect(200, "POST", f"what-ifs/{keys[0]}/cancel/")
    runner.sweep_what_ifs()
    assert workers.take()


def test_a_replay_whose_worker_has_died_fails_and_old_answers_go(cast):
    silent, old = ask(cast.admin, MORE_NODES), ask(cast.admin, MORE_NODES)
    WhatIf.objects.filter(pk=silent).update(state="running", heartbeat_at=timezone.now() - timedelta(minutes=2))
    WhatIf.objects.filter(pk=old).update(state="succeeded", created_at=timezone.now() - timedelta(days=91))
    runner.sweep_what_ifs()
    [what_if] = cast.admin.get("what-ifs/")["results"]
    assert (what_if["id"], what_if["state"]) == (silent, "failed")
    assert "worker that ran this replay stopped" in cast.admin.browser.get(f"/what-if/{silent}/").text


def test_cancelling_ends_the_process_and_keeps_its_progress(cast, monkeypatch):
    endless = "import signal; print('{\"done\": 0.5}', flush=True); signal.pause()"
    monkeypatch.setattr(runner, "_REPLAY_COMMAND", (sys.executable, "-Sc", endless))
    monkeypatch.setattr(runner, "HEARTBEAT_SECONDS", 0.01)
    key = ask(cast.admin, MORE_NODES)

    def cancel_once_half_done():
        if WhatIf.objects.get().progress > 50:
            cast.admin.expect(200, "POST", f"what-ifs/{key}/cancel/")

    monkeypatch.setattr(runner, "release_connection", cancel_once_half_done)
    runner.run_what_if(int(key))  # it returns only once the process has ended
    assert WhatIf.objects.values_list("state", "progress").get() == ("cancelled", 54)


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("MAX_JOBS", 5, "limit of 5 jobs"),
        ("MAX_MINUTES", 0, "limit of 0 minutes"),
        ("_REPLAY_COMMAND", (sys.executable, "-Sc", "import os; os.kill(os.getpid(), 9)"), "was killed"),
    ],
)
def test_a_replay_that_cannot_end_says_why(cast, workers, monkeypatch, name, value, words):
    contended_past()
    monkeypatch.setattr(runner, name, value)
    key = ask(cast.admin, MORE_NODES)
    workers.deliver()
    what_if = cast.admin.get(f"what-ifs/{key}/")
    assert (what_if["state"], words in what_if["error"]) == ("failed", True)
    assert "has no answer" in act(cast.admin, what_if, "apply", 409)["detail"]


def test_applying_has_a_preview_and_moves_gpus_and_adds_nodes_in_one_audited_change(cast):
    projects = [{"name": name, "quota": {"h100": {"guaranteed": gpus}}} for name, gpus in (("vision", 8), ("llm", 4))]
    what_if = answered(cast.admin, MORE_NODES | {"projects": projects})
    cast.admin.expect(200, "POST", "projects/llm/rename/", {"name": "language"})
    assert cast.admin.expect(200, "POST", f"what-ifs/{what_if['id']}/apply/?dry_run=true", {})["dry_run"]
    assert saved("vision") == (4, None)
    applied = act(cast.admin, what_if, "apply")
    assert (applied["applied_by"], applied["may_apply"]) == ("admin@test.example", False)
    assert (saved("vision"), saved("language"), Pool.objects.get(name="h100").node_count) == ((8, None), (4, 12), 6)
    change = AuditEntry.objects.filter(request_id=AuditEntry.objects.get(action="what-if.apply").request_id)
    assert sorted(change.values_list("action", flat=True)) == ["pool.update", *["quota.update"] * 2, "what-if.apply"]
    assert "made already" in act(cast.admin, what_if, "apply", 409)["detail"]


def test_a_change_since_the_replay_is_noticed_and_is_not_undone(cast):
    what_if = answered(cast.head, quota_of("projects", "llm", guaranteed=6))
    cast.admin.apply(**quota_of("departments", "product", guaranteed=5))
    assert cast.head.get(f"what-ifs/{what_if['id']}/")["changed_since"] == []
    cast.admin.apply(**quota_of("projects", "llm", limit=10))
    assert "Project llm in h100: limit from 12 to 10" in act(cast.head, what_if, "apply", 409)["detail"]
    act(cast.head, what_if, "apply", even_if_changed=True)
    assert saved("llm") == (6, 10)


def test_a_change_to_a_project_that_has_gone_cannot_be_made(cast):
    what_if = answered(cast.head, quota_of("projects", "llm", guaranteed=6))
    cast.admin.expect(204, "DELETE", "projects/vision/")
    cast.admin.apply(projects=[{"name": "llm", "archived": True}])
    assert "llm has been archived" in act(cast.head, what_if, "apply", 409, even_if_changed=True)["detail"]
    assert "Make the change" not in cast.head.browser.get(f"/what-if/{what_if['id']}/").text


def test_a_head_asks_for_more_and_hands_it_on_once_that_is_approved(cast):
    more = quota_of("departments", "research", guaranteed=14) | quota_of("projects", "vision", guaranteed=6)
    what_if = answered(cast.head, more)
    assert (what_if["may_apply"], what_if["may_request"]) == (False, True)
    act(cast.head, what_if, "apply", 403)
    [key] = act(cast.head, what_if, "request", justification="A <b>deadline")["quota_requests"]
    for page in "/approvals/", f"/quota-requests/{key}/":
        text = cast.admin.browser.get(page).text
        assert (f'href="/what-if/{what_if["id"]}/"' in text, "A &lt;b&gt;deadline<br>" in text) == (True, True)
    act(cast.head, what_if, "request", 409)
    request = cast.admin.expect(200, "POST", f"quota-requests/{key}/approve/", {})
    assert (request["department"], request["more"]) == ("research", 2)
    assert request["justification"].startswith("A <b>deadline\n\nDepartment research in h100: guaranteed from 12")
    assert act(cast.head, what_if, "apply")["changed_since"] == []
    assert (saved("research"), saved("vision")) == ((14, 18), (6, None))


def test_a_request_cannot_be_granted_on_top_of_the_change_itself(cast):
    what_if = answered(cast.head, quota_of("departments", "research", guaranteed=14))
    act(cast.head, what_if, "request")
    act(cast.admin, what_if, "apply")
    assert (QuotaRequest.objects.get().state, saved("research")[0]) == ("approved", 14)


def test_administrators_are_notified_of_what_no_quota_request_can_hold(cast):
    what_if = answered(cast.head, MORE_NODES | quota_of("departments", "research", limit=24))
    assert act(cast.head, what_if, "request")["quota_requests"] == []
    notification = Notification.objects.get(kind="quota")
    assert (notification.account, notification.page) == (cast.admin.account, f"/what-if/{what_if['id']}/")
    assert "Pool h100: nodes from 2 to 6" in notification.detail
    act(cast.head, what_if, "request", 409)
    assert not cast.admin.get("notifications/")["results"][0]["subject_gone"]
    cast.head.expect(204, "DELETE", f"what-ifs/{what_if['id']}/")
    assert cast.admin.get("notifications/")["results"][0]["subject_gone"]


def test_on_kubernetes_only_an_autoscaled_pool_gets_its_nodes(cast, settings):
    what_if = answered(cast.admin, MORE_NODES)
    settings.LOCAL_BACKEND = False
    assert "finds the nodes of h100 in its cluster" in act(cast.admin, what_if, "apply", 409)["detail"]
    Pool.objects.filter(name="h100").update(max_nodes=3)
    act(cast.admin, what_if, "apply", even_if_changed=True)
    assert Pool.objects.get(name="h100").max_nodes == 6


def test_the_command_asks_shows_applies_and_deletes(cast, live_server):
    def turnwell(caller, *arguments):
        return run_cli(live_server, caller, "what-if", *arguments)

    contended_past()
    key = turnwell(cast.head, "run", "project.vision.h100.limit=4", "--last", "1d", "--no-wait").strip()
    assert "The replay is queued" in turnwell(cast.head, "show", key)
    replay_in_process(key)
    report = turnwell(cast.head, "show", key)
    assert "  Project vision in h100: limit from none to 4\n" in report
    assert "vision would have lost (2 of its jobs could not have run)." in report
    assert "vision would have lost" in turnwell(cast.head, "list")
    turnwell(cast.head, "apply", key, "--yes")
    assert saved("vision") == (4, 4)
    turnwell(cast.head, "delete", key)
    assert cast.head.browser.get(f"/what-if/{key}/").url == "/what-if/"


def test_the_sdk_waits_for_an_answer_and_raises_without_one(cast, live_server):
    contended_past()
    with Client(live_server.url, cast.head.token) as client:
        first, second = (client.what_ifs.create(**MORE_NODES) for _ in range(2))
        with pytest.raises(TimeoutError):
            client.what_ifs.wait(first, timeout=0)
        replay_in_process(first.id)
        assert client.what_ifs.wait(first).answer.after.mean_wait_s == 1800
        assert client.what_ifs.request(first, "More work is coming").requested_at
        client.what_ifs.cancel(second)
        with pytest.raises(Unsuccessful, match="was cancelled"):
            client.what_ifs.wait(second)
