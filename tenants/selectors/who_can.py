"""Whom to ask for something that one may not do oneself."""

from dataclasses import dataclass

from django.db.models import Q

from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Scope
from tenants.models.scopes import lineage_of
from tenants.selectors.effects import join_words
from tenants.services.notices import accounts_granted
from turnwell.errors import Forbidden, Refusal

_MAX_NAMED = 3
_MAX_OWN_BRANCHES = 20  # Somebody with roles in more is sent to the people of the first ones.


@dataclass(frozen=True)
class WhoCan:
    people: tuple[Account, ...]  # those whose role is nearest come first
    others: int  # how many more there are

    def sentence(self, action: str) -> str:
        """Such as "Ada (ada@example.com) or bo@example.com can add one.", or empty if nobody else can."""
        names = [f"{person.title} ({person.name})" if person.title else person.name for person in self.people]
        if self.others:
            names.append(f"{self.others} others")
        return f"{join_words(names, 'or')} can {action}." if names else ""


def who_can(principal: Principal, permission: Permission, scope: Scope | None = None) -> WhoCan:
    """The active people, other than the caller, who have the permission on the scope.

    Without a scope, or with one that the caller may not see, it looks where the caller has roles, and else on the site.
    """
    if scope and principal.can_within(Permission.VIEW, scope):
        scopes = [scope]
    else:
        own_paths = sorted({scoped.path for scoped in principal.scoped_permissions})[:_MAX_OWN_BRANCHES]
        own_ids = [pk for path in own_paths for pk in lineage_of(path)[-1:]]
        scopes = list(Scope.objects.filter(Q(pk__in=own_ids) if own_ids else Q(kind=Scope.Kind.SITE)).without_rules())
    granted = accounts_granted(permission, Q(scope__in={pk for scope in scopes for pk in scope.lineage}))
    people = [account for account in granted if account.kind == Account.Kind.PERSON and account != principal.account]
    principals = Principal.of_all(people)

    def nearest_first(person: Account) -> tuple[int, bool, str]:
        """Among equals, somebody who has signed in is likelier to answer."""
        held = principals[person.pk].scoped_permissions
        depth = max(
            (
                scoped.path.count("/")
                for scoped in held
                if permission in scoped.permissions and any(scope.path.startswith(scoped.path) for scope in scopes)
            ),
            default=0,
        )
        return -depth, person.last_login is None, person.name

    people = [person for person in people if any(principals[person.pk].can(permission, scope) for scope in scopes)]
    people.sort(key=nearest_first)
    named = len(people) if len(people) <= _MAX_NAMED + 1 else _MAX_NAMED
    return WhoCan(tuple(people[:named]), others=len(people) - named)


def detail_with_who_can(principal: Principal | None, refusal: Refusal) -> str:
    """A refusal's message for a page. If the caller lacks a permission, it goes on to name those who have it."""
    if not principal or not isinstance(refusal, Forbidden) or not refusal.permission:
        return refusal.detail
    scope = refusal.place if isinstance(refusal.place, Scope) else None
    sentence = who_can(principal, Permission(refusal.permission), scope).sentence("do that")
    return f"{refusal.detail} {sentence}".strip()
