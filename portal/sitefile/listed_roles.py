"""Matches the roles that a site file lists with those that are held, by name, and without changing anything."""

from datetime import datetime
from typing import NamedTuple

from django.utils import timezone

from portal.sitefile.entries import BRANCH_SECTIONS
from portal.sitefile.specs import SiteFile
from tenants.models import Account, Grant, Provider, Scope
from tenants.specs.accounts import GroupSpec, PersonSpec

WHOLE_SITE = "the site"


class RoleKey(NamedTuple):
    holder: str
    role: str
    place: str

    def __str__(self) -> str:
        return f"role {self.role} of {self.holder} on {self.place}"


class ListedRole(NamedTuple):
    until: datetime | None
    entry_path: str


class HeldRole(NamedTuple):
    grant_id: int
    until: datetime | None
    scope_path: str
    is_service_account: bool


class RoleLists:
    def __init__(self, site: SiteFile) -> None:
        self.listed: dict[RoleKey, ListedRole] = {}  # without those that have ended
        # The entries whose list replaces all the roles of a holder, or all the members of a place.
        self._entries_by_holder: dict[str, str] = {}
        self._entries_by_place: dict[str, str] = {}
        self._now = timezone.now()
        self._only_provider = _only_provider(site)
        self._list_holders_roles(site)
        self._list_members(site)
        self.held = _held_roles()

    def entry_that_replaces(self, key: RoleKey) -> str | None:
        """The path of the entry that takes this role away by not listing it."""
        if key in self.listed or self.held[key].is_service_account:
            return None
        return self._entries_by_holder.get(key.holder) or self._entries_by_place.get(key.place)

    def _list_holders_roles(self, site: SiteFile) -> None:
        holders: list[tuple[str, str, PersonSpec | GroupSpec]] = [
            (f"people.{index}", spec.email, spec) for index, spec in enumerate(site.people)
        ]
        holders += [
            (f"groups.{index}", _group(spec.name, spec.provider or self._only_provider), spec)
            for index, spec in enumerate(site.groups)
        ]
        for path, holder, spec in holders:
            if "roles" in spec.model_fields_set:
                self._entries_by_holder[holder] = path
            for held in spec.roles or []:
                kind = Scope.Kind.PROJECT if held.project else Scope.Kind.DEPARTMENT
                name = held.project or held.department
                place = _place(kind, name) if name else WHOLE_SITE
                self._add(RoleKey(holder, held.role.lower(), place), ListedRole(held.until, path))

    def _list_members(self, site: SiteFile) -> None:
        for section in BRANCH_SECTIONS:
            for index, spec in enumerate(getattr(site, section)):
                if spec.members is None:
                    continue
                path = f"{section}.{index}"
                place = _place(section.removesuffix("s"), spec.name)
                self._entries_by_place[place] = path
                for member in spec.members:
                    holder = member.email or _group(member.group, member.provider or self._only_provider)
                    self._add(RoleKey(holder, member.role.lower(), place), ListedRole(member.until, path))

    def _add(self, key: RoleKey, role: ListedRole) -> None:
        if role.until is None or role.until > self._now:
            self.listed.setdefault(key, role)


def _held_roles() -> dict[RoleKey, HeldRole]:
    grants = Grant.objects.in_force().order_by("pk")
    holder_columns = "account__kind", "account__name", "group__name", "group__provider__name"
    columns = "pk", "role", "until", "scope__kind", "scope__name", "scope__path", *holder_columns
    held = {}
    for grant in grants.values_list(*columns, named=True):
        is_service_account = grant.account__kind == Account.Kind.SERVICE
        if grant.group__name:
            holder = _group(grant.group__name, grant.group__provider__name)
        else:
            holder = f"service account {grant.account__name}" if is_service_account else grant.account__name.lower()
        key = RoleKey(holder, grant.role, _place(grant.scope__kind, grant.scope__name))
        held[key] = HeldRole(grant.pk, grant.until, grant.scope__path, is_service_account)
    return held


def _only_provider(site: SiteFile) -> str:
    names = {name.lower() for name in Provider.objects.values_list("name", flat=True)}
    names |= {provider.name.lower() for provider in site.providers}
    return names.pop() if len(names) == 1 else ""


def _group(name: str, provider: str) -> str:
    return f"group {name} ({provider.lower()})"


def _place(kind: str, name: str) -> str:
    return WHOLE_SITE if kind == Scope.Kind.SITE else f"{kind} {name.lower()}"
