import pytest

from tenants.models import AuditEntry
from tests.support.queries import noted_queries
from turnwell import Client
from workloads.api import bulk_actions
from workloads.models import Workload
from workloads.services.bulk_actions import BULK_ACTIONS


def act(caller, action, query="", status=200, **body):
    return caller.expect(status, "POST", f"workloads/actions/{query}", {"action": action, **body})


def verdicts(report):
    return [
        (result["id"], result["status"], "" if result["done"] else result["detail"]) for result in report["results"]
    ]


@pytest.mark.parametrize(
    ("action", "statuses"),
    {
        "cancel": [200, 200, 409, 409, 409, 403, 404],
        "pause": [200, 409, 409, 409, 409, 403, 404],
        "resume": [409, 200, 409, 409, 409, 403, 404],
        "retry": [409, 409, 200, 200, 400, 409, 404],
        "delete": [409, 409, 200, 409, 200, 403, 404],
    }.items(),
)
def test_a_dry_run_changes_nothing_and_says_what_the_action_then_does(cast, action, statuses):
    keys = queued, paused, ended, needed, too_large = [cast.owner.submit() for _ in range(5)]
    cast.owner.act("pause", paused)
    for key in ended, needed, too_large:
        cast.owner.act("cancel", key)
    Workload.objects.filter(key=too_large).update(gpus=64)
    ids = [*keys, cast.teammate.submit(resume_from=needed), cast.outsider.submit(project="ranking")]
    entry_count = AuditEntry.objects.count()
    preview = act(cast.owner, action, "?dry_run=true", ids=ids)
    assert (preview["dry_run"], AuditEntry.objects.count()) == (True, entry_count)
    report = act(cast.owner, action, ids=[*ids, queued.upper()])
    assert verdicts(preview) == verdicts(report)
    assert [(result["id"], result["status"]) for result in report["results"]] == list(zip(ids, statuses, strict=True))
    retries = dict(Workload.objects.exclude(retry_of=None).values_list("retry_of__key", "key"))
    assert {result["id"]: result["retried_as"] for result in report["results"] if result["retried_as"]} == retries
    assert report["results"][-1]["name"] is None


def test_a_preview_takes_no_more_queries_for_more_workloads(cast):
    def query_count(action):
        with noted_queries() as queries:
            act(cast.lead, action, "?dry_run=true", filters={"project": "llm"})
        return sum("workloads_" in query for query in queries)

    counts = []
    for _ in range(2):
        cast.owner.submit()
        cast.owner.act("pause", cast.owner.submit())
        cast.owner.act("cancel", cast.owner.submit())
        counts.append({action: query_count(action) for action in BULK_ACTIONS if action != "retry"})
    assert counts[0] == counts[1]


def test_filters_take_the_newest_that_match_and_say_that_there_are_more(cast, live_server, monkeypatch):
    oldest, middle, newest = (cast.owner.submit(name="sweep") for _ in range(3))
    cast.owner.submit(name="other")
    monkeypatch.setattr(bulk_actions, "MAX_BULK_ROWS", 2)
    workloads = Client(live_server.url, cast.lead.token).workloads
    filters = {"q": "sweep", "state": "queued", "retried": False}
    assert [result.state for result in workloads.act("cancel", filters=filters, dry_run=True).results] == ["queued"] * 2
    for keys, more_match in ([newest, middle], True), ([oldest], False):
        report = workloads.act("cancel", filters=filters, comment="Bug")
        assert ([result.id for result in report.results], report.more_match) == (keys, more_match)
        assert {(result.state, "Bug" in result.detail) for result in report.results} == {("cancelled", True)}
    assert workloads.act("delete", oldest).results[0].done


def test_no_mistake_in_the_selection_widens_it(cast):
    key = cast.owner.submit()
    for body, field in (
        ({"ids": []}, "ids"),
        ({"ids": [key] * 501}, "ids"),
        ({"filters": {}}, "filters"),
        ({"filters": {"project": " "}}, "filters.project"),
        ({"filters": {"project": None}}, "filters.project"),
        ({"filters": {"limit": 1}}, "filters.limit"),
        ({"filters": {"stat": "failed"}}, "filters.stat"),
        ({"filters": {"since": "1d", "until": "2d"}}, "filters.until"),
    ):
        assert list(act(cast.owner, "cancel", status=400, **body)["errors"]) == [field], body
    for body in {}, {"ids": [key], "filters": {"state": "queued"}}:
        assert act(cast.owner, "cancel", status=400, **body)["detail"] == "Give either `ids` or `filters`."
    act(cast.owner, "cancel", "?dryrun=true", status=400, ids=[key])
    act(cast.owner, "cancel", "?project=vision", status=400, filters={"state": "queued"})
    act(cast.owner, "resume", status=400, ids=[key], comment="Lost")
    assert cast.owner.workload(key)["state"] == "queued"
