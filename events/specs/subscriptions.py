"""Input about the feed, webhooks, notifications and outbound calls."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from core.outbound.addresses import Allowance
from events.specs import event_types
from tenants.specs.accounts import ScopedSpec, as_secret_name
from turnwell.schema import (
    NAME_HELP,
    TITLE_HELP,
    Flag,
    Name,
    Spec,
    Title,
    any_case,
    as_text,
    line,
    matching,
    spaced,
    whole,
)

MAX_ADDRESS = 2000
_AUTHORITY = r"([A-Za-z0-9_.-]{1,253}|\[[0-9A-Fa-f:.]{2,45}\])(:[0-9]{1,5})?"


def web_address(url: str) -> str:
    """What was given is never repeated, since it may be a secret."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.port != 0
    except ValueError:
        is_valid = False
    if is_valid and "@" in parts.netloc:
        raise ValueError("Leave the login out of the address. A token in its path or its query is kept secret.")
    if not is_valid or not re.fullmatch(_AUTHORITY, parts.netloc):
        raise ValueError("This is not an address such as https://hooks.example.com/turnwell.")
    if url.endswith("…"):
        raise ValueError("This is an address as it is shown, without its secret part. Give all of it.")
    if not re.fullmatch(rf"[!-~]{{1,{MAX_ADDRESS}}}", url):
        raise ValueError("An address has only ASCII and no spaces. Percent-encode the rest.")
    return url


def _allowance(value: object) -> str:
    return str(Allowance.parse(as_text(value, 300)))


def _each_once(values: list[str]) -> list[str]:
    return list(dict.fromkeys(values))


SecretName = Annotated[str, BeforeValidator(as_secret_name)]
Types = Annotated[list[Title], spaced, Field(max_length=100), AfterValidator(event_types.checked)]
Channels = Annotated[
    list[Annotated[Literal["portal", "email", "slack"], any_case]],
    spaced,
    Field(max_length=10),
    AfterValidator(lambda chosen: [each for each in ("portal", "email", "slack") if each in chosen]),
]


class FeedQuery(Spec):
    cursor: Title = ""
    limit: Annotated[int, whole(1, 1000)] = 100
    type: Types = []
    project: Title = ""
    department: Title = ""
    workload: Title = ""
    experiment: Title = ""


class WebhookSpec(ScopedSpec):
    name: Name = Field(description=NAME_HELP)
    title: Title | None = Field(default=None, description=TITLE_HELP)
    url: Annotated[str, line(MAX_ADDRESS)] | None = Field(default=None, description="Where events are sent.")
    url_secret: SecretName | None = Field(
        default=None, description="In place of url, the name of a stored secret that holds it."
    )
    signing_secret: SecretName | None = Field(default=None, description="The name of a stored secret to sign with.")
    events: Types | None = Field(default=None, description="The types of event that it gets.")
    format: Annotated[Literal["standard", "slack"], any_case] | None = Field(
        default=None, description="Standard Webhooks, or a message for Slack."
    )
    active: Flag | None = Field(default=None, description="Whether anything is sent.")

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if self.url and self.url_secret:
            raise ValueError("Give url or url_secret, not both.")
        return self


class DeliveryFilter(Spec):
    state: Annotated[Literal["pending", "succeeded", "failed"], any_case] | None = None


class OutboundSpec(Spec):
    allow: (
        Annotated[
            list[Annotated[str, BeforeValidator(_allowance)]],
            spaced,
            Field(max_length=1000),
            AfterValidator(_each_once),
        ]
        | None
    ) = Field(default=None, description="The internal hosts and address ranges that may be called.")


class ReadSpec(Spec):
    ids: (
        Annotated[list[Annotated[str, matching("[0-9]{1,18}", "a notification's id")]], Field(max_length=1000)] | None
    ) = None


class PreferencesSpec(Spec):
    """Null puts a kind back to its default, and takes the Slack address away."""

    approval_wanted: Channels | None = None
    approval_decided: Channels | None = None
    started: Channels | None = None
    preempted: Channels | None = None
    failed: Channels | None = None
    about_to_time_out: Channels | None = None
    storage_problem: Channels | None = None
    budget: Channels | None = None
    access: Channels | None = None
    quota: Channels | None = None
    stranded: Channels | None = None
    slack_url: Annotated[str, line(MAX_ADDRESS)] | None = None
