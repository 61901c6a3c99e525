"""Replaces whole lists of roles: a person's, a group's, or the members of a department or project."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from django.db.models import Q
from django.db.models.functions import Lower
from django.utils import timezone

from core.db import locks
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission, Role
from tenants.models import Account, CustomRole, Grant, Group, Scope
from tenants.selectors.effects import summarize_labels
from tenants.services import audit, invitations, members
from tenants.services.ownership import run_as_change
from tenants.services.saving import assign_fields, save_changes
from tenants.services.scopes import resolve_scope
from tenants.specs.accounts import GroupSpec, HeldRoleSpec, PersonSpec
from tenants.specs.members import MemberSpec
from turnwell.errors import FieldErrors, Invalid, errors_under

Holder = Account | Group


class _GrantKey(NamedTuple):
    holder: Holder | None  # Django compares saved rows by model and id
    role_name: str
    scope_id: int


class _MemberList(NamedTuple):
    scope: Scope
    specs: Sequence[MemberSpec]
    path: str


@dataclass(frozen=True)
class _WantedGrant:
    holder: Holder
    role: Role
    scope: Scope
    until: datetime | None
    path: str  # its place in the input, for errors

    @property
    def key(self) -> _GrantKey:
        return _GrantKey(self.holder, self.role.name.lower(), self.scope.pk)


class RoleChanges:
    """Gathers the lists, and then saves how they differ from the roles that are held. A role in any list is kept.

    A role that does not change costs no query of its own. Use this inside a transaction.
    """

    def __init__(self, principal: Principal) -> None:
        self.principal = principal
        self.warnings: list[str] = []
        self._member_lists: list[_MemberList] = []
        self._person_specs: Sequence[PersonSpec] = ()
        self._group_specs: Sequence[GroupSpec] = ()
        self._people: dict[str, Account] = {}  # by address
        self._people_by_former_address: dict[str, Account] = {}
        self._groups: dict[tuple[str | None, str], Group] = {}  # by provider and name
        self._scopes: dict[tuple[str, str], Scope] = {}  # by kind and name
        self._roles: dict[str, Role] = {}
        self._wanted: dict[_GrantKey, _WantedGrant] = {}

    def set_members(self, scope: Scope, specs: Sequence[MemberSpec], path: str) -> None:
        """These replace the people and groups that have a role on the scope itself. Service accounts stay."""
        self.principal.require(Permission.MANAGE_MEMBERS, scope)
        self._member_lists.append(_MemberList(scope, specs, path))

    def set_holders(self, people: Sequence[PersonSpec], groups: Sequence[GroupSpec]) -> None:
        """Where a spec has `roles`, they replace all of that person's or group's roles."""
        if people or groups:
            self.principal.require_administrator(f"list {'people' if people else 'groups'} in a site file")
        self._person_specs = people
        self._group_specs = groups

    def save(self) -> None:
        if not (self._member_lists or self._person_specs or self._group_specs):
            return
        locks.lock(locks.SITE)
        self._roles = CustomRole.objects.visible_to(self.principal).with_built_in()
        new_people = self._load_and_create_people()
        replaced_holders = self._collect_holders_roles()
        self._collect_members()

        held = self._grants_to_replace(replaced_holders)
        self._create_grants([wanted for key, wanted in self._wanted.items() if key not in held])
        self._invite(new_people)
        # Roles are shortened and revoked last, so that one file can pass the only administrator's role to another.
        for wanted in sorted(self._wanted.values(), key=lambda wanted: wanted.until is not None):
            grant = held.get(wanted.key)
            if grant and grant.until != wanted.until:
                members.set_until(self.principal, grant, wanted.until)
        for key, grant in held.items():
            if key not in self._wanted:
                members.revoke_role(self.principal, grant)

    def _load_and_create_people(self) -> list[Account]:
        """Returns the accounts that it creates for new addresses. Each audit entry goes where it is first named."""
        titles = {spec.email: spec.given("title") for spec in self._person_specs}
        first_scopes = dict.fromkeys(titles, Scope.objects.site())
        for scope, specs, _ in self._member_lists:
            for spec in specs:
                if spec.email and not _has_passed(spec.until):
                    first_scopes.setdefault(spec.email, scope)
        known = Account.objects.people().alias(folded=Lower("name")).filter(folded__in=list(first_scopes))
        self._people = {account.name.lower(): account for account in known}
        new_emails = [email for email in first_scopes if email not in self._people]
        self._people_by_former_address = Account.objects.by_former_address(new_emails)

        invited = []
        entries = []
        for email in new_emails:
            if email not in self._people_by_former_address:
                person = members.build_person(email)
                new = assign_fields(person, titles.get(email, {})).new
                invited.append(person)
                entries.append(audit.build_entry(self.principal, "person.create", email, first_scopes[email], new=new))
        Account.objects.bulk_create(invited, batch_size=500)
        audit.record_all(entries)
        self._people |= {person.name: person for person in invited}
        return invited

    def _invite(self, new_people: Sequence[Account]) -> None:
        """Leaves out those who get no role, and are listed only for their name or their Unix user."""
        holders = {wanted.holder for wanted in self._wanted.values()}
        invited = [person for person in new_people if person in holders]
        if invited and invitations.sends_invitations(self.principal):
            invitations.invite(self.principal, invited)
            names = summarize_labels([person.name for person in invited])
            self.warnings.insert(0, f"This sends an invitation by email to {names}.")

    def _collect_holders_roles(self) -> list[Holder]:
        """Returns the people and groups whose roles are replaced."""
        site = Scope.objects.site()
        if self._person_specs or self._group_specs:
            self._scopes = {(scope.kind, scope.name.lower()): scope for scope in Scope.objects.without_rules()}
        sections: dict[str, Sequence[PersonSpec | GroupSpec]] = {
            "people": self._person_specs,
            "groups": self._group_specs,
        }
        replaced = []
        errors = FieldErrors()
        for section, specs in sections.items():
            for index, spec in enumerate(specs):
                with errors.under(f"{section}.{index}"):
                    holder = self._save_holder(spec, site)
                    self._collect_roles(holder, spec.roles or [], site, f"{section}.{index}")
                    if "roles" in spec.model_fields_set:
                        replaced.append(holder)
        errors.raise_if_any()
        return replaced

    def _save_holder(self, spec: PersonSpec | GroupSpec, site: Scope) -> Holder:
        if isinstance(spec, GroupSpec):
            return self._group(spec.provider, spec.name)
        person = self._person(spec.email)
        values = spec.given("title") | run_as_change(self.principal, person.run_as, spec)
        save_changes(self.principal, person, values, site)
        return person

    def _collect_roles(self, holder: Holder, specs: Sequence[HeldRoleSpec], site: Scope, holder_path: str) -> None:
        for index, spec in enumerate(specs):
            path = f"{holder_path}.roles.{index}"
            with errors_under(f"roles.{index}"):
                kind = Scope.Kind.PROJECT if spec.project else Scope.Kind.DEPARTMENT
                name = spec.project or spec.department
                scope = self._scopes.get((kind, name.lower())) if name else site
                if not scope or (spec.project and spec.department):
                    scope = resolve_scope(self.principal, spec)  # this raises the error that says what is wrong
                role = members.resolve_role(spec.role, self._roles)
                members.require_role_fits_scope(role, scope)
                if not self._warn_if_ended(spec.until, path):
                    self._add_wanted(_WantedGrant(holder, role, scope, spec.until, path))

    def _collect_members(self) -> None:
        errors = FieldErrors()
        for scope, specs, list_path in self._member_lists:
            for index, spec in enumerate(specs):
                path = f"{list_path}.{index}"
                with errors.under(path):
                    role = members.resolve_role(spec.role, self._roles)
                    members.require_role_fits_scope(role, scope)
                    if self._warn_if_ended(spec.until, path):
                        continue
                    holder = self._person(spec.email) if spec.email else self._group(spec.provider, spec.group or "")
                    self._add_wanted(_WantedGrant(holder, role, scope, spec.until, path))
        errors.raise_if_any()

    def _add_wanted(self, wanted: _WantedGrant) -> None:
        first = self._wanted.setdefault(wanted.key, wanted)
        if first.until != wanted.until:
            raise Invalid.at("until", f"{first.path} gives the same role with another end. Keep one of the two.")

    def _warn_if_ended(self, until: datetime | None, path: str) -> bool:
        """An ended role is no error: last term's file must still apply, without bringing last term's roles back."""
        if not _has_passed(until):
            return False
        self.warnings.append(f"{path} gives no role, because its `until`, {until:%Y-%m-%d}, has passed.")
        return True

    def _person(self, email: str) -> Account:
        if email in self._people_by_former_address:
            raise members.former_address_error(self.principal, email, self._people_by_former_address[email])
        return self._people[email]

    def _group(self, provider: str | None, name: str) -> Group:
        if (provider, name) not in self._groups:
            self._groups[provider, name] = members.find_or_create_group(provider, name)
        return self._groups[provider, name]

    def _grants_to_replace(self, holders: Sequence[Holder]) -> dict[_GrantKey, Grant]:
        of_members = Q(scope__in=[member_list.scope.pk for member_list in self._member_lists])
        of_members &= Q(account=None) | Q(account__kind=Account.Kind.PERSON)
        of_people = Q(account__in=[holder.pk for holder in holders if isinstance(holder, Account)])
        of_groups = Q(group__in=[holder.pk for holder in holders if isinstance(holder, Group)])
        grants = Grant.objects.filter(of_members | of_people | of_groups).with_related().order_by("pk")
        return {_GrantKey(grant.account or grant.group, grant.role.lower(), grant.scope_id): grant for grant in grants}

    def _create_grants(self, wanted_grants: Sequence[_WantedGrant]) -> None:
        grants = []
        for wanted in wanted_grants:
            members.require_may_manage_role(self.principal, wanted.role, wanted.scope)
            grants.append(members.build_grant(wanted.holder, wanted.role, wanted.scope, wanted.until))
        Grant.objects.bulk_create(grants, batch_size=500)
        audit.record_all(members.build_grant_entry(self.principal, grant) for grant in grants)


def _has_passed(until: datetime | None) -> bool:
    return until is not None and until <= timezone.now()
