import html
import re

import pytest
from django.test import Client

from tests.support.confirming import confirmed
from workloads.models import Workload

EVERYONE = (
    "/",
    "/workloads/",
    "/approvals/",
    "/organisation/",
    "/departments/research/",
    "/projects/llm/",
    "/pools/",
    "/environments/",
    "/presets/",
    "/tokens/",
)
ADMINISTRATORS = (
    "/new/department/",
    "/new/project/",
    "/new/pool/",
    "/new/environment/",
    "/new/preset/",
    "/new/member/",
    "/new/service-account/",
    "/projects/llm/edit/",
    "/pools/h100/edit/",
    "/environments/nemo/edit/",
    "/presets/h100-8g/edit/",
    "/audit/",
    "/demo/accounts/",
    "/workloads/new/",
)


def text_of(response):
    return html.unescape(response.text)


def saved(caller, page, **values):
    """Posts what the form shows, with these changes."""
    form = caller.browser.get(page).context["form"]
    shown = {field.name: field.value() for field in form if field.value() is not None}
    return caller.browser.post(page, shown | values)


def test_every_page_needs_a_sign_in_and_says_that_nothing_is_isolated(cast):
    for page in *EVERYONE, *ADMINISTRATORS:
        assert Client().get(page).url.startswith("/sign-in/")
        response = cast.admin.browser.get(page)
        assert (response.status_code, "isolates nothing" in response.text) == (200, True), page
        assert "default-src 'self'" in response["Content-Security-Policy"]
        assert cast.viewer.browser.get(page).status_code == (200 if page in EVERYONE else 403), page
    assert "isolates nothing" in Client().get("/sign-in/").text
    assert "isolates nothing" in Client().get("/nothing/").text


def test_a_refused_form_marks_the_field_and_keeps_what_was_typed(cast):
    typed = {"project": "llm", "name": "kept <b>", "command": "python train.py", "memory": "16g", "time_limit": "soon"}
    response = cast.owner.browser.post("/workloads/new/", typed)
    assert response.status_code == 400
    assert list(response.context["form"].errors) == ["memory", "time_limit"]
    assert "Did you mean 16Gi or 16GB?" in response.text
    assert '<details class="card padded" open>' in response.text
    assert all(html.escape(value) in response.text for value in typed.values())


def test_a_form_sent_twice_submits_once(cast):
    typed = {
        "csrfmiddlewaretoken": "n" * 64,
        "project": "llm",
        "environment": "nemo",
        "preset": "h100-8g",
        "gpus": "2",
        "env": "A=1=2\r\n\r\nC=",
    }
    first, second = (cast.owner.browser.post("/workloads/new/", typed)["Location"] for _ in range(2))
    workload = Workload.objects.get()
    assert first == second == workload.url
    assert (workload.gpus, workload.cpu, workload.env) == (2, 90_000, {"A": "1=2", "B": "kept", "C": ""})
    assert cast.owner.browser.post("/workloads/new/", typed | {"gpus": "1"}).url != first


def test_users_text_stays_text(cast):
    markup = "<img src=x onerror=alert(1)>"
    key = cast.owner.submit(8, name=markup, command=["echo", markup], env={"items": markup})
    cast.admin.expect(200, "PATCH", "projects/llm/", {"title": markup})
    pages = [cast.lead.browser.get("/approvals/")]
    cast.lead.act("reject", key, comment=markup)
    pages += map(cast.admin.browser.get, ["/workloads/", f"/workloads/{key}/", "/audit/", "/organisation/"])
    for page in pages:
        assert markup not in page.text
        assert html.escape(markup) in page.text


def test_the_inbox_holds_only_what_the_reader_may_decide(cast):
    theirs, own = cast.owner.submit(8), cast.lead.submit(8)
    assert [workload.key for workload, *_ in cast.lead.browser.get("/approvals/").context["requests"]] == [theirs]
    assert cast.teammate.browser.get("/approvals/").context["requests"] == []
    assert "/approve/" not in cast.lead.browser.get(f"/workloads/{own}/").text


def test_a_decision_that_comes_too_late_says_so_and_keeps_its_comment(cast):
    key = cast.owner.submit(8)
    cast.owner.act("cancel", key)
    response = cast.lead.browser.post(f"/workloads/{key}/approve/", {"comment": "A long thought"})
    assert response.status_code == 409
    assert "its state is cancelled" in response.text
    assert "A long thought" in response.text


def test_saving_a_form_unchanged_changes_nothing(cast, settings):
    cast.admin.apply(
        environments=[{"name": "nemo", "command": ["./a b", "it's"], "env": {"A": " spaced ", "B": "x=y"}}],
        pools=[
            {
                "name": "h100",
                "selector": {"a/b": "c"},
                "tolerations": [{"key": "k", "value": "1"}],
                "uncharged": {"cpu": 2},
            }
        ],
    )
    before = cast.admin.get("audit/")
    for settings.LOCAL_BACKEND in True, False:
        for page in (
            "/departments/research/",
            "/projects/llm/",
            "/pools/h100/",
            "/environments/nemo/",
            "/presets/h100-8g/",
        ):
            assert saved(cast.admin, f"{page}edit/").status_code == 302, page
    assert saved(cast.head, "/departments/research/edit/").status_code == 302
    assert cast.admin.get("audit/") == before


def test_a_quota_form_shows_the_numbers_when_it_is_refused(cast):
    response = saved(cast.head, "/new/project/", name="speech", above="research", **{"guaranteed-h100": "3"})
    assert "add up to 15" in response.context["form"].errors["guaranteed-h100"][0]
    assert 'value="speech"' in response.text
    assert "one level up" in text_of(saved(cast.head, "/departments/research/edit/", **{"limit-h100": ""}))


def test_members_and_service_accounts_are_managed_in_pages(cast):
    assert saved(cast.admin, "/new/member/", email="new@test.example", scope="").status_code == 400
    assert saved(cast.lead, "/new/member/", email="new@test.example", scope="project:llm").url == "/projects/llm/"
    assert re.search(r"tw_[\w-]{40}", saved(cast.lead, "/new/service-account/", name="bot", scope="project:llm").text)
    for grant in cast.lead.get("grants/")["results"][:2]:
        confirmed(cast.lead.browser, f"/members/{grant['id']}/remove/")
    assert cast.admin.names("service-accounts/") == ["bot"]
    assert cast.admin.get("grants/?account=bot")["results"] == []
    assert "new@test.example" not in cast.lead.names("people/")


def test_the_demos_administrator_acts_as_others_and_the_audit_log_says_so(cast):
    browser = cast.admin.browser
    for name in "owner", "lead":
        assert (
            f"{name}@test.example"
            in browser.post("/demo/accounts/", {"email": f"{name}@test.example"}, follow=True).text
        )
    browser.post("/workloads/new/", {"project": "llm", "command": "true"})
    entry = cast.admin.get("audit/")["results"][0]
    assert (entry["actor"], entry["via"]) == ("lead@test.example", "admin@test.example")
    assert cast.head.browser.post("/demo/accounts/", {"email": "admin@test.example"}).status_code == 403


def test_a_form_from_another_site_is_refused(cast):
    browser = Client(enforce_csrf_checks=True)
    browser.force_login(cast.owner.account)
    assert "reload it" in browser.post("/workloads/new/", {"project": "llm", "command": "true"}).text
    assert not Workload.objects.exists()


@pytest.mark.parametrize("query", ["before=x", "before=" + "9" * 40, "state=nope", "q=" + "x" * 999])
def test_a_mangled_address_is_no_crash(cast, query):
    assert cast.owner.browser.get(f"/workloads/?{query}").status_code in (200, 400)
