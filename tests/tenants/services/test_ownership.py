from tenants.models import Account, Scope
from tenants.services.ownership import run_as_of, run_as_within

OWNER = "people/owner@test.example/"


def ids(run_as):
    return run_as.uid, run_as.gid, run_as.groups


def in_llm(account):
    return ids(run_as_of(account, Scope.objects.get(name="llm")))


def test_a_persons_own_ids_win_over_the_projects_and_groups_add_up(cast):
    assert in_llm(cast.owner.account) == (None, None, [])
    cast.admin.apply(
        departments=[{"name": "research", "run_as": {"uid": 900, "groups": [50]}}],
        projects=[{"name": "llm", "run_as": {"uid": 901, "gid": 70}}],
        people=[{"email": "lead@test.example", "run_as": {"uid": "1234", "groups": "60, 61"}}],
    )
    assert (in_llm(cast.lead.account), in_llm(cast.owner.account)) == ((1234, 70, [50, 60, 61]), (901, 70, [50]))
    cast.lead.expect(201, "POST", "service-accounts/", {"name": "robot", "role": "researcher", "project": "llm"})
    robot = Account.objects.get(name="robot")
    assert in_llm(robot)[0] == 1234
    cast.admin.expect(200, "PATCH", "service-accounts/robot/", {"run_as": {"uid": 77}})
    assert in_llm(robot)[0] == 77
    cast.admin.expect(200, "PATCH", "people/lead@test.example/", {"run_as": None})
    assert in_llm(cast.lead.account) == (901, 70, [50])


def test_the_file_browser_gives_a_projects_member_no_more_than_their_workloads_have(cast):
    cast.admin.apply(projects=[{"name": "llm", "run_as": {"uid": 901}}])
    assert ids(run_as_within(cast.teammate.principal, Scope.objects.get(name="research"))) == (901, 901, [])


def test_only_a_site_administrator_assigns_ids_and_never_roots(cast):
    assert "from 1 to" in cast.admin.expect(400, "PATCH", OWNER, {"run_as": {"uid": 0}})["errors"]["run_as.uid"][0]
    cast.head.expect(403, "PATCH", "projects/llm/", {"run_as": {"uid": 5}})
    cast.admin.expect(200, "PATCH", "projects/llm/", {"run_as": {"uid": 5}})
    cast.head.expect(403, "PATCH", "projects/llm/", {"run_as": None})
    saved = cast.head.browser.post(
        "/projects/llm/edit/", {"above": "research", "guaranteed-h100": "8", "run_as_uid": "6"}
    )
    assert (saved.status_code, cast.head.get("projects/llm/")["run_as"]) == (302, {"uid": 5})
    page = f"/people/{cast.owner.account.pk}/"
    cast.admin.browser.post(page, {"email": "owner@test.example", "uid": "7", "groups": "8 9"})
    assert cast.admin.get(OWNER)["run_as"] == {"uid": 7, "groups": [8, 9]}
    assert ">\n8\n9</textarea>" in cast.admin.browser.get(page).text
