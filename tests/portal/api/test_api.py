"""What holds for every route."""

import pytest
from django.core.cache import cache
from django.core.management import call_command
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

LISTS = (
    "workloads",
    "environments",
    "presets",
    "departments",
    "projects",
    "pools",
    "nodes",
    "clusters",
    "people",
    "grants",
    "service-accounts",
    "usage",
)
PAGES = (
    "/",
    "/workloads/",
    "/workloads/new/",
    "/approvals/",
    "/organisation/",
    "/pools/",
    "/environments/",
    "/presets/",
    "/new/member/",
)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"{", "not valid JSON"),
        (b"\xff\xfe{", "not valid JSON"),
        (b"[]", "Expected a mapping"),
        (b"null", "Expected a mapping"),
        (b'{"name": "a", "name": "b"}', "given twice"),
        (b'{"name": "\\ud800", "\\ud800": 1}', "name"),
        (b'{"a": ' + b"9" * 5000 + b"}", "not valid JSON"),
        (b"[" * 40 + b"]" * 40, "nested deeper"),
        (b"[" * 100_000, "nested deeper"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_malformed_body_is_a_400_problem(cast, body, words):
    for method, path in ("POST", "workloads/"), ("POST", "projects/"), ("PATCH", "pools/h100/"), ("POST", "site/"):
        assert words in cast.admin.expect(400, method, path, body)["detail"]


def test_errors_outside_the_views_are_problems_too(cast):
    cast.admin.expect(404, "GET", "nothing/")
    cast.admin.expect(404, "GET", "workloads/nothing/")
    cast.admin.expect(404, "DELETE", f"grants/{'9' * 30}/")
    cast.admin.expect(405, "PUT", "projects/llm/", {})
    cast.admin.expect(400, "GET", "projects/a%00/")
    assert "end with a slash" in cast.admin.expect(404, "POST", "workloads", {})["detail"]
    form = Client().post(
        "/api/v1/workloads/", {"project": "llm"}, headers={"Authorization": f"Bearer {cast.admin.token}"}
    )
    assert (form.status_code, form["Content-Type"]) == (415, "application/problem+json")


def test_too_many_requests_are_refused_with_a_time_to_wait(cast, settings):
    settings.API_REQUESTS_PER_MINUTE = 2
    refused = next(response for _ in range(6) if (response := cast.owner.call("GET", "me/")).status_code != 200)
    assert (refused.status_code, 0 < int(refused["Retry-After"]) <= 60) == (429, True)
    cast.teammate.get("me/")


def test_an_outsider_learns_nothing_of_another_branch(cast):
    cast.lead.apply(
        environments=[{"name": "llm-env", "project": "llm"}], presets=[{"name": "llm-size", "project": "llm"}]
    )
    cast.lead.expect(201, "POST", "service-accounts/", {"name": "llm-bot", "role": "viewer", "project": "llm"})
    key = cast.owner.submit(8, name="llm-run")
    seen = [str(cast.outsider.get(f"{kind}/")) for kind in LISTS] + [
        cast.outsider.browser.get(page).text for page in PAGES
    ]
    for wrong in {"project": "lm"}, {"pool": "a4"}, {"environment": "lm-env"}, {"resources": "lm-size"}:
        seen.append(str(cast.outsider.expect(400, "POST", "workloads/", {"project": "ranking", **wrong})))
    seen.append(str(cast.outsider.expect(404, "GET", "projects/lm/")))
    for secret in key, "llm", "vision", "a40", "owner@", ">research<", "'research'":
        assert [text for text in seen if secret in text] == []

    for path in f"workloads/{key}/", f"workloads/{key}/logs/", "projects/llm/", "environments/llm-env/":
        cast.outsider.expect(404, "GET", path)
        assert cast.outsider.browser.get(f"/{path}").status_code == 404
    for action in "cancel", "retry", "approve":
        cast.outsider.act(action, key, 404)
        assert cast.outsider.browser.post(f"/workloads/{key}/{action}/").status_code == 404


@pytest.mark.slow
def test_lists_take_as_many_queries_for_many_rows_as_for_few(cast, workers, monkeypatch):
    monkeypatch.setattr("tenants.services.access._CACHE_SECONDS", 3600)
    cache.clear()

    def grow(numbers):
        cast.admin.apply(
            projects=[{"name": f"p{n}", "department": "research", "quota": {"h100": {}}} for n in numbers],
            people=[{"email": f"{n}@test.example", "roles": [{"role": "viewer", "project": f"p{n}"}]} for n in numbers],
            environments=[{"name": f"e{n}", "project": f"p{n}"} for n in numbers],
            presets=[{"name": f"s{n}", "project": f"p{n}"} for n in numbers],
        )
        for n in numbers:
            cast.owner.submit(8)
            cast.admin.submit(0, project=f"p{n}")
        workers.schedule()

    def count(call, *arguments):
        assert call(*arguments).status_code == 200
        with CaptureQueriesContext(connection) as queries:
            call(*arguments)
        return len(queries)

    def counts():
        api = {kind: count(cast.admin.call, "GET", f"{kind}/") for kind in (*LISTS, "audit")}
        return api | {
            page: count(cast.admin.browser.get, page) for page in (*PAGES, "/audit/", "/departments/research/")
        }

    grow(range(2))
    few = counts()
    grow(range(2, 25))
    assert counts() == few


def test_the_migrations_match_the_models(db, capsys):
    call_command("makemigrations", "--check", "--dry-run")
    assert "No changes" in capsys.readouterr().out
