import json
from urllib.parse import urlencode

import pytest
from django.conf import settings

from experiments.models import Experiment, RegisteredModel
from portal.search import workloads as workload_search
from tenants.models import Scope
from tests.support.experiments import create
from tests.support.in_process_cli import run_cli
from tests.support.queries import noted_queries
from workloads.models import Workload


def found(caller, text, **query):
    results = caller.get(f"search/?{urlencode({'q': text, **query})}")["results"]
    return [f"{result['kind']} {result['name']}" for result in results]


def test_every_kind_is_found_but_only_by_those_who_may_see_it(cast):
    cast.admin.apply(
        departments=[{"name": "research", "title": "Zebra studies"}],
        projects=[{"name": "llm", "title": "Zebras that talk"}],
        pools=[{"name": "a40", "title": "Zebra rack"}],
        people=[{"email": "teammate@test.example", "title": "Zoe Zebra"}],
    )
    cast.owner.submit(name="train-zebra")
    experiment = create(cast.owner)
    Experiment.objects.update(name="zebra-sweep")
    RegisteredModel.objects.create(project=Scope.objects.get(name="llm"), name="zebranet")
    assert [name for name in found(cast.viewer, "ZEBRA") if "trial" not in name] == [
        "project llm",
        "department research",
        "pool a40",
        "person teammate@test.example",
        "workload train-zebra",
        "experiment zebra-sweep",
        "model zebranet",
    ]
    assert found(cast.outsider, "zebra") == found(cast.outsider, experiment) == []
    assert found(cast.viewer, "zebra", kind="Model") == ["model zebranet"]
    for caller in cast.viewer, cast.admin:
        for section in caller.browser.get("/search/?q=zebra").context["sections"]:
            for result in section.results:
                assert caller.browser.get(result.url).status_code == 200, result


def test_an_id_goes_straight_to_its_page_unless_that_is_hidden_or_deleted(cast):
    key, experiment = cast.owner.submit(name="mine"), create(cast.owner)
    assert cast.viewer.browser.get(f"/search/?q=+{key.upper()}").url == f"/workloads/{key}/"
    assert cast.viewer.browser.get(f"/search/?q={experiment}").url == f"/experiments/{experiment}/"
    assert cast.viewer.get(f"search/?q={key}")["results"] == [
        {
            "kind": "workload",
            "id": key,
            "name": "mine",
            "detail": "llm, by owner@test.example",
            "state": "queued",
            "url": f"{settings.PUBLIC_URL}/workloads/{key}/",
        }
    ]
    assert "Nothing that you may see matches" in cast.outsider.browser.get(f"/search/?q={key}").text
    cast.owner.act("cancel", key)
    cast.owner.expect(204, "DELETE", f"workloads/{key}/")
    assert found(cast.owner, key) == found(cast.owner, "mine") == []


def test_the_exact_name_comes_first_and_then_the_newest_also_among_older_workloads(cast, monkeypatch):
    monkeypatch.setattr(workload_search, "RECENT_WORKLOADS", 2)
    for name in "fit", "ab", "fit-1", "fit-2", "fit-3", "lab":
        cast.owner.submit(name=name)
    assert found(cast.owner, "Fit", kind="workload") == [f"workload fit{end}" for end in ("", "-3", "-2", "-1")]
    assert found(cast.owner, "fit", kind="workload", per_kind=3)[-1] == "workload fit-2"
    assert found(cast.owner, "ab", kind="workload") == ["workload ab", "workload lab"]
    assert found(cast.owner, "%", kind="workload") == []


def test_more_matches_cost_no_more_queries_and_lead_to_the_list(cast):
    def query_count():
        with noted_queries() as queries:
            cast.owner.browser.get("/search/suggestions/?q=<b>x")
        return sum("tenants_installation" not in query for query in queries)

    cast.owner.submit(name="<b>x0")
    query_count()  # this signs the browser in
    few = query_count()
    cast.owner.expect(201, "POST", "workloads/bulk/", [{"project": "llm", "name": "<b>x1", "command": "true"}] * 11)
    assert query_count() <= few
    page = cast.owner.browser.get("/search/?q=<b>x").text
    assert (Workload.objects.count(), page.count("&lt;b&gt;x1<"), "<b>x" in page) == (12, 10, False)
    assert '<a href="/workloads/?q=%3Cb%3Ex">More workloads</a>' in page


def test_pages_are_found_by_other_words_and_only_by_those_who_may_open_them(cast):
    assert found(cast.admin, "sso", kind="page") == ["page Security"]
    assert found(cast.head, "sso", kind="page") == []
    assert found(cast.owner, "pools", kind="page") == ["page Pools"]  # though their menu lacks it


def test_todays_failures_are_found_as_a_filtered_list(cast):
    page = cast.owner.browser.get("/search/?q=failed").text
    assert 'href="/workloads/?state=failed&amp;dated_by=ended&amp;since=today"' in page


@pytest.mark.parametrize(
    ("query", "field"), [("", "q"), ("q=a&kind=thing", "kind"), ("q=a&per_kind=51", "per_kind"), ("q=%01", "q")]
)
def test_a_bad_search_names_its_parameter(cast, query, field):
    assert list(cast.owner.expect(400, "GET", f"search/?{query}")["errors"]) == [field]


def test_the_command_searches(cast, live_server):
    key = cast.owner.submit(name="two words")
    row = run_cli(live_server, cast.owner, "search", "two", "words").splitlines()[1]
    assert row.split()[:5] == ["workload", key, "two", "words", "queued"]
    [project] = json.loads(run_cli(live_server, cast.owner, "search", "vis", "--kind", "project", "--json"))
    assert project["id"] == "vision"
