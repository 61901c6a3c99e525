"""Plays an identity provider: it calls SCIM, and vouches for people who sign in."""

import json
from urllib.parse import urlencode

from django.test import Client
from django.utils import timezone

from tenants.models import Provider
from tenants.services.identities import VerifiedClaims, account_for_claims

USER = "urn:ietf:params:scim:schemas:core:2.0:User"
GROUP = "urn:ietf:params:scim:schemas:core:2.0:Group"
ENTERPRISE = "urn:ietf:params:scim:schemas:extension:enterprise:2.0:User"
ERROR = "urn:ietf:params:scim:api:messages:2.0:Error"
PATCH = "urn:ietf:params:scim:api:messages:2.0:PatchOp"

_CLIENT = Client(enforce_csrf_checks=True, raise_request_exception=False)


def work_email(address):
    return [{"value": address, "type": "work", "primary": True}]


class Directory:
    def __init__(self, admin, name="company", domain="test.example", **fields):
        issuer = f"https://{name}.example"
        admin.expect(
            201, "POST", "providers/", {"name": name, "domains": [domain], "issuer": issuer, "client_id": "x", **fields}
        )
        self.name = name
        self.token = admin.expect(201, "POST", f"providers/{name}/scim-token/", {})["token"]

    def expect(self, status, method, path, body=None, **extra):
        data = body if isinstance(body, bytes) else "" if body is None else json.dumps(body)
        headers = {"Authorization": f"Bearer {self.token}", "Accept": "application/scim+json"}
        content_type = "application/scim+json; charset=utf-8"
        response = _CLIENT.generic(method, f"/scim/v2/{path}", data, content_type, headers=headers, **extra)
        assert response.status_code == status, response.content
        assert response["Content-Type"] == "application/scim+json"
        document = json.loads(response.content) if response.content else None
        if status >= 400:
            assert (document["schemas"], document["status"]) == ([ERROR], str(status))
        return document

    def get(self, path, **query):
        return self.expect(200, "GET", f"{path}?{urlencode(query)}")

    def find(self, collection, scim_filter):
        return [resource["id"] for resource in self.get(collection, filter=scim_filter)["Resources"]]

    def patch(self, path, *operations, status=None):
        status = status or (204 if path.startswith("Groups") else 200)
        return self.expect(status, "PATCH", path, {"schemas": [PATCH], "Operations": list(operations)})

    def add_user(self, name, /, status=201, **attributes):
        return self.expect(status, "POST", "Users", {"schemas": [USER], "userName": name, **attributes}).get("id")

    def add_group(self, name, *members, **attributes):
        body = {"schemas": [GROUP], "displayName": name, "members": [{"value": key} for key in members], **attributes}
        return self.expect(201, "POST", "Groups", body)["id"]

    def set_active(self, key, active, status=200):
        return self.patch(f"Users/{key}", {"op": "replace", "value": {"active": active}}, status=status)

    def members(self, key):
        return [member["value"] for member in self.get(f"Groups/{key}")["members"]]

    def sign_in(self, email, groups=None, subject=None, object_id="", at=None, **options):
        claimed = None if groups is None else frozenset(groups)
        claims = VerifiedClaims(subject or f"of-{email}", email, "", claimed, at or timezone.now(), object_id=object_id)
        return account_for_claims(Provider.objects.get(name=self.name), claims, None, **options)
