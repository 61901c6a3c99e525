"""Records of the event feed, webhooks and notifications."""

from datetime import datetime
from typing import Any

from turnwell.records.base import Record
from turnwell.records.catalog import Item


class Event(Record):
    id: str
    type: str
    timestamp: datetime
    project: str | None
    department: str | None
    data: dict[str, Any]


class Webhook(Item):
    url: str | None
    url_secret: str | None
    signing_secret: str | None
    events: list[str]
    format: str
    active: bool
    owner: str | None
    made_by: str | None
    made_with: str
    stopped: str
    error: str
    created_at: datetime


class NewWebhook(Webhook):
    secret: str | None


class Delivery(Record):
    id: str
    event: Event
    state: str
    tries: int
    status: int | None
    error: str
    seconds: float | None
    created_at: datetime
    tried_at: datetime | None
    next_try_at: datetime | None


class Notification(Record):
    id: str
    kind: str
    detail: str
    url: str
    subject_gone: bool
    created_at: datetime
    read: bool


class Preferences(Record):
    approval_wanted: list[str]
    approval_decided: list[str]
    started: list[str]
    preempted: list[str]
    moved: list[str]
    no_progress: list[str]
    succeeded: list[str]
    failed: list[str]
    stopped: list[str]
    about_to_time_out: list[str]
    storage_problem: list[str]
    budget: list[str]
    guarantee: list[str]
    access: list[str]
    quota: list[str]
    stranded: list[str]
    storage_limit: list[str]
    email: str | None
    email_error: str
    slack: str | None
    slack_error: str


class Outbound(Record):
    allow: list[str]
