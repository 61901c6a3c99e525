"""Wherever somebody may not do a thing, the page names those who can."""

from django.utils.html import strip_tags

from tenants.auth.roles import Permission
from tenants.models import Account, Scope
from tenants.selectors.who_can import who_can


def text_of(response):
    return " ".join(strip_tags(response.text).split())


def names(caller, permission, project=None):
    scope = Scope.objects.get(name=project) if project else None
    return [person.name.partition("@")[0] for person in who_can(caller.principal, permission, scope).people]


def test_the_nearest_people_come_first_and_nobody_of_a_hidden_project_is_named(cast):
    cast.lead.expect(201, "POST", "service-accounts/", {"name": "robot", "role": "project-admin", "project": "llm"})
    assert names(cast.owner, Permission.MANAGE_CATALOG) == ["lead", "head", "admin"]
    assert names(cast.owner, Permission.MANAGE_CATALOG, "vision") == ["head", "admin"]
    assert names(cast.lead, Permission.MANAGE_CATALOG, "llm") == ["head", "admin"]
    assert names(cast.outsider, Permission.ORGANISE, "llm") == ["admin"]
    Account.objects.filter(name="head@test.example").update(is_active=False)
    assert names(cast.owner, Permission.ORGANISE) == ["admin"]


def test_a_refused_page_names_three_who_can_and_counts_the_rest(cast):
    more = [{"email": f"{name}@test.example", "roles": [{"role": "project-admin", "project": "llm"}]} for name in "xy"]
    cast.admin.apply(people=more)
    refused = cast.teammate.browser.get("/new/data-source/volume/")
    assert refused.status_code == 403
    assert "lead@test.example, x@test.example, y@test.example or 2 others can do that." in text_of(refused)


def test_a_researcher_is_told_who_can_make_a_volume(cast):
    Account.objects.filter(name="lead@test.example").update(title="Lee <b>")
    page = cast.teammate.browser.get("/data-sources/")
    assert "Lee &lt;b&gt;, head@test.example or admin@test.example can add a volume" in text_of(page)
    assert 'href="mailto:lead@test.example"' in page.text
    assert "can add a volume" not in text_of(cast.lead.browser.get("/data-sources/"))


def test_a_projects_page_says_who_can_add_members_and_ask_for_quota(cast):
    text = text_of(cast.teammate.browser.get("/projects/llm/"))
    for action in "add a member", "ask for more":
        assert f"lead@test.example, head@test.example or admin@test.example can {action}." in text
