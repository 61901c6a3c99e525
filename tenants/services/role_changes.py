"""Replaces lists of roles: a person's, a group's, or the members of a department or project."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Q
from django.db.models.functions import Lower
from django.utils import timezone

from core.db import locks
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission, Role
from tenants.models import Account, AuditEntry, CustomRole, Grant, Group, Scope
from tenants.services import audit, members
from tenants.services.ownership import run_as_change
from tenants.services.saving import assign_fields, save_changes
from tenants.services.scopes import resolve_scope
from tenants.specs.accounts import GroupSpec, PersonSpec
from tenants.specs.members import MemberSpec
from turnwell.errors import FieldErrors, Invalid, errors_under

Holder = Account | Group


@dataclass(frozen=True)
class _Wanted:
    holder: Holder
    role: Role
    scope: Scope
    until: datetime | None
    path: str  # where the input has it

    @property
    def key(self) -> tuple[str, int, str, int]:
        return _key(self.holder, self.role.name, self.scope.pk)


class RoleChanges:
    """Gathers the lists, and then saves how they differ from what is held. A role that any list has is kept.

    What does not change costs no query of its own. Use it inside a transaction.
    """

    def __init__(self, principal: Principal) -> None:
        self.principal = principal
        self.warnings: list[str] = []
        self._member_lists: list[tuple[Scope, Sequence[MemberSpec], str]] = []
        self._people: Sequence[PersonSpec] = ()
        self._groups: Sequence[GroupSpec] = ()
        self._accounts: dict[str, Account] = {}
        self._former: dict[str, Account] = {}
        self._known_groups: dict[tuple[str | None, str], Group] = {}
        self._scopes: dict[tuple[str, str], Scope] = {}
        self._roles: dict[str, Role] = {}
        self._wanted: dict[tuple[str, int, str, int], _Wanted] = {}

    def set_members(self, scope: Scope, entries: Sequence[MemberSpec], path: str) -> None:
        """They replace the people and groups that have a role on the scope itself. Service accounts stay."""
        self.principal.require(Permission.MANAGE_MEMBERS, scope)
        self._member_lists.append((scope, entries, path))

    def set_holders(self, people: Sequence[PersonSpec], groups: Sequence[GroupSpec]) -> None:
        """Where an entry has `roles`, they replace all of that person's or group's roles."""
        if people or groups:
            self.principal.require_administrator(f"list {'people' if people else 'groups'} in a site file")
        self._people = people
        self._groups = groups

    def save(self) -> None:
        if not (self._member_lists or self._people or self._groups):
            return
        locks.lock(locks.SITE)
        self._roles = CustomRole.objects.with_built_in()
        self._read_people()
        replaced = self._want_holders_roles()
        self._want_members()

        held = {_key(grant.account or grant.group, grant.role, grant.scope_id): grant for grant in self._held(replaced)}
        self._grant([wanted for key, wanted in self._wanted.items() if key not in held])
        # What takes away comes last, so that one file can pass the only administrator's role to somebody else.
        for wanted in sorted(self._wanted.values(), key=lambda wanted: wanted.until is not None):
            grant = held.get(wanted.key)
            if grant and grant.until != wanted.until:
                members.set_until(self.principal, grant, wanted.until)
        for key, grant in held.items():
            if key not in self._wanted:
                members.revoke_role(self.principal, grant)

    def _read_people(self) -> None:
        """Makes an account for each new address, in the scope that first names it."""
        site = Scope.objects.site()
        titles = {person.email: person.given("title") for person in self._people}
        places = dict.fromkeys(titles, site)
        for scope, entries, _ in self._member_lists:
            for entry in entries:
                if entry.email and not _has_passed(entry.until):
                    places.setdefault(entry.email, scope)
        known = Account.objects.people().alias(folded=Lower("name")).filter(folded__in=list(places))
        self._accounts = {account.name.lower(): account for account in known}
        unknown = [email for email in places if email not in self._accounts]
        self._former = Account.objects.formerly_at(unknown)

        created: list[Account] = []
        records: list[AuditEntry] = []
        for email in unknown:
            if email not in self._former:
                person = members.new_person(email)
                new = assign_fields(person, titles.get(email, {}))[1]
                created.append(person)
                records.append(audit.build_entry(self.principal, "person.create", email, places[email], new=new))
        Account.objects.bulk_create(created, batch_size=500)
        audit.record_all(records)
        self._accounts |= {person.name: person for person in created}

    def _want_holders_roles(self) -> list[Holder]:
        """Returns those whose roles are replaced."""
        site = Scope.objects.site()
        if self._people or self._groups:
            self._scopes = {(scope.kind, scope.name.lower()): scope for scope in Scope.objects.without_rules()}
        replaced: list[Holder] = []
        problems = FieldErrors()
        sections: dict[str, Sequence[PersonSpec | GroupSpec]] = {"people": self._people, "groups": self._groups}
        for section, entries in sections.items():
            for index, entry in enumerate(entries):
                with problems.under(f"{section}.{index}"):
                    holder = self._holder(entry, site)
                    self._want_roles(holder, entry, site, f"{section}.{index}")
                    if "roles" in entry.model_fields_set:
                        replaced.append(holder)
        problems.refuse()
        return replaced

    def _holder(self, entry: PersonSpec | GroupSpec, site: Scope) -> Holder:
        if isinstance(entry, GroupSpec):
            return self._group(entry.provider, entry.name)
        person = self._person(entry.email)
        values = entry.given("title") | run_as_change(self.principal, person.run_as, entry)
        save_changes(self.principal, person, values, site)
        return person

    def _want_roles(self, holder: Holder, entry: PersonSpec | GroupSpec, site: Scope, path: str) -> None:
        for position, held in enumerate(entry.roles or []):
            with errors_under(f"roles.{position}"):
                kind = Scope.Kind.PROJECT if held.project else Scope.Kind.DEPARTMENT
                name = held.project or held.department
                scope = self._scopes.get((kind, name.lower())) if name else site
                if not scope or (held.project and held.department):
                    scope = resolve_scope(self.principal, held)  # which says what is wrong
                role = members.role_named(held.role, self._roles)
                members.require_held_on(role, scope)
                if not self._note_if_ended(held.until, f"{path}.roles.{position}"):
                    self._want(_Wanted(holder, role, scope, held.until, f"{path}.roles.{position}"))

    def _want_members(self) -> None:
        problems = FieldErrors()
        for scope, entries, path in self._member_lists:
            for position, entry in enumerate(entries):
                with problems.under(f"{path}.{position}"):
                    role = members.role_named(entry.role, self._roles)
                    members.require_held_on(role, scope)
                    if self._note_if_ended(entry.until, f"{path}.{position}"):
                        continue
                    holder = (
                        self._person(entry.email) if entry.email else self._group(entry.provider, entry.group or "")
                    )
                    self._want(_Wanted(holder, role, scope, entry.until, f"{path}.{position}"))
        problems.refuse()

    def _want(self, wanted: _Wanted) -> None:
        first = self._wanted.setdefault(wanted.key, wanted)
        if first.until != wanted.until:
            raise Invalid.at("until", f"{first.path} gives the same role with another end. Keep one of the two.")

    def _note_if_ended(self, until: datetime | None, path: str) -> bool:
        """Last term's file must still apply, and must not bring last term's roles back."""
        if not (until and _has_passed(until)):
            return False
        self.warnings.append(f"{path} gives no role, because its `until`, {until:%Y-%m-%d}, has passed.")
        return True

    def _person(self, email: str) -> Account:
        if email in self._former:
            raise members.address_has_changed(self.principal, email, self._former[email])
        return self._accounts[email]

    def _group(self, provider: str | None, name: str) -> Group:
        if (provider, name) not in self._known_groups:
            self._known_groups[provider, name] = members.group_named(provider, name)
        return self._known_groups[provider, name]

    def _held(self, replaced: Sequence[Holder]) -> list[Grant]:
        """Every role that one of the lists replaces."""
        of_members = Q(scope__in=[scope.pk for scope, _, _ in self._member_lists])
        of_members &= Q(account=None) | Q(account__kind=Account.Kind.PERSON)
        of_people = Q(account__in=[holder.pk for holder in replaced if isinstance(holder, Account)])
        of_groups = Q(group__in=[holder.pk for holder in replaced if isinstance(holder, Group)])
        return list(Grant.objects.filter(of_members | of_people | of_groups).in_full().order_by("pk"))

    def _grant(self, new: Sequence[_Wanted]) -> None:
        grants = []
        for wanted in new:
            members.require_holding(self.principal, wanted.role, wanted.scope)
            grants.append(members.new_grant(wanted.holder, wanted.role, wanted.scope, wanted.until))
        Grant.objects.bulk_create(grants, batch_size=500)
        audit.record_all(members.record_of_grant(self.principal, grant) for grant in grants)


def _key(holder: Holder | None, role: str, scope_id: int) -> tuple[str, int, str, int]:
    assert holder
    return type(holder).__name__, holder.pk, role.lower(), scope_id


def _has_passed(until: datetime | None) -> bool:
    return until is not None and until <= timezone.now()
