from pathlib import Path

import pytest

from turnwell.documents import read_document

EXAMPLE = read_document((Path(__file__).parents[3] / "examples" / "site.yaml").read_bytes())


def everything(admin):
    kinds = "pools", "nodes", "departments", "projects", "people", "grants", "environments", "presets", "audit"
    return [admin.get(f"{kind}/?limit=1000") for kind in kinds]


def test_applying_can_be_repeated_and_a_dry_run_changes_nothing(cast):
    cast.admin.apply(departments=[{"name": "research", "quota": {"h100": {"limit": None}}}])
    before = everything(cast.admin)
    rehearsal = cast.admin.expect(200, "POST", "site/?dry_run=true", EXAMPLE)
    assert everything(cast.admin) == before
    assert cast.admin.apply(**EXAMPLE)["changes"] == rehearsal["changes"] != []
    assert cast.admin.apply(**EXAMPLE)["changes"] == []


def test_what_is_left_out_stays_null_clears_and_a_list_is_replaced(cast):
    exists = {"key": "a", "operator": "Exists"}
    cast.admin.apply(pools=[{"name": "h100", "title": "Big", "tolerations": [exists, {"key": "b", "value": "c"}]}])
    cast.admin.apply(
        pools=[{"name": "H100", "tolerations": [exists], "node": {"cpu": 128}, "grace_period": None}],
        projects=[
            {"name": "llm", "quota": {"h100": {"limit": None, "weight": "0.5"}}},
            {"name": "vision", "quota": {"a40": None}},
        ],
    )
    pool, llm = cast.admin.get("pools/h100/"), cast.admin.get("projects/llm/")
    assert (pool["name"], pool["title"], pool["tolerations"], pool["grace_period"]) == ("h100", "Big", [exists], "30s")
    assert pool["node"] == {"gpus": 8, "cpu": "128", "memory": "768Gi", "disk": None}
    assert (llm["department"], llm["approval"]) == ("research", {"above_gpus": 4})
    assert llm["quota"] == {"h100": {"guaranteed": 8, "limit": None, "weight": 0.5, "rank": 0}}
    assert list(cast.admin.get("projects/vision/")["quota"]) == ["h100"]


def test_order_does_not_matter(cast):
    cast.admin.apply(
        departments=[{"name": "c", "parent": "b"}, {"name": "b", "parent": "a"}, {"name": "a"}],
        projects=[
            {"name": "llm", "quota": {"h100": {"guaranteed": 12}}},
            {"name": "vision", "quota": {"h100": {"guaranteed": 0}}},
        ],
        people=[
            {"email": "admin@test.example", "roles": []},
            {"email": "head@test.example", "roles": [{"role": "administrator"}]},
        ],
    )
    assert cast.head.get("departments/c/")["parent"] == "b"
    assert cast.admin.get("me/")["roles"] == []


@pytest.mark.parametrize(
    ("part", "field", "words"),
    [
        ({"projects": [{"name": "p", "department": "reserch"}]}, "projects.0.department", "Did you mean 'research'?"),
        ({"projects": [{"name": "p"}, {"name": "P"}]}, "projects.1.name", "already taken by projects.0"),
        ({"projects": [{"name": "a b"}]}, "projects.0.name", "letters, digits"),
        (
            {"projects": [{"name": "llm", "quota": {"h100": {"guaranteed": 9}}}]},
            "projects.0.quota.h100.guaranteed",
            "add up to 13",
        ),
        (
            {"departments": [{"name": "a", "parent": "b"}, {"name": "b", "parent": "a"}]},
            "departments.0.parent",
            "a > b > a",
        ),
        ({"presets": [{"name": "p", "memory": "512m"}]}, "presets.0.memory", "512Mi"),
        ({"presets": [{"name": "p", "project": "nope"}]}, "presets.0.project", "does not exist"),
        ({"people": [{"email": "a@b.example", "roles": [{"role": "boss"}]}]}, "people.0.roles.0.role", "researcher"),
        ({"environments": {"name": "e"}}, "environments", "Expected a list"),
        ({"project": []}, "project", "Did you mean 'projects'?"),
    ],
)
def test_one_bad_entry_stops_the_whole_file(cast, part, field, words):
    before = everything(cast.admin)
    site = {"pools": [{"name": "t4", "nodes": 1, "node": {"gpus": 1}}], **part}
    assert words in cast.admin.expect(400, "POST", "site/", site)["errors"][field][0]
    assert everything(cast.admin) == before


def test_a_file_gives_nobody_more_power_than_the_pages(cast):
    cast.head.apply(
        projects=[{"name": "speech", "department": "research"}], presets=[{"name": "p", "project": "speech"}]
    )
    cast.head.expect(403, "POST", "site/", {"pools": [{"name": "t4"}]})
    cast.head.expect(
        403, "POST", "site/", {"people": [{"email": "head@test.example", "roles": [{"role": "administrator"}]}]}
    )
    assert (
        "product"
        not in cast.head.expect(400, "POST", "site/", {"projects": [{"name": "ranking", "title": "x"}]})["detail"]
    )
    cast.owner.expect(403, "POST", "site/", {})


def test_the_shared_trace_site_file_applies(cast, shared_data):
    cast.admin.apply(**read_document(Path(shared_data, "philly", "site.yaml").read_bytes()))
    pool = cast.admin.get("usage/")["results"][-1]
    assert (pool["pool"], pool["capacity"], len(pool["branches"])) == ("gpu", 704, 12)
