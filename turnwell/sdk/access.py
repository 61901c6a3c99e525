"""People, roles, tokens, providers and the audit log."""

from collections.abc import Iterator, Sequence
from typing import Any

from turnwell.records import (
    Account,
    AuditEntry,
    Belonging,
    Grant,
    Holder,
    NewServiceAccount,
    NewToken,
    Profile,
    Provider,
    Token,
)
from turnwell.records.access import ServiceAccount
from turnwell.sdk.resources import Changeable, Creatable, Deletable, Items, Listed, Readable


class People(Changeable[Account], Deletable[Account]):
    """Only an invitation can be deleted."""

    def rename(self, key: str | Account, name: str) -> Account:
        """`name` is their new address."""
        return self._one(Account, "POST", self._path(key, "rename"), {"name": name})

    def profile(self, key: str | Account) -> Profile:
        """With their roles, groups and identity at a provider."""
        return self._one(Profile, "GET", self._path(key, "profile"))

    def sign_in_link(self, key: str | Account) -> str:
        """It works once."""
        return self._portal.call("POST", self._path(key, "sign-in-link"))["url"]

    def reset_sign_in(self, key: str | Account) -> Account:
        return self._act(key, "reset-sign-in")

    def belongings(self, key: str | Account) -> Iterator[Belonging]:
        return self._each(Belonging, self._path(key, "belongings"))

    def hand_over(
        self, key: str | Account, to: str, items: Sequence[str] | None = None, *, end_tokens: bool = False
    ) -> list[Belonging]:
        """Without `items`, all but roles and tokens. Service accounts' old tokens end within 7 days, or at once."""
        return self._part_with(key, "hand-over", {"items": items, "to": to, "end_tokens": end_tokens})

    def stop(self, key: str | Account, items: Sequence[str] | None = None) -> list[Belonging]:
        """Without `items`, all but roles and home folders."""
        return self._part_with(key, "stop", {"items": items})

    def end_access(self, key: str | Account) -> list[Belonging]:
        """Ends their sessions, and every token, service account, webhook and kubeconfig that rests on them."""
        return self._part_with(key, "end-access", None)

    def _part_with(self, key: str | Account, action: str, body: object) -> list[Belonging]:
        return [Belonging(each) for each in self._portal.call("POST", self._path(key, action), body)["results"]]


class Grants(Creatable[Grant], Readable[Grant], Deletable[Grant]):
    def who_can(self, *, project: str | None = None, department: str | None = None) -> Iterator[Holder]:
        return self._each(Holder, "who-can/", project=project, department=department)


class Tokens(Readable[Token], Deletable[Token]):
    def create(self, **fields: Any) -> NewToken:
        """Its `token` cannot be read again."""
        return self._one(NewToken, "POST", f"{self._route}/", fields)


class ServiceAccounts(Changeable[ServiceAccount], Deletable[ServiceAccount]):
    def create(self, **fields: Any) -> NewServiceAccount:
        """Its `token` cannot be read again."""
        return self._one(NewServiceAccount, "POST", f"{self._route}/", fields)

    def tokens(self, key: str | ServiceAccount) -> Tokens:
        return Tokens(self._portal, self._path(key) + "tokens", Token)


class Providers(Items[Provider]):
    def check(self, key: str | Provider) -> str:
        """Calls the provider, and says what it found."""
        return self._portal.call("POST", self._path(key, "check"))["detail"]


class Audit(Listed[AuditEntry]):
    def csv(self, **filters: Any) -> str:
        """All that matches, the oldest first."""
        return self._text("GET", "audit/export/", **filters)
