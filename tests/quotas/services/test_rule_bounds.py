import pytest

from tenants.models import Scope
from tests.support.confirming import confirmed

POLICY = {"max_time_limit": "2d", "gpus_per_person": 8, "priorities": ["low", "normal"], "image_prefixes": ["nvcr.io"]}
APPROVAL = {"above_gpus": 8, "non_preemptible": True, "pools": ["a40"]}


def change(caller, status=200, path="departments/research/", **fields):
    return caller.expect(status, "PATCH", path, fields)


def test_what_was_set_from_above_can_only_be_tightened(cast):
    change(cast.admin, policy=POLICY, approval=APPROVAL)
    cast.admin.expect(200, "POST", "pools/a40/rename/", {"name": "ampere"})
    looser = [
        {"policy": None},
        {"approval": None},
        *({"policy": {field: None}} for field in POLICY),
        *({"approval": {field: None}} for field in APPROVAL),
        {"policy": {"max_time_limit": "3d"}},
        {"policy": {"image_prefixes": ["nvcr.io", "docker.io"]}},
        {"approval": {"pools": ["h100"]}},
    ]
    for fields in looser:
        assert "can only tighten it" in change(cast.head, 403, **fields)["detail"], fields

    change(cast.head, policy={"max_time_limit": "1d", "default_time_limit": "1h"}, approval={"above_gpus": 2})
    change(cast.head, policy={"max_time_limit": "2d", "default_time_limit": None}, approval={"above_gpus": 8})
    change(cast.admin, policy={"max_time_limit": None})
    change(cast.head, policy={"max_time_limit": "9d"})


def test_a_head_can_loosen_what_is_set_inside_their_department(cast):
    change(cast.admin, path="projects/llm/", policy={"gpus_per_person": 2})
    assert change(cast.head, path="projects/llm/", policy=None)["policy"] is None


@pytest.mark.parametrize("tightened", ["departments/research/", "policy/"])
def test_a_policy_that_is_looser_than_a_later_one_above_it_can_be_imported(cast, tightened):
    cast.admin.apply(projects=[{"name": "new", "department": "research", "policy": {"max_time_limit": "10d"}}])
    tighter = {"max_time_limit": "2d"}
    cast.admin.expect(200, "PATCH", tightened, tighter if tightened == "policy/" else {"policy": tighter})
    exported = cast.admin.get("site/")
    cast.admin.expect(204, "DELETE", "projects/new/")
    cast.admin.apply(**exported)
    assert cast.admin.get("site/") == exported

    Scope.objects.update(policy_max_time_limit=None)
    cast.admin.apply(**exported)
    assert cast.admin.get("site/") == exported
    alone = {"projects": [{"name": "llm", "policy": {"max_time_limit": "10d"}}]}
    assert "can only tighten" in cast.admin.expect(400, "POST", "site/", alone)["detail"]


def test_a_rule_may_go_on_naming_a_pool_that_its_editor_does_not_see(cast):
    cast.admin.apply(pools=[{"name": "secret"}, {"name": "other"}])
    change(cast.admin, approval={"pools": ["secret"]})
    form = cast.head.browser.get("/departments/research/edit/").context["form"]
    typed = {field.name: field.value() for field in form if field.value() is not None} | {"title": "Research"}
    page = confirmed(cast.head.browser, "/departments/research/edit/", typed)
    assert page.status_code == 302, page.context["form"].errors
    saved = cast.head.get("departments/research/")
    assert (saved["title"], saved["approval"]) == ("Research", {"pools": ["secret"]})
    assert list(change(cast.head, 400, approval={"pools": ["secret", "other"]})["errors"]) == ["approval.pools"]
