"""Gives the people of a roster their roles on one department or project. It takes no role away, and shortens none."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from django.db import transaction
from django.db.models.functions import Lower
from django.utils import timezone

from core.db import locks
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission, Role
from tenants.models import Account, CustomRole, Grant, Provider, Scope
from tenants.selectors.effects import summarize_labels
from tenants.services import audit, invitations, members
from tenants.services.scopes import resolve_scope
from tenants.specs.members import describe_end
from tenants.specs.rosters import Roster, RosterSpec, RowProblem, read_roster, refusal_of
from turnwell.errors import Forbidden, Invalid, quoted
from turnwell.quantities import format_count

_STUDENT_ROLES = {"student", "students", "studentenrollment", "learner"}  # as learning platforms name them


class RowOutcome(StrEnum):
    INVITED = "invited"
    ADDED = "added"
    EXTENDED = "extended"
    UNCHANGED = "unchanged"


@dataclass
class ImportedRow:
    row: int
    email: str
    role: Role
    until: datetime | None = None  # the role's end after the import
    outcome: RowOutcome = RowOutcome.INVITED
    note: str = ""
    person: Account | None = None
    grant: Grant | None = None  # of the same role, from before the import


@dataclass(frozen=True)
class RosterImport:
    scope: Scope
    rows: list[ImportedRow]
    notes: list[str]
    dry_run: bool

    @property
    def counts(self) -> dict[str, int]:
        counted = Counter(row.outcome for row in self.rows)
        return {outcome.value: counted[outcome] for outcome in RowOutcome}

    @property
    def summary(self) -> str:
        counts = ", ".join(f"{count:,} {outcome}" for outcome, count in self.counts.items() if count)
        return f"{_count_people(len(self.rows))} in {self.scope.label}: {counts}."


@transaction.atomic
def import_roster(principal: Principal, spec: RosterSpec, *, dry_run: bool = False) -> RosterImport:
    """All or nothing. One refusal names every bad row."""
    principal.require_somewhere(Permission.MANAGE_MEMBERS)
    if not spec.project and not spec.department:
        raise Invalid.at("project", "Name the project or the department that the roster is for.")
    roster = read_roster(spec.roster)
    locks.lock(locks.SITE, shared=dry_run)
    scope = resolve_scope(principal, spec)
    principal.require(Permission.MANAGE_MEMBERS, scope)
    members.require_end_to_come(spec.until)
    rows = _resolve_roles(principal, scope, roster, spec.role)
    roster.problems += _find_people(principal, rows)
    if roster.problems:
        raise refusal_of(roster.problems)
    _compare_with_held_roles(scope, rows, spec.until)
    notes = _notes(principal, scope, roster, rows, spec.until)
    if not dry_run:
        _create_people(principal, scope, [row for row in rows if not row.person])
        _save_grants(principal, scope, [row for row in rows if row.outcome is not RowOutcome.UNCHANGED])
    return RosterImport(scope, rows, notes, dry_run)


def _resolve_roles(principal: Principal, scope: Scope, roster: Roster, default_name: str) -> list[ImportedRow]:
    """One row for each person. What is wrong with a role is added to the roster's problems."""
    known = CustomRole.objects.visible_to(principal).with_built_in()
    default = members.resolve_role(default_name, known)
    roles: dict[str, Role] = {}  # this and `refusals` are by the cell's text
    refusals: dict[str, str] = {}
    for text in {row.role for row in roster.rows}:
        try:
            role = _role_meant_by(text, known, default)
            members.require_may_manage_role(principal, role, scope)
            members.require_role_fits_scope(role, scope)
        except Invalid as invalid:
            refusals[text] = invalid.without_paths
        except Forbidden as forbidden:
            refusals[text] = forbidden.detail
        else:
            roles[text] = role
    rows: dict[str, ImportedRow] = {}
    for number, email, text in roster.rows:
        if text in refusals:
            roster.problems.append(RowProblem(number, refusals[text]))
            continue
        first = rows.setdefault(email, ImportedRow(number, email, roles[text]))
        if first.role.name != roles[text].name:
            detail = f"{quoted(email)} is {roles[text].name} here, and {first.role.name} in row {first.row}. Keep one."
            roster.problems.append(RowProblem(number, detail))
    return list(rows.values())


def _role_meant_by(text: str, known: Mapping[str, Role], default: Role) -> Role:
    for name in text.lower(), re.sub(r"[\s_]+", "-", text.lower()):
        if name in known:
            return known[name]
    if not text or text.lower() in _STUDENT_ROLES:
        return default
    return members.resolve_role(text, known)


def _find_people(principal: Principal, rows: Sequence[ImportedRow]) -> list[RowProblem]:
    known = Account.objects.people().alias(folded=Lower("name")).filter(folded__in=[row.email for row in rows])
    people = {person.name.lower(): person for person in known}
    former_owners = Account.objects.by_former_address([row.email for row in rows if row.email not in people])
    problems = []
    for row in rows:
        row.person = people.get(row.email)
        if row.email in former_owners:
            error = members.former_address_error(principal, row.email, former_owners[row.email])
            problems.append(RowProblem(row.row, error.without_paths))
    return problems


def _compare_with_held_roles(scope: Scope, rows: Sequence[ImportedRow], until: datetime | None) -> None:
    now = timezone.now()
    grants_by_person: dict[int | None, dict[str, Grant]] = defaultdict(dict)
    for grant in scope.grants.exclude(account=None):
        grants_by_person[grant.account_id][grant.role] = grant
    for row in rows:
        row.until = until
        if not row.person:
            continue
        grants = grants_by_person[row.person.pk]
        row.grant = grants.get(row.role.name.lower())
        held = {name: grant for name, grant in grants.items() if not grant.until or grant.until > now}
        same = held.pop(row.role.name.lower(), None)
        notes = []
        if not same:
            row.outcome = RowOutcome.ADDED
            if held:
                notes.append(f"Keeps the role {summarize_labels(sorted(held))} too.")
        elif same.until and until and same.until < until:
            row.outcome = RowOutcome.EXTENDED
        else:
            row.outcome = RowOutcome.UNCHANGED
            row.until = same.until
            if same.until != until:
                notes.append(f"Has the role already, and keeps it {describe_end(same.until)}.")
        if not row.person.is_active:
            notes.append("Is deactivated, and cannot sign in.")
        row.note = " ".join(notes)


def _notes(
    principal: Principal, scope: Scope, roster: Roster, rows: Sequence[ImportedRow], until: datetime | None
) -> list[str]:
    notes = []
    if any(row.outcome is not RowOutcome.UNCHANGED for row in rows):
        notes.append(f"The roles are given {describe_end(until)}.")
    if scope.end_notice:
        notes.append(scope.end_notice)
    new_emails = [row.email for row in rows if not row.person]
    if new_emails:
        notes += _describe_invitations(principal, new_emails)
    repeats = len(roster.rows) - len(rows)
    if repeats:
        notes.append(f"Left out as repeated: {format_count(repeats, 'row')}.")
    if roster.ignored_columns:
        notes.append(f"Ignored columns: {summarize_labels(roster.ignored_columns)}.")
    return notes


def _describe_invitations(principal: Principal, emails: Sequence[str]) -> list[str]:
    if invitations.sends_invitations(principal):
        notes = [f"An invitation goes by email to {_count_people(len(emails))}."]
        if invitations.emails_links(principal):
            return notes
    else:
        notes = ["This portal sends no email, so tell the new people yourself."]
    domains = sorted({email.partition("@")[2] for email in emails})
    providers = list(Provider.objects.all())
    uncovered = [domain for domain in domains if not any(provider.owns(f"@{domain}") for provider in providers)]
    if uncovered:
        need = "so people there need a one-time sign-in link from a site administrator"
        notes.append(f"No SSO provider covers {summarize_labels(uncovered)}, {need}.")
    return notes


def _count_people(count: int) -> str:
    return "1 person" if count == 1 else f"{count:,} people"


def _create_people(principal: Principal, scope: Scope, rows: Sequence[ImportedRow]) -> None:
    people = []
    for row in rows:
        row.person = members.build_person(row.email)
        people.append(row.person)
    Account.objects.bulk_create(people, batch_size=500)
    audit.record_all(audit.build_entry(principal, "person.create", person.name, scope) for person in people)
    invitations.invite(principal, people)


def _save_grants(principal: Principal, scope: Scope, rows: Sequence[ImportedRow]) -> None:
    """A role that has just ended may still have its row, which is then given the new end."""
    new = []
    renewed = []
    entries = []
    for row in rows:
        assert row.person
        grant = members.build_grant(row.person, row.role, scope, row.until)
        if row.grant:
            renewed.append(row.grant.pk)
            entries.append(members.build_until_entry(principal, grant, old_until=row.grant.until))
        else:
            new.append(grant)
            entries.append(members.build_grant_entry(principal, grant))
    Grant.objects.bulk_create(new, batch_size=500)
    if renewed:
        Grant.objects.filter(pk__in=renewed).update(until=rows[0].until)
    audit.record_all(entries)
