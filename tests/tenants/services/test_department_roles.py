"""A department's administrator defines roles for their own branch, and for no more than they can do."""

import pytest

from tests.support.cast import Caller
from tests.support.forms import send_form
from tests.support.html import compact

TUTOR = {"name": "tutor", "department": "research", "permissions": ["approve"]}
HELD = {"email": "viewer@test.example", "role": "tutor", "project": "llm"}


@pytest.fixture
def tutor(cast):
    cast.head.expect(201, "POST", "roles/", TUTOR)
    return cast.lead.expect(201, "POST", "grants/", HELD)


def test_a_departments_role_works_inside_it_and_is_unknown_outside(cast, tutor):
    cast.viewer.act("approve", cast.owner.submit(8))
    assert cast.viewer.get("roles/tutor/")["department"] == "research"
    assert cast.head.get("audit/?action=role.create")["results"][0]["department"] == "research"
    for place in {"project": "ranking"}, {"project": None}:
        assert "only inside department research" in cast.admin.expect(400, "POST", "grants/", HELD | place)["detail"]
    members = {"members": [{"email": "viewer@test.example", "role": "tutor"}]}
    assert "only inside" in cast.admin.expect(400, "PATCH", "projects/ranking/", members)["detail"]

    assert "does not exist" in cast.outsider.expect(400, "POST", "grants/", HELD | {"project": "ranking"})["detail"]
    assert "tutor" not in cast.outsider.names("roles/")
    for address in "/roles/", "/new/member/", "/tokens/":
        assert "tutor" not in cast.outsider.browser.get(address).text
    cast.owner.expect(400, "POST", "tokens/", {"name": "narrow", "role": "tutor"})


def test_nobody_defines_a_role_beyond_their_branch_or_their_own_rights(cast, tutor):
    cast.admin.apply(
        departments=[{"name": "lab", "parent": "research"}],
        roles=[{"name": "clerk", "permissions": ["organise", "manage_members"]}],
        people=[
            {"email": "teammate@test.example", "roles": [{"role": "clerk", "department": "research"}]},
            {"email": "sub@test.example", "roles": [{"role": "department-admin", "department": "lab"}]},
        ],
    )
    for caller, method, path, body, status in (
        (cast.head, "POST", "roles/", {"name": "wide"}, 403),
        (cast.head, "POST", "roles/", {"name": "far", "department": "product"}, 400),
        (cast.head, "POST", "roles/", TUTOR | {"name": "root", "permissions": ["manage_site"]}, 400),
        (cast.head, "PATCH", "roles/clerk/", {"permissions": []}, 403),
        (cast.head, "DELETE", "roles/clerk/", None, 403),
        (cast.head, "PATCH", "roles/tutor/", {"department": None}, 400),
        (cast.lead, "POST", "roles/", TUTOR | {"name": "other"}, 403),
        (Caller.named("sub"), "PATCH", "roles/tutor/", {"title": "Theirs"}, 403),
        (cast.teammate, "POST", "roles/", TUTOR | {"name": "other"}, 403),
        (cast.teammate, "PATCH", "roles/tutor/", {"permissions": []}, 403),
        (cast.teammate, "POST", "roles/", TUTOR | {"name": "helper", "permissions": ["manage_members"]}, 201),
        (cast.teammate, "PATCH", "roles/helper/", {"permissions": ["submit"]}, 403),
    ):
        caller.expect(status, method, path, body)


def test_a_project_cannot_take_its_departments_role_along(cast, tutor):
    move = {"department": "product", "quota": None}
    refusal = cast.admin.expect(409, "PATCH", "projects/llm/", move)["detail"]
    assert "role tutor of viewer@test.example in project llm, which needs to be inside department research" in refusal
    cast.lead.expect(204, "DELETE", f"grants/{tutor['id']}/")
    cast.admin.expect(200, "PATCH", "projects/llm/", move)


def test_the_site_file_of_a_departments_administrator_holds_their_roles(cast, tutor):
    cast.admin.apply(roles=[{"name": "clerk"}])
    exported = cast.head.get("site/")
    assert exported["roles"] == [TUTOR]
    assert cast.head.apply(**exported)["changes"] == []
    assert "roles" not in cast.lead.get("site/")


def test_a_site_files_role_for_the_whole_site_does_not_widen_a_departments_namesake(cast, tutor):
    refused = cast.admin.expect(400, "POST", "site/", {"roles": [{"name": "tutor", "permissions": ["organise"]}]})
    assert "Add `department: research`" in refused["errors"]["roles.0.department"][0]
    assert cast.admin.apply(**cast.admin.get("site/"))["changes"] == []


def test_the_pages_offer_a_departments_administrator_their_roles_and_tell_others_whom_to_ask(cast):
    cast.admin.apply(roles=[{"name": "clerk"}])
    assert send_form(cast.head, "/new/role/", name="tutor", permissions="approve").url == "/roles/"
    assert send_form(cast.head, "/roles/tutor/edit/", title="Tutors").url == "/roles/"
    assert cast.head.get("roles/tutor/") == TUTOR | {"title": "Tutors", "built_in": False}
    own, others = (compact(caller.browser.get("/roles/").text) for caller in (cast.head, cast.lead))
    assert ("/roles/tutor/edit/" in own, "/roles/clerk/edit/" in own, "/edit/" in others) == (True, False, False)
    assert "admin@test.example</a> can define or change one for the whole site." in own
    assert "head@test.example</a> or " in others
    assert cast.head.browser.post("/roles/tutor/delete/").url == "/roles/"
    cast.head.expect(404, "GET", "roles/tutor/")
