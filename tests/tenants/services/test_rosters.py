"""Importing a roster, by the API, the page and the command."""

from django.core.files.uploadedfile import SimpleUploadedFile

from events.models import InvitationEmail
from tenants.models import AuditEntry, Grant
from tests.support.in_process_cli import run_cli
from tests.support.queries import noted_queries


def import_roster(caller, roster, status=200, query="", **fields):
    return caller.expect(status, "POST", f"grants/import/{query}", {"roster": roster, "project": "llm", **fields})


def held(name):
    grants = Grant.objects.filter(account__name__startswith=f"{name}@", scope__name="llm").order_by("role")
    return [(grant.role, grant.until and str(grant.until.date())) for grant in grants]


def test_a_roster_invites_once_and_importing_it_again_changes_nothing(cast, settings):
    settings.EMAIL_HOST = "127.0.0.1"
    roster = "Email,Role\nada@uni.example,Student\nADA@uni.example,\noutsider@test.example,Project Admin\n"
    counts = {"invited": 1, "added": 1, "extended": 0, "unchanged": 0}
    assert import_roster(cast.head, roster, query="?dry_run=true", until="2999-07-01")["counts"] == counts
    assert held("outsider") == []
    assert not InvitationEmail.objects.exists()

    assert import_roster(cast.head, roster, until="2999-07-01")["counts"] == counts
    assert held("ada") == [("researcher", "2999-07-01")]
    assert held("outsider") == [("project-admin", "2999-07-01")]
    invitation = InvitationEmail.objects.get()
    entries = AuditEntry.objects.count()
    assert import_roster(cast.head, roster, until="2999-07-01")["counts"]["unchanged"] == 2
    assert (InvitationEmail.objects.get(), AuditEntry.objects.count()) == (invitation, entries)


def test_a_roster_extends_a_role_but_never_shortens_it_or_drops_its_end(cast):
    roster = "ada@uni.example\nowner@test.example\nviewer@test.example"
    _, owner, viewer = import_roster(cast.lead, roster, until="2999-07-01")["rows"]
    assert owner["note"] == "Has the role already, and keeps it with no end."
    assert viewer["note"] == "Keeps the role viewer too."
    for until in "2999-01-01", None:
        assert "keeps it until 2999-07-01" in import_roster(cast.lead, roster, until=until)["rows"][0]["note"]
    assert import_roster(cast.lead, roster, until="2999-12-01")["counts"]["extended"] == 2
    assert (held("ada"), held("owner")) == ([("researcher", "2999-12-01")], [("researcher", None)])


def test_all_bad_rows_are_named_and_nothing_changes(cast):
    rows = "ada@uni.example,", "bo,", "cy@uni.example,Teacher", "di@uni.example,administrator", "ada@uni.example,viewer"
    errors = import_roster(cast.lead, "\n".join(["email,role", *rows]), 400)["errors"]["roster"]
    assert [error[:6] for error in errors] == ["Row 3:", "Row 4:", "Row 5:", "Row 6:"]
    assert "can do more in project llm than you can" in errors[2]
    assert held("ada") == []
    assert "project" in import_roster(cast.admin, "ada@uni.example", 400, project=None)["errors"]
    assert "until" in import_roster(cast.lead, "ada@uni.example", 400, until="2020-01-01")["errors"]


def test_a_larger_class_takes_no_query_for_each_person(cast):
    with noted_queries() as queries:
        import_roster(cast.head, "\n".join(f"s{number}@uni.example" for number in range(80)))
    assert len(queries) < 40


def test_the_page_previews_an_upload_and_keeps_its_text_after_an_error(cast):
    def post(content=None, **fields):
        upload = {"file": SimpleUploadedFile("class.csv", content)} if content else {}
        return cast.head.browser.post("/new/roster/", {"scope": "project:llm", "role": "viewer", **upload, **fields})

    assert "Save it as CSV" in post(b"PK\x03\x04").text
    refused = post(b"email\n<b>one\ntwo\nada@uni.example")
    assert refused.status_code == 400
    assert all(words in refused.text for words in ("Row 2:", "Row 3:", "ada@uni.example</textarea>"))
    assert "<b>one" not in refused.text
    preview = post("Email\r\nada@uni.example".encode("utf-16"))
    assert "1 person in project llm: 1 invited." in preview.text
    fields = dict(preview.context["fields"])
    assert "ada@uni.example</textarea>" in post(**fields, step="change").text
    assert held("ada") == []
    assert post(**fields, step="import").status_code == 302
    assert held("ada") == [("viewer", None)]


def test_the_command_imports_into_a_department(cast, live_server, tmp_path):
    file = tmp_path / "class.csv"
    file.write_bytes("Name;E-Mail\r\nAdé;ada@uni.example\r\n".encode("cp1252"))
    command = "role", "import", str(file), "--department", "research", "--until", "2999-07-01"
    assert "Row 2: ada@uni.example, researcher, invited." in run_cli(live_server, cast.head, *command, "--dry-run")
    assert "1 invited.\nThe roles are given until 2999-07-01 00:00 UTC." in run_cli(live_server, cast.head, *command)
    assert Grant.objects.get(account__name="ada@uni.example").scope.name == "research"
