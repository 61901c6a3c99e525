"""The requests of Entra ID and Okta, in the shapes that their documentation shows, and a public conformance tool."""

import httpx
import pytest

from portal.scim import users
from tenants.models import Account, AuditEntry, ScimUser
from tests.support.scim import ENTERPRISE, ERROR, GROUP, USER, work_email

OBJECT_ID = "7c1de0a4-52b7-4d1e-9a55-3f0e6b8c2d11"

pytestmark = pytest.mark.slow


def failed_checks(client):
    from scim2_tester import Status, check_server

    results = check_server(client, seed=1)
    assert len(results) > 100
    passing = Status.SUCCESS, Status.COMPLIANT, Status.ACCEPTABLE
    return [
        f"{result.status.name} {result.title}: {result.reason}" for result in results if result.status not in passing
    ]


@pytest.mark.exhaustive
def test_scim2_tester_passes_against_a_running_portal(demo):
    from scim2_client.engines.wsgi import WSGISCIMClient

    class HttpClient(WSGISCIMClient):
        def request(self, method, url, **arguments):
            return http.request(method, url, **arguments)

    provider = {"name": "company", "domains": ["test.example"], "issuer": "https://idp.example", "client_id": "x"}
    demo.admin.expect(201, "POST", "providers/", provider)
    token = demo.admin.cli("scim", "create-token", "company").stdout.strip()
    url = f"{demo.url}/scim/v2"
    with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=60) as http:
        assert failed_checks(HttpClient(None, base_url=url)) == []
        too_large = http.post("Users", content=b" " * (8 * 2**20 + 1))
        assert (too_large.status_code, too_large.json()["schemas"]) == (413, [ERROR])
        assert "token_last_used_at" in demo.admin.cli("scim", "show", "company").stdout
        assert demo.admin.cli("scim", "rotate-token", "company").stdout.strip() != token
        assert http.get("Users").status_code == 401
    demo.admin.cli("scim", "revoke-token", "company")


def test_entra_ids_requests_for_a_user(directory):
    assert directory.find("Users", f'userName eq "{OBJECT_ID}"') == []  # its Test Connection
    boss = directory.add_user("boss@test.example")
    body = {
        "schemas": [USER, ENTERPRISE, "urn:ietf:params:scim:schemas:extension:campus:2.0:User"],
        "externalId": "ikim",
        "userName": "IKim@tenant.onmicrosoft.example",
        "active": "True",
        "emails": work_email("Ina.Kim@test.example"),
        "meta": {"resourceType": "User"},
        "name": {"formatted": "Ina Kim", "familyName": "Kim", "givenName": "Ina"},
        "roles": [],
        ENTERPRISE: {"department": "Physics", "manager": boss},
        "urn:ietf:params:scim:schemas:extension:campus:2.0:User": {"building": "7"},
    }
    created = directory.expect(201, "POST", "Users?aadOptscim062020", body)
    key = created["id"]
    path = f"Users/{key}"
    assert (created["userName"], created["emails"]) == (body["userName"], body["emails"])
    assert created["meta"]["location"].endswith(f"/scim/v2/{path}")
    assert directory.expect(409, "POST", "Users", body)["scimType"] == "uniqueness"
    for scim_filter in (
        'userName eq "ikim@TENANT.onmicrosoft.example"',
        'externalId eq "ikim"',
        'emails[type eq "work"].value eq "ina.kim@test.example"',
        'emails[type eq "work" and value eq "ina.kim@test.example"]',
        f'id eq "{key}" and manager eq "{boss}"',
        'name.familyName sw "K" or userName eq "nobody"',
    ):
        assert directory.find("Users", scim_filter) == [key], scim_filter
    assert directory.find("Users", 'emails[type eq "home"].value eq "ina.kim@test.example"') == []

    patched = directory.patch(
        path,
        {"op": "Replace", "path": 'emails[type eq "work"].value', "value": "ina.lee@test.example"},
        {"op": "Replace", "path": "name.familyName", "value": "Lee"},
        {"op": "Add", "path": 'phoneNumbers[type eq "mobile"].value', "value": "5550100"},
        {"op": "Add", "path": 'roles[primary eq "True"].value', "value": "User"},
        {"op": "Remove", "path": f"{ENTERPRISE}:manager"},
        {"op": "Add", "path": f"{ENTERPRISE}:manager", "value": key},
        {"op": "Add", "path": "urn:ietf:params:scim:schemas:extension:campus:2.0:User:building", "value": "8"},
    )
    assert patched["phoneNumbers"] == [{"type": "mobile", "value": "5550100"}]
    assert patched["roles"] == [{"primary": True, "value": "User"}]
    assert patched[ENTERPRISE] == {"department": "Physics", "manager": {"value": key}}
    account = ScimUser.objects.get(key=key).account
    assert (account.name, account.title) == ("ina.lee@test.example", "Ina Lee")

    dotted = {
        "name.givenName": "Inna",
        f"{ENTERPRISE}:employeeNumber": "42",
        'emails[type eq "work"].value': "i@corp.local",
    }
    patched = directory.patch(path, {"op": "replace", "value": dotted})
    assert (patched["name"]["givenName"], patched["name"]["familyName"]) == ("Inna", "Lee")
    assert (patched[ENTERPRISE]["employeeNumber"], patched["emails"]) == ("42", work_email("i@corp.local"))

    for value, active in ("False", False), ("True", True), (False, False):
        assert directory.patch(path, {"op": "Replace", "path": "active", "value": value})["active"] is active
        assert Account.objects.get(pk=account.pk).is_active is active
    assert directory.find("Users", "active eq false") == [key]
    directory.expect(204, "DELETE", path)
    directory.expect(404, "GET", path)
    directory.expect(404, "DELETE", path)


def test_entra_ids_requests_for_a_group(directory):
    ann, bob = (directory.add_user(f"{name}@test.example") for name in ("ann", "bob"))
    schemas = [GROUP, "http://schemas.microsoft.com/2006/11/ResourceManagement/ADSCIM/2.0/Group"]
    body = {"schemas": schemas, "externalId": OBJECT_ID, "displayName": "Optics", "meta": {"resourceType": "Group"}}
    created = directory.expect(201, "POST", "Groups", body)
    key = created["id"]
    path = f"Groups/{key}"
    assert created["members"] == []
    directory.expect(409, "POST", "Groups", body)
    directory.patch(path, {"op": "Add", "path": "members", "value": [{"$ref": None, "value": ann}, {"value": bob}]})
    directory.patch(path, {"op": "Replace", "path": "displayName", "value": "Lasers"})
    assert "members" not in directory.get(path, excludedAttributes="members")
    [found] = directory.get("Groups", excludedAttributes="members", filter='displayName eq "lasers"')["Resources"]
    assert (found["externalId"], "members" in found) == (OBJECT_ID, False)
    assert directory.get(path, attributes="members.value")["members"] == [{"value": ann}, {"value": bob}]
    assert [group["display"] for group in directory.get(f"Users/{ann}")["groups"]] == ["Lasers"]
    directory.patch(path, {"op": "Remove", "path": "members", "value": [{"$ref": None, "value": ann}]})
    directory.patch(path, {"op": "Remove", "path": "members", "value": []})
    assert directory.find("Groups", f'id eq "{key}" and members eq "{ann}"') == []
    assert directory.find("Groups", f'id eq "{key}" and members[value eq "{bob}"]') == [key]
    assert directory.find("Groups", "members pr") == [key]
    directory.patch(path, {"op": "remove", "path": f'members[value eq "{bob}"]'})
    assert directory.members(key) == []
    directory.expect(204, "DELETE", path)
    directory.expect(404, "GET", path)


def test_oktas_requests(directory):
    body = {
        "schemas": [USER],
        "userName": "raj@test.example",
        "name": {"givenName": "Raj", "middleName": "", "familyName": "Rao"},
        "emails": work_email("raj@test.example"),
        "displayName": "Raj Rao",
        "locale": "en-GB",
        "profileUrl": "",
        "externalId": "00u1a2b3c4d5e6f7g8h9",
        "groups": [],
        "password": "placeholder-9",
        "active": True,
    }
    raj = directory.expect(201, "POST", "Users", body)["id"]
    others = [directory.add_user(f"{name}@test.example") for name in ("sue", "tom")]
    assert "placeholder-9" not in f"{list(ScimUser.objects.values())} {list(AuditEntry.objects.values())}"
    page = directory.get("Users", startIndex=2, count=1)
    assert (page["totalResults"], page["startIndex"], page["itemsPerPage"]) == (3, 2, 1)
    assert page["Resources"][0]["id"] == others[0]
    assert directory.get("Users", startIndex=10**30)["Resources"] == directory.get("Users/", count=0)["Resources"] == []

    key = directory.add_group("Robotics")
    path = f"Groups/{key}"
    directory.patch(path, {"op": "replace", "value": {"id": key, "displayName": "Robots"}})
    directory.patch(
        path,
        {"op": "remove", "path": f'members[value eq "{others[0]}"]'},
        {"op": "add", "path": "members", "value": [{"value": raj, "display": "raj@test.example"}]},
    )
    fetched = directory.get(f"Users/{raj}")
    assert [group["display"] for group in fetched["groups"]] == ["Robots"]
    replaced = directory.expect(200, "PUT", f"Users/{raj}", fetched | {"displayName": "Dr Rao", "active": False})
    assert (replaced["displayName"], replaced["active"]) == ("Dr Rao", False)
    directory.expect(200, "PUT", f"Users/{raj}", {"schemas": [USER], "userName": "raj@test.example"})
    assert not Account.objects.get(name="raj@test.example").is_active
    assert directory.set_active(raj, True)["active"] is True

    directory.patch(path, {"op": "replace", "path": "members", "value": [{"value": other} for other in others]})
    assert directory.members(key) == others
    group = {"schemas": [GROUP], "id": key, "displayName": "Robots", "members": [{"value": raj, "display": None}]}
    assert [member["display"] for member in directory.expect(200, "PUT", path, group)["members"]] == [
        "raj@test.example"
    ]
    assert directory.expect(200, "POST", ".search", {"startIndex": 3})["itemsPerPage"] == 2


def test_a_repeated_call_changes_nothing(cast, directory):
    key = directory.add_user("owner@test.example", emails=work_email("owner@test.example"))
    group = directory.add_group("Optics")
    add_email = {"op": "add", "path": "emails", "value": [{"value": "o@home.example", "type": "home"}]}
    calls = [
        lambda: directory.patch(f"Users/{key}", add_email),
        lambda: directory.patch(f"Groups/{group}", {"op": "add", "path": "members", "value": [{"value": key}]}),
        lambda: directory.set_active(key, False),
        lambda: directory.expect(200, "PUT", f"Users/{key}", {"userName": "owner@test.example", "title": "Dr"}),
        lambda: directory.patch(f"Groups/{group}", {"op": "remove", "path": f'members[value eq "{key}"]'}),
    ]

    def state():
        return directory.get(""), AuditEntry.objects.count(), list(Account.objects.order_by("pk").values())

    for call in calls:
        before = state()
        call()
        after = state()
        call()
        assert before != after == state()


def test_every_error_is_in_scims_format_and_changes_nothing(directory, settings, monkeypatch):
    key = directory.add_user("ann@test.example")
    user = f"Users/{key}"
    group = f"Groups/{directory.add_group('Optics', key)}"
    before = directory.get("")
    rename = {"op": "replace", "path": "displayName", "value": "Changed"}
    for status, scim_type, method, path, body in [
        (400, "invalidSyntax", "POST", "Users", b"{"),
        (400, "invalidSyntax", "POST", "Users", []),
        (400, "invalidValue", "POST", "Users", {"userName": ""}),
        (400, "invalidValue", "POST", "Users", {"userName": "a\0"}),
        (400, "invalidValue", "POST", "Users", {"userName": "a" * 501}),
        (400, "invalidValue", "POST", "Users", {"userName": "a", "active": "perhaps"}),
        (400, "invalidValue", "POST", "Users", {"userName": "a", "emails": [None, 3]}),
        (413, None, "POST", "Users", {"userName": "a", "title": "a" * 70_000}),
        (400, "invalidValue", "POST", "Groups", {"displayName": "a", "members": [{"value": "nobody"}]}),
        (400, "invalidSyntax", "PATCH", user, {}),
        (400, "invalidValue", "PATCH", user, {"Operations": [rename, {"op": "move", "path": "title"}]}),
        (400, "noTarget", "PATCH", user, {"Operations": [{"op": "remove"}]}),
        (400, "invalidPath", "PATCH", user, {"Operations": [{"op": "add", "path": "a[", "value": 1}]}),
        (400, "invalidValue", "PATCH", user, {"Operations": [{"op": "add", "path": "active", "value": "perhaps"}]}),
        (400, "invalidValue", "PATCH", group, {"Operations": [rename, {"op": "add", "path": "members", "value": [1]}]}),
        (400, "invalidPath", "PATCH", group, {"Operations": [{"op": "remove", "path": 'members[value ne "a"]'}]}),
        (400, "invalidFilter", "GET", "Users?filter=userName+is+ann", None),
        (400, "invalidFilter", "GET", "Users?filter=colour+eq+1", None),
        (400, "invalidFilter", "GET", r'Users?filter=userName+eq+"\u0000"', None),
        (400, "invalidValue", "GET", "Users?count=many", None),
        (400, None, "GET", "Users/%00", None),
        (404, None, "GET", "Printers", None),
        (404, None, "PUT", "Users/nobody", {"userName": "a"}),
        (405, None, "DELETE", "Users", None),
        (501, None, "POST", "Bulk", {}),
    ]:
        assert directory.expect(status, method, path, body).get("scimType") == scim_type, (path, body)
    assert directory.get("") == before
    monkeypatch.setattr(users, "users_of", lambda provider: 1 / 0)
    directory.expect(500, "GET", "Users")
    settings.API_REQUESTS_PER_MINUTE = 0
    directory.expect(429, "GET", "Users")
