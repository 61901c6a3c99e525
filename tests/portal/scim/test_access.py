"""Who gets which account and roles through SCIM, and what a disabled person loses."""

from datetime import timedelta

import pytest
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from tenants.models import Account, AuditEntry, Grant, Provider, ScimUser
from tests.support.cast import Caller
from tests.support.scim import Directory, work_email
from tests.support.waiting import eventually
from turnwell.documents import read_document
from turnwell.errors import Forbidden, Unauthenticated
from workloads.backends.kubernetes.api import KubernetesApi
from workloads.backends.protocol import Denied
from workloads.gateway.tickets import EXEC, AccessTicket, authorize

OBJECT_ID = "7c1de0a4-52b7-4d1e-9a55-3f0e6b8c2d11"
OTHER_ID = "0b9f31c6-8e42-4a70-b1d3-55aa0c7e9f02"

pytestmark = pytest.mark.slow


def works(caller):
    return caller.call("GET", "me/").status_code == 200


def is_active(name):
    return Account.objects.get(name=f"{name}@test.example").is_active


def roles_of(name):
    account = Account.objects.get(name=f"{name}@test.example")
    return sorted(Grant.objects.held_by([account.pk]).values_list("scope__name", flat=True))


def notices(caller):
    return [row["detail"] for row in caller.get("notifications/")["results"] if row["kind"] == "access"]


def grant(cast, group, **role):
    cast.admin.expect(201, "POST", "grants/", {"group": group, "role": "researcher", **role})


def test_only_the_present_scim_token_gets_in_and_it_does_nothing_else(cast, directory):
    first = directory.token
    assert not works(Caller(first))
    anonymous = cast.admin.browser.get("/scim/v2/Users")
    assert (anonymous.status_code, anonymous["WWW-Authenticate"]) == (401, "Bearer")
    assert Client().get("/scim/v2/").status_code == 401
    cast.admin.expect(409, "POST", "providers/company/scim-token/", {})
    directory.add_user("guest@elsewhere.example")
    page = cast.admin.browser.post("/providers/company/scim/rotate/").text
    for directory.token in first, cast.admin.token:
        directory.expect(401, "GET", "Users")
    directory.token = page.partition('id="secret">')[2].partition("<")[0]
    page = cast.admin.browser.get("/providers/company/scim/").text
    assert directory.token not in page
    assert "guest@elsewhere.example" in page

    cast.admin.expect(200, "PATCH", "access/", {"allow": ["127.0.0.1"]})
    directory.expect(200, "GET", "Users", REMOTE_ADDR="192.0.2.9")
    assert cast.admin.get("providers/company/scim/")["token_last_used_at"]
    cast.admin.expect(204, "DELETE", "providers/company/scim-token/")
    directory.expect(401, "GET", "Users")
    directory.expect(403, "GET", "Users", REMOTE_ADDR="192.0.2.9")
    assert cast.admin.get("providers/company/scim/")["token_created_at"] is None
    entries = AuditEntry.objects.filter(action__startswith="scim").order_by("pk")
    assert list(entries.values_list("actor", "action")) == [
        ("admin@test.example", "scim-token.create"),
        ("scim:company", "scim-user.create"),
        ("admin@test.example", "scim-token.rotate"),
        ("admin@test.example", "scim-token.revoke"),
    ]


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_leaver_loses_every_way_in_for_good_and_their_work_stays(cast, directory, is_deleted):
    lead = cast.lead
    made = lead.expect(201, "POST", "service-accounts/", {"name": "robot", "role": "researcher", "project": "llm"})
    robot = Caller(made["token"])
    workload = lead.submit()
    stream = AccessTicket(EXEC, workload, account=lead.account.pk, epoch=lead.account.session_epoch)
    assert lead.browser.get("/tokens/").status_code == 200
    key = directory.add_user("lead@test.example")
    if is_deleted:
        directory.expect(204, "DELETE", f"Users/{key}")
    else:
        directory.set_active(key, False)
    assert not any([works(lead), works(robot), is_active("lead")])
    with pytest.raises(Forbidden, match="has disabled"):
        directory.sign_in("lead@test.example")
    assert cast.admin.workload(workload)["requester"] == "lead@test.example"
    assert "leaves behind: 1 service account, 1 workload." in notices(cast.admin)[0]
    assert "Keep deactivated" in cast.admin.browser.get(f"/people/{lead.account.pk}/").text

    if is_deleted:
        directory.add_user("lead@test.example")
    else:
        directory.set_active(key, True)
    assert directory.sign_in("lead@test.example") == lead.account
    assert roles_of("lead") == ["llm"]
    assert not any([works(lead), works(robot), lead.browser.get("/tokens/").status_code == 200])
    with pytest.raises(Unauthenticated):
        authorize(stream, None)


@pytest.mark.cluster
@pytest.mark.usefixtures("on_kubernetes")
def test_a_leavers_kubeconfig_stops_without_waiting_for_the_sweep(cast, directory, tmp_path):
    kubeconfig = cast.owner.call("POST", "projects/llm/kubeconfig/", {"expires_in": "1h"}).content
    (tmp_path / "kubeconfig").write_bytes(kubeconfig)
    namespace = read_document(kubeconfig)["contexts"][0]["context"]["namespace"]

    def can_list_pods():
        try:
            return KubernetesApi(str(tmp_path / "kubeconfig")).items(f"/api/v1/namespaces/{namespace}/pods") == []
        except Denied:
            return False

    eventually(can_list_pods)
    directory.set_active(directory.add_user("owner@test.example"), False)
    eventually(lambda: not can_list_pods())


def test_enabling_somebody_does_not_revive_the_providers_older_access_tokens(directory):
    older = {"at": timezone.now() - timedelta(minutes=5), "by_access_token": True}
    key = directory.add_user("ann@test.example")
    account = directory.sign_in("ann@test.example", **older)
    directory.set_active(key, False)
    directory.set_active(key, True)
    with pytest.raises(Forbidden, match="dates from before"):
        directory.sign_in("ann@test.example", **older)
    assert directory.sign_in("ann@test.example", by_access_token=True) == account


def test_the_provider_never_undoes_an_administrators_deactivation(cast, directory):
    before, after = (directory.add_user(f"{name}@test.example") for name in ("owner", "viewer"))
    cast.admin.expect(200, "PATCH", "people/owner@test.example/", {"active": False})
    for key in before, after:
        directory.set_active(key, False)
    cast.admin.expect(200, "PATCH", "people/viewer@test.example/", {"active": False})
    for key in before, after:
        directory.set_active(key, True)
    assert not is_active("owner")
    assert not is_active("viewer")


def test_the_last_administrator_is_signed_out_once_but_keeps_the_account(cast, directory):
    key = directory.add_user("admin@test.example")
    assert "only administrator" in directory.set_active(key, False, status=409)["detail"]
    assert (works(cast.admin), is_active("admin")) == (False, True)
    admin = Caller.named("admin")
    directory.expect(409, "DELETE", f"Users/{key}")
    assert len(notices(admin)) == 1

    head = directory.add_user("head@test.example")
    group = directory.add_group("Operators", head)
    admin.expect(201, "POST", "grants/", {"group": "Operators", "role": "administrator"})
    directory.set_active(key, False)
    assert "They have seen the SCIM token" in notices(cast.head)[0]
    directory.patch(f"Groups/{group}", {"op": "remove", "path": "members"}, status=409)
    directory.patch(f"Groups/{group}", {"op": "replace", "path": "displayName", "value": "Ops"}, status=409)
    directory.expect(409, "DELETE", f"Groups/{group}")
    assert cast.head.principal.is_administrator
    cast.head.expect(200, "POST", "people/admin@test.example/end-access/")
    directory.expect(401, "GET", "Users")


def test_a_provisioned_person_signs_in_to_the_same_account_by_any_of_their_names(cast, directory):
    directory.add_user("u1234@test.example", emails=work_email("Owner@test.example"))
    assert directory.sign_in("u1234@test.example") == cast.owner.account

    key = directory.add_user("nia@tenant.example", externalId=OBJECT_ID)
    directory.add_group("Optics", key)
    nia = directory.sign_in("nia@test.example", object_id=OBJECT_ID)
    assert (ScimUser.objects.get(key=key).account, nia.groups.get().name) == (nia, "Optics")

    directory.sign_in("viewer@test.example", subject="00u1a2b3c4d5e6f7g8h9")
    directory.add_user("renamed@test.example", externalId="00u1a2b3c4d5e6f7g8h9", active=False)
    assert not is_active("viewer")


def test_nobody_takes_over_an_account(cast, directory):
    partner = Directory(cast.admin, "partner", "partner.example")
    ann = directory.add_user("ann@test.example")
    partner.add_user("head@test.example", active=False)
    partner.expect(404, "DELETE", f"Users/{ann}")
    partner.expect(400, "POST", "Groups", {"displayName": "Theirs", "members": [{"value": ann}]})
    robot = cast.lead.expect(201, "POST", "service-accounts/", {"name": "robot", "role": "viewer", "project": "llm"})
    directory.add_user("robot", active=False)
    assert works(cast.head)
    assert works(Caller(robot["token"]))

    key = directory.add_user("eve@test.example", emails=work_email("admin@test.example"), externalId=OTHER_ID)
    directory.patch(f"Users/{key}", {"op": "replace", "path": "emails", "value": work_email("eve@test.example")})
    with pytest.raises(Forbidden, match="is in use or is an administrator's"):
        directory.sign_in("eve@test.example", object_id=OTHER_ID)
    directory.patch(
        f"Users/{ann}", {"op": "add", "path": "emails", "value": work_email("lead@test.example")}, status=200
    )
    assert directory.sign_in("ann@test.example").name == "ann@test.example"
    directory.patch(f"Users/{ann}", {"op": "replace", "path": "userName", "value": "lead@test.example"}, status=409)

    directory.sign_in("owner@test.example", object_id=OBJECT_ID)
    directory.add_user("owner@test.example", status=409, externalId=OTHER_ID)
    cast.admin.expect(200, "PATCH", "people/owner@test.example/", {"email": "owner@partner.example"})
    partner.add_user("owner@partner.example", status=409)


def test_groups_give_roles_by_name_or_object_id_beside_those_from_claims(cast, directory):
    grant(cast, "Optics", project="llm")
    grant(cast, OBJECT_ID, project="vision")
    grant(cast, "claimed", project="ranking")
    account = directory.sign_in("ann@test.example", ["claimed"])
    ann = directory.add_user("ann@test.example")
    directory.add_group(OBJECT_ID, ann)
    assert roles_of("ann") == ["ranking"]
    path = f"Groups/{directory.add_group('Optics', ann, externalId=OBJECT_ID.upper())}"
    assert roles_of("ann") == ["llm", "ranking", "vision"]
    directory.sign_in("ann@test.example", [])
    assert roles_of("ann") == ["llm", "vision"]

    directory.sign_in("ann@test.example", ["claimed", OBJECT_ID])
    issued_earlier = timezone.now() + timedelta(microseconds=1)
    directory.patch(path, {"op": "remove", "path": "members", "value": [{"value": ann}]})
    directory.sign_in("ann@test.example", ["claimed", OBJECT_ID], at=issued_earlier)
    assert roles_of("ann") == ["ranking"]

    directory.patch(path, {"op": "add", "path": "members", "value": [{"value": ann}]})
    cast.admin.expect(200, "POST", f"people/{account.name}/reset-sign-in/")
    cast.admin.expect(200, "PATCH", "providers/company/", {"issuer": "https://moved.example"})
    assert roles_of("ann") == ["llm", "vision"]
    directory.patch(path, {"op": "replace", "path": "displayName", "value": "Lasers"})
    assert roles_of("ann") == ["vision"]
    assert "renamed it to Lasers" in notices(cast.admin)[0]
    directory.expect(204, "DELETE", path)
    assert roles_of("ann") == []


def test_a_change_to_a_group_takes_as_many_queries_for_many_members_as_for_few(directory):
    provider = Provider.objects.get()
    names = [f"p{number}@test.example" for number in range(100)]
    accounts = Account.objects.bulk_create(Account(kind="person", name=name) for name in names)
    users = ScimUser.objects.bulk_create(
        ScimUser(provider=provider, account=account, name=account.name, folded_name=account.name)
        for account in accounts
    )
    path = f"Groups/{directory.add_group('Everybody')}"

    def queries_to(op, members):
        with CaptureQueriesContext(connection) as queries:
            directory.patch(path, {"op": op, "path": "members", "value": [{"value": user.key} for user in members]})
        return len(queries)

    for op in "add", "remove":
        assert queries_to(op, users[2:]) <= queries_to(op, users[:2]) + 2


@pytest.mark.parametrize(("external_id", "is_active"), [("first", True), ("second", False)])
def test_a_new_person_at_a_leavers_address_does_not_revive_their_password(cast, directory, external_id, is_active):
    leaver = cast.teammate.account
    leaver.set_password("what the leaver still knows")
    leaver.save()
    directory.expect(204, "DELETE", f"Users/{directory.add_user(leaver.name, externalId='first')}")
    directory.add_user(leaver.name, externalId=external_id)
    leaver.refresh_from_db()
    assert leaver.is_active == is_active
