"""The collections of people, roles, tokens, identity providers and the audit log."""

from collections.abc import Iterator, Sequence
from typing import Any

from turnwell.csv_text import decode_roster
from turnwell.records import (
    Account,
    AuditEntry,
    Belonging,
    Grant,
    Holder,
    NewGrant,
    NewScimToken,
    NewServiceAccount,
    NewToken,
    Profile,
    Provider,
    RosterImport,
    ScimStatus,
    ServiceAccount,
    Token,
)
from turnwell.sdk.resources import Creatable, Deletable, DeletableNamed, Listable, Readable, Updatable


class People(Updatable[Account], Deletable[Account]):
    """`delete` works only on an invitation that was never used."""

    def rename(self, key: str | Account, name: str) -> Account:
        """`name` is the person's new email address."""
        return self._request(Account, "POST", self._path(key, "rename"), {"name": name})

    def profile(self, key: str | Account) -> Profile:
        """The person with their roles, their groups and their identity at a provider."""
        return self._request(Profile, "GET", self._path(key, "profile"))

    def sign_in_link(self, key: str | Account) -> str:
        """A link that signs the person in. It works once."""
        return self._connection.call("POST", self._path(key, "sign-in-link"))["url"]

    def invite(self, key: str | Account) -> Account:
        """Emails the invitation again, to somebody who has never signed in."""
        return self._post_action(key, "invite")

    def reset_sign_in(self, key: str | Account) -> Account:
        return self._post_action(key, "reset-sign-in")

    def belongings(self, key: str | Account) -> Iterator[Belonging]:
        return self._paginate(Belonging, self._path(key, "belongings"))

    def hand_over(
        self, key: str | Account, to: str, items: Sequence[str] | None = None, *, end_tokens: bool = False
    ) -> list[Belonging]:
        """Gives a person's belongings to another. Without `items`, that is all of them but roles and tokens.

        The old tokens of service accounts end within 7 days, or at once with `end_tokens`.
        """
        return self._act_on_belongings(key, "hand-over", {"items": items, "to": to, "end_tokens": end_tokens})

    def stop(self, key: str | Account, items: Sequence[str] | None = None) -> list[Belonging]:
        """Cancels, deletes or revokes belongings. Without `items`, that is all of them but roles and home folders."""
        return self._act_on_belongings(key, "stop", {"items": items})

    def end_access(self, key: str | Account) -> list[Belonging]:
        """Ends a person's sessions, and every token, service account, webhook and kubeconfig that rests on them."""
        return self._act_on_belongings(key, "end-access", None)

    def _act_on_belongings(self, key: str | Account, action: str, body: object) -> list[Belonging]:
        response = self._connection.call("POST", self._path(key, action), body)
        return [Belonging(result) for result in response["results"]]


class Grants(Creatable[Grant], Readable[Grant], Deletable[Grant]):
    def create(self, **fields: Any) -> NewGrant:
        """For somebody who has never signed in, the result's `next_step` says how they get in."""
        return self._request(NewGrant, "POST", f"{self._route}/", fields)

    def import_roster(self, roster: str | bytes, *, dry_run: bool = False, **fields: Any) -> RosterImport:
        """`roster` is the content of a CSV file. Give `project` or `department`, and perhaps `role` and `until`."""
        body = {"roster": decode_roster(roster) if isinstance(roster, bytes) else roster, **fields}
        query = {"dry_run": True} if dry_run else {}
        return RosterImport(self._connection.call("POST", f"{self._route}/import/", body, **query))

    def who_can(self, *, project: str | None = None, department: str | None = None) -> Iterator[Holder]:
        return self._paginate(Holder, "who-can/", project=project, department=department)


class Tokens(Readable[Token], Deletable[Token]):
    def create(self, **fields: Any) -> NewToken:
        """The result's `token` cannot be read again."""
        return self._request(NewToken, "POST", f"{self._route}/", fields)


class ServiceAccounts(Updatable[ServiceAccount], Deletable[ServiceAccount]):
    def create(self, **fields: Any) -> NewServiceAccount:
        """The result's `token` cannot be read again."""
        return self._request(NewServiceAccount, "POST", f"{self._route}/", fields)

    def tokens(self, key: str | ServiceAccount) -> Tokens:
        return Tokens(self._connection, self._path(key) + "tokens", Token)


class Providers(DeletableNamed[Provider]):
    def check(self, key: str | Provider) -> str:
        """Calls the provider, and says what it found."""
        return self._connection.call("POST", self._path(key, "check"))["detail"]

    def scim(self, key: str | Provider) -> ScimStatus:
        """What the provider has sent through SCIM, and when it last called."""
        return self._request(ScimStatus, "GET", self._path(key, "scim"))

    def create_scim_token(self, key: str | Provider, *, rotate: bool = False) -> NewScimToken:
        """With `rotate`, it replaces the provider's present token, which stops at once."""
        return self._request(NewScimToken, "POST", self._path(key, "scim-token"), {"rotate": rotate})

    def revoke_scim_token(self, key: str | Provider) -> None:
        self._connection.call("DELETE", self._path(key, "scim-token"))


class Audit(Listable[AuditEntry]):
    def csv(self, **filters: Any) -> str:
        """All entries that match, the oldest first."""
        return self._request_text("GET", "audit/export/", **filters)
