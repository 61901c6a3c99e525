"""One made-up organisation, and a way to call the portal as each of its members."""

import json
import sys

from django.test import Client

from tenants.auth.principal import Principal
from tenants.models import Account
from tenants.services.tokens import mint_token

SITE = """
pools:
  - {name: h100, nodes: 2, node: {gpus: 8, cpu: 96, memory: 768Gi}, grace_period: 5s, retry_backoff: 0}
  - {name: a40, nodes: 1, node: {gpus: 8, cpu: 64, memory: 512Gi}, retry_backoff: 0}
departments:
  - {name: research, quota: {h100: {guaranteed: 12, limit: 16}, a40: {guaranteed: 8}}}
  - {name: product, quota: {h100: {guaranteed: 4}}}
projects:
  - {name: llm, department: research, quota: {h100: {guaranteed: 8, limit: 12}}, approval: {above_gpus: 4}}
  - {name: vision, department: research, quota: {h100: {guaranteed: 4}, a40: {guaranteed: 8}}}
  - {name: ranking, department: product, quota: {h100: {guaranteed: 4}}}
people:
  - {email: admin@test.example, roles: [{role: administrator}]}
  - {email: head@test.example, roles: [{role: department-admin, department: research}]}
  - {email: lead@test.example, roles: [{role: project-admin, project: llm}]}
  - {email: owner@test.example, roles: [{role: researcher, project: llm}, {role: researcher, project: vision}]}
  - {email: teammate@test.example, roles: [{role: researcher, project: llm}]}
  - {email: viewer@test.example, roles: [{role: viewer, project: llm}]}
  - {email: outsider@test.example, roles: [{role: project-admin, project: ranking}]}
environments:
  - {name: nemo, image: "nvcr.io/nvidia/nemo:25.02", command: "echo default", env: {A: from-environment, B: kept}}
presets:
  - {name: h100-8g, gpus: 8, cpu: 90, memory: 700Gi}
"""

_API_CLIENT = Client()  # one for all, since each new one loads the middleware again. The API sets no cookies.

SLEEP = ["sleep", "300"]


def python(code):
    return [sys.executable, "-c", code]


class Caller:
    def __init__(self, token, account=None):
        self.token, self.account = token, account

    @classmethod
    def named(cls, name):
        account = Account.objects.get(name=f"{name}@test.example")
        return cls(mint_token(account, "test")[1], account)

    @property
    def principal(self):
        return Principal.of(self.account)

    @property
    def browser(self):
        if not hasattr(self, "_browser"):
            self._browser = Client()
            self._browser.force_login(self.account)
        return self._browser

    def call(self, method, path, body=None, headers=None):
        data = body if isinstance(body, bytes) else "" if body is None else json.dumps(body)
        headers = {"Authorization": f"Bearer {self.token}", **(headers or {})}
        return _API_CLIENT.generic(method, f"/api/v1/{path}", data, "application/json", headers=headers)

    def expect(self, status, method, path, body=None, headers=None):
        response = self.call(method, path, body, headers)
        assert response.status_code == status, response.content
        if status >= 400:
            assert response.headers["Content-Type"] == "application/problem+json"
        return response.json() if response.content else None

    def get(self, path):
        return self.expect(200, "GET", path)

    def names(self, path):
        return sorted(row["name"] for row in self.get(path)["results"])

    def apply(self, **site):
        return self.expect(200, "POST", "site/", site)

    def submit(self, gpus=1, **fields):
        body = {"project": "llm", "command": SLEEP, "resources": {"gpus": gpus}, **fields}
        return self.expect(201, "POST", "workloads/", body)["id"]

    def act(self, action, key, status=200, **body):
        return self.expect(status, "POST", f"workloads/{key}/{action}/", body or None)

    def workload(self, key):
        return self.get(f"workloads/{key}/")

    def log(self, key, query=""):
        return b"".join(self.call("GET", f"workloads/{key}/logs/?{query}").streaming_content).decode()

    def upload(self, path, content, method="PUT"):
        headers = {"Authorization": f"Bearer {self.token}", "Content-Length": str(len(content))}
        return _API_CLIENT.generic(method, f"/api/v1/{path}", content, "application/octet-stream", headers=headers)

    def download(self, path):
        return b"".join(self.call("GET", path).streaming_content)

    def timeline(self, key):
        return [event["message"] for event in reversed(self.get(f"workloads/{key}/events/")["results"])]

    def used(self, name, pool="h100"):
        usage = next(each for each in self.get("usage/")["results"] if each["pool"] == pool)
        return next(branch["used"] for branch in usage["branches"] if branch["name"] == name)
