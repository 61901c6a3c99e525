"""Records of people, roles, tokens, identity providers and the audit log."""

from datetime import datetime
from typing import Any

from turnwell.records.base import Record


class Grant(Record):
    id: str
    role: str
    project: str | None
    department: str | None
    account: str | None
    group: str | None
    provider: str | None
    until: datetime | None


class NewGrant(Grant):
    next_step: str


class RosterRow(Record):
    row: int
    email: str
    role: str
    until: datetime | None
    outcome: str
    note: str


class RosterImport(Record):
    dry_run: bool
    summary: str
    counts: dict[str, int]
    notes: list[str]
    rows: list[RosterRow]


class Account(Record):
    name: str
    title: str
    kind: str
    active: bool
    created_at: datetime
    last_sign_in: datetime | None
    run_as: dict[str, Any]


class Me(Account):
    roles: list[Grant]
    groups: list[str]
    keys_lapse_at: datetime | None


class Profile(Me):
    identity: dict[str, Any] | None


class ServiceAccount(Account):
    made_by: str | None
    made_with: str
    sponsor: str | None
    stopped: str


class NewServiceAccount(ServiceAccount):
    token: str


class Token(Record):
    id: str
    name: str
    role: str
    project: str | None
    department: str | None
    created_at: datetime
    expires_at: datetime | None
    expired: bool
    last_used_at: datetime | None
    made_by: str | None
    made_with: str
    ends_with: str | None


class NewToken(Token):
    token: str


class Role(Record):
    name: str
    title: str
    department: str | None
    permissions: list[str]
    built_in: bool


class Holder(Record):
    account: str
    permissions: list[str]
    roles: list[Grant]
    note: str


class Belonging(Record):
    id: str
    kind: str
    name: str
    detail: str
    awaits_approval: bool
    stopped: str


class Provider(Record):
    name: str
    title: str
    kind: str
    domains: list[str]
    issuer: str
    subject_claim: str
    email_claim: str
    groups_claim: str
    uid_claim: str
    gid_claim: str
    gids_claim: str
    client_id: str
    client_secret: str | None
    scopes: list[str]
    audience: str
    trust_email: bool
    userinfo: bool
    end_session: bool
    sso_url: str
    certificate: str
    callback_url: str
    metadata_url: str | None


class ScimStatus(Record):
    url: str
    token_created_at: datetime | None
    token_last_used_at: datetime | None
    users: int
    disabled_users: int
    users_without_account: int
    names_without_account: list[str]
    groups: int


class NewScimToken(Record):
    url: str
    token: str


class Secret(Record):
    name: str
    changed_at: datetime


class Access(Record):
    allow: list[str]
    passwords: bool
    require_totp: bool
    session_lifetime: str
    keys_lapse_after: str


class AuditEntry(Record):
    id: str
    at: datetime
    actor: str
    via: str
    address: str | None
    action: str
    target: str
    target_name: str
    times: int
    project: str | None
    department: str | None
    old: dict[str, Any]
    new: dict[str, Any]
