"""Random chains of people, groups, tokens, service accounts and webhooks, from which one right is removed.

The test keeps its own record of the rights that each credential stems from, and compares that with what still works.
"""

import random
from dataclasses import dataclass, field
from datetime import timedelta

import pytest
from django.db import transaction
from django.utils import timezone

from core.outbound.http_client import PostResult
from events.models import Delivery, Webhook
from events.sending import deliveries
from tenants.models import Account, Grant, Identity, Provider, Token
from tenants.services.identities import VerifiedClaims, account_for_claims
from tests.support.cast import Caller

SEEDS = range(6)
STEPS = 14
HEIR = "head@test.example"
LENDER = "lender@test.example"  # an administrator who makes tokens for other people's service accounts


@dataclass
class Key:
    """A token, with the account that it is of."""

    caller: Caller
    account: str
    token_id: int
    account_needs: frozenset[str]  # the rights without which its account may manage nothing
    needs: frozenset[str]  # those without which this token does not work
    is_lent: bool = False


@dataclass
class World:
    cast: object
    chance: random.Random
    keys: list[Key] = field(default_factory=list)
    webhooks: dict[str, frozenset[str]] = field(default_factory=dict)
    removals: dict[str, object] = field(default_factory=dict)  # by right, a function that removes it
    invited: list[str] = field(default_factory=list)
    lender: Key | None = None

    def add_person(self, way):
        """Each way is another source of the right to manage project llm."""
        admin = self.cast.admin
        email = f"{way}@test.example"
        role = {"role": "project-admin", "project": "llm"}
        if way == "custom":
            admin.expect(201, "POST", "roles/", {"name": "own", "permissions": ["manage_members", "manage_catalog"]})
            admin.expect(201, "POST", "grants/", {"email": email, "role": "own", "project": "llm"})
            remove = self.request("PATCH", "roles/own/", {"permissions": ["submit"]})
        elif way == "group":
            admin.expect(201, "POST", "grants/", {"group": "leads", **role})
            self.sign_in(email, ["leads"])
            remove = lambda: self.sign_in(email, [])  # noqa: E731
        elif way == "department":
            admin.expect(201, "POST", "grants/", {"email": email, "role": "project-admin", "department": "research"})
            remove = self.request("PATCH", "projects/llm/", {"department": "product", "quota": None})
        elif way == "dated":
            admin.expect(201, "POST", "grants/", {"email": email, "until": "2999-01-01", **role})
            remove = lambda: Grant.objects.filter(account__name=email).update(until=timezone.now())  # noqa: E731
        else:
            held = {"role": "administrator"} if way in ("administrator", "lender") else role
            grant = admin.expect(201, "POST", "grants/", {"email": email, **held})
            remove = self.request("DELETE", f"grants/{grant['id']}/")
        admin.expect(201, "POST", "grants/", {"email": email, "role": "researcher", "project": "llm"})  # this one stays
        self.sign_in(email, ["leads"] if way == "group" else [])
        long_ago = timezone.now() - timedelta(days=40)
        self.removals[f"role of {email}"] = remove
        self.removals[f"activity of {email}"] = self.request("PATCH", f"people/{email}/", {"active": False})
        self.removals[f"SSO of {email}"] = lambda: Identity.objects.filter(subject=email).update(signed_in_at=long_ago)
        present = frozenset({f"activity of {email}", f"SSO of {email}"})
        self.add_key(Caller.named(way).token, email, present | {f"role of {email}"}, present)

    def add_key(self, secret, account, account_needs, needs, is_lent=False):
        caller = Caller(secret)
        token_id = Token.objects.latest("pk").pk
        self.removals[f"token {token_id}"] = lambda: caller.expect(204, "DELETE", "tokens/current/")
        self.keys.append(Key(caller, account, token_id, account_needs, needs | {f"token {token_id}"}, is_lent))

    def grow(self, name):
        maker = self.chance.choice(self.keys[-4:] if self.chance.random() < 0.6 else self.keys)
        kind = self.chance.choice(["token", "service account", "service account", "webhook", "invitation"])
        role = "own" if "role of custom@test.example" in maker.account_needs else "project-admin"
        if kind == "token":
            made = maker.caller.expect(201, "POST", "tokens/", {"name": name})
            self.add_key(made["token"], maker.account, maker.account_needs, maker.needs, maker.is_lent)
        elif maker.is_lent and kind != "invitation":
            path, fields = ("webhooks/", {"url": "http://127.0.0.1:1"})
            if kind == "service account":
                path, fields = "service-accounts/", {"role": role}
            maker.caller.expect(403, "POST", path, {"name": name, "project": "llm", **fields})
        elif kind == "service account":
            made = maker.caller.expect(201, "POST", "service-accounts/", {"name": name, "role": role, "project": "llm"})
            grant = Grant.objects.get(account__name=name)
            self.removals[f"account {name}"] = self.request("DELETE", f"service-accounts/{name}/")
            self.removals[f"role of {name}"] = self.request("DELETE", f"grants/{grant.pk}/")
            needs = maker.account_needs | {f"account {name}"}
            self.add_key(made["token"], name, needs | {f"role of {name}"}, needs)
            if self.chance.random() < 0.5:
                self.lend(name, needs)
        elif kind == "webhook":
            maker.caller.expect(201, "POST", "webhooks/", {"name": name, "project": "llm", "url": "http://127.0.0.1:1"})
            self.webhooks[name] = maker.account_needs
        else:
            self.invited.append(f"{name}@test.example")
            maker.caller.expect(201, "POST", "grants/", {"email": self.invited[-1], "role": "viewer", "project": "llm"})

    def lend(self, account, needs):
        made = self.lender.caller.expect(201, "POST", f"service-accounts/{account}/tokens/", {"name": "lent"})
        lenders = self.lender.account_needs
        self.add_key(made["token"], account, self.keys[-1].account_needs | lenders, needs | lenders, is_lent=True)

    def hand_over(self, email):
        """All that rested on them now rests on the heir, and each service account on no other."""
        self.cast.admin.expect(200, "POST", f"people/{email}/hand-over/", {"to": HEIR})
        theirs = f"activity of {email}"
        for key in self.keys:
            if theirs in key.needs and key.account != email:
                kept = [need for need in key.needs if need.startswith("token ") or need.endswith(LENDER)]
                key.needs = frozenset({f"account {key.account}", *kept})
        self.webhooks = {name: frozenset() if theirs in needs else needs for name, needs in self.webhooks.items()}

    def request(self, method, path, body=None):
        return lambda: self.cast.admin.expect(204 if method == "DELETE" else 200, method, path, body)

    def sign_in(self, email, groups):
        account_for_claims(
            Provider.objects.get(), VerifiedClaims(email, email, "", frozenset(groups), timezone.now()), None
        )


@pytest.mark.exhaustive
def test_removing_one_right_ends_exactly_what_stemmed_from_it(cast, monkeypatch):
    def sends(name):
        webhook = Webhook.objects.get(name=name)
        delivery = webhook.deliveries.create(payload={"id": "1", "type": "workload.queued"})
        deliveries.send_next_delivery(webhook.pk)
        return Delivery.objects.get(pk=delivery.pk).state == Delivery.State.SUCCEEDED

    monkeypatch.setattr(deliveries, "post", lambda *_: PostResult(status=204))
    monkeypatch.setattr(deliveries, "database_connection", transaction.atomic)  # the real one closes the connection
    provider = {"name": "company", "domains": "test.example", "issuer": "https://sso.test.example", "client_id": "x"}
    cast.admin.apply(providers=[provider], outbound={"allow": ["127.0.0.1"]})
    cast.admin.expect(201, "POST", "grants/", {"email": HEIR, "role": "project-admin", "project": "llm"})
    ways = ["direct", "administrator", "custom", "group", "department", "dated"]
    ended = 0
    for seed in SEEDS:
        with transaction.atomic():
            world = World(cast, random.Random(seed))
            chosen = [ways[seed % len(ways)], ways[(seed + 1) % len(ways)]]
            world.add_person("lender")
            world.lender = world.keys.pop()
            for way in chosen:
                world.add_person(way)
            for step in range(STEPS):
                world.grow(f"made-{step}")
            if seed % 2 and chosen[0] != "custom":
                world.hand_over(f"{chosen[0]}@test.example")
            of_people = [right for right in world.removals if "@" in right]
            others = [right for right in world.removals if "@" not in right]
            for right in [*of_people, *world.chance.sample(others, 4)]:
                with transaction.atomic():
                    world.removals[right]()
                    working = {key.token_id: key.caller.call("GET", "me/").status_code == 200 for key in world.keys}
                    working |= {name: sends(name) for name in world.webhooks}
                    expected = {key.token_id: right not in key.needs for key in world.keys}
                    expected |= {name: right not in needs for name, needs in world.webhooks.items()}
                    assert working == expected, f"seed {seed}, without the {right}"
                    invited = Account.objects.filter(name__in=world.invited, grants__role="viewer")
                    assert invited.count() == len(world.invited)
                    ended += list(working.values()).count(False)
                    transaction.set_rollback(True)
            transaction.set_rollback(True)
    assert ended > 100
