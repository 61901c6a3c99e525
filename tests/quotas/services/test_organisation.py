import pytest

from quotas.models import Cluster
from quotas.services.nodes import record_nodes
from quotas.specs.node_reports import NodeReport


def h100(guaranteed, **more):
    return {"h100": {"guaranteed": guaranteed, **more}}


def test_a_new_installation_has_a_default_department_that_takes_projects(cast):
    cast.admin.expect(200, "PATCH", "departments/default/", {"quota": h100(2)})
    assert cast.admin.expect(201, "POST", "projects/", {"name": "p", "quota": h100(2)})["department"] == "default"


def test_a_department_administrator_creates_a_project_inside_the_quota(cast):
    cast.head.expect(200, "PATCH", "projects/vision/", {"quota": h100(1)})
    project = cast.head.expect(201, "POST", "projects/", {"name": "speech", "department": "Research", "quota": h100(3)})
    assert project["quota"] == {"h100": {"guaranteed": 3, "limit": None, "weight": 1, "rank": 0}}


def test_children_cannot_be_guaranteed_more_than_their_parent(cast):
    problem = cast.head.expect(400, "POST", "projects/", {"name": "speech", "department": "research", "quota": h100(3)})
    [message] = problem["errors"]["quota.h100.guaranteed"]
    assert "guaranteed 12 in h100, but the guarantees inside it add up to 15" in message
    assert cast.head.names("projects/") == ["llm", "vision"]


@pytest.mark.parametrize(
    ("path", "change", "field", "words"),
    [
        ("departments/research/", {"quota": h100(11)}, "quota.h100.guaranteed", "add up to 12"),
        ("departments/research/", {"quota": {"a40": None}}, "quota.a40.guaranteed", "has no quota in a40"),
        ("projects/llm/", {"quota": {"h100": {"limit": 7}}}, "quota.h100.limit", "under the guarantee of 8"),
        ("projects/llm/", {"quota": {"h10": {}}}, "quota.h10", "Did you mean 'h100'?"),
        ("projects/llm/", {"department": "product"}, "quota.h100.guaranteed", "add up to 12"),
        ("projects/llm/", {"name": "other"}, "name", "rename/"),
        ("projects/llm/", {"namespace": "kube-public"}, "namespace", "is a system namespace"),
        ("projects/llm/", {"namespace": "istio-system"}, "namespace", "is a system namespace"),
        ("projects/llm/", {"namespace": "default"}, "namespace", "is a system namespace"),
        ("pools/h100/", {"set_aside_after": 1}, "set_aside_after", "Give 2 or more"),
        ("pools/h100/", {"borrowing_half_life": "5s"}, "borrowing_half_life", "Give 10m or more"),
        ("departments/research/", {"parent": "research"}, "parent", "cycle"),
    ],
)
def test_a_bad_change_names_its_field_and_changes_nothing(cast, path, change, field, words):
    before = cast.admin.get(path), cast.admin.get("audit/")
    assert words in cast.admin.expect(400, "PATCH", path, {"title": "changed", **change})["errors"][field][0]
    assert (cast.admin.get(path), cast.admin.get("audit/")) == before


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("projects/", "LLM"),
        ("departments/", "Research"),
        ("pools/", "H100"),
        ("presets/", "H100-8G"),
        ("environments/", "NeMo"),
    ],
)
def test_a_name_is_taken_in_any_letter_case(cast, path, name):
    assert "is taken" in cast.admin.expect(400, "POST", path, {"name": name})["errors"]["name"][0]


def test_nobody_raises_their_own_quota(cast):
    assert "one level up" in cast.head.expect(403, "PATCH", "departments/research/", {"quota": h100(13)})["detail"]
    cast.head.expect(403, "PATCH", "departments/research/", {"quota": {"h100": {"limit": None}}})
    cast.head.expect(403, "POST", "departments/", {"name": "mine"})
    cast.lead.expect(403, "PATCH", "projects/llm/", {"approval": None})
    assert cast.admin.get("departments/research/")["quota"]["h100"] == {
        "guaranteed": 12,
        "limit": 16,
        "weight": 1,
        "rank": 0,
    }


def test_only_a_site_administrator_binds_a_namespace_and_only_once(cast):
    cast.head.expect(403, "PATCH", "projects/llm/", {"namespace": "team"})
    cast.admin.expect(200, "PATCH", "projects/llm/", {"namespace": "team"})
    assert "already bound" in cast.admin.expect(400, "PATCH", "projects/vision/", {"namespace": "team"})["detail"]


def test_roles_follow_a_department_that_is_moved(cast):
    cast.admin.apply(departments=[{"name": "research", "quota": h100(16)}, {"name": "product", "parent": "research"}])
    assert cast.head.names("projects/") == ["llm", "ranking", "vision"]
    assert cast.outsider.names("departments/") == ["product", "research"]


def test_where_selectors_overlap_the_older_pool_keeps_the_node_and_administrators_are_told(cast, settings):
    settings.LOCAL_BACKEND = False
    offered = {"cpu": 96_000, "memory": 2**39, "nvidia.com/gpu": 16}
    labels = [{"gpu": "x", "zone": "1"}, {"zone": "1"}, {}]
    record_nodes(Cluster.objects.get(), [NodeReport(f"n{n}", each, offered=offered) for n, each in enumerate(labels)])
    applied = cast.admin.apply(
        pools=[{"name": "a40", "selector": {"zone": "1"}}, {"name": "h100", "selector": {"gpu": "x"}}]
    )
    assert {node["name"]: node["pool"] for node in cast.admin.get("nodes/")["results"]} == {
        "n0": "h100",
        "n1": "a40",
        "n2": None,
    }
    assert applied["warnings"] == [
        "The selector of a40 also matches 1 node of h100, such as n0. The older pool, h100, keeps them."
    ]


def test_administrators_are_told_of_guarantees_that_a_pool_cannot_keep(cast):
    applied = cast.admin.apply(pools=[{"name": "h100", "nodes": 1}])
    shortfall = "Pool h100 has 8 GPUs, but its departments are guaranteed 16. Guarantees shrink in proportion."
    assert shortfall in applied["warnings"]


def test_two_clusters_cannot_share_a_context(cast):
    assert "context" in cast.admin.expect(400, "POST", "clusters/", {"name": "west"})["errors"]
    cast.admin.apply(clusters=[{"name": "west", "context": "w"}], pools=[{"name": "t4", "cluster": "west"}])
    assert cast.admin.get("pools/t4/")["cluster"] == "west"
