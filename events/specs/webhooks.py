"""The input that creates or changes a webhook."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from events.specs.addresses import Address
from events.specs.event_types import EventTypes
from tenants.specs.accounts import ScopedSpec, as_secret_name
from turnwell.schema import NAME_HELP, TITLE_HELP, Flag, Name, Title, any_case

SecretName = Annotated[str, BeforeValidator(as_secret_name)]


class WebhookSpec(ScopedSpec):
    """A webhook gets the events of its project or department, which never changes, or else of the whole site."""

    name: Name = Field(description=f"{NAME_HELP} It is unique within its project or department.")
    title: Title | None = Field(default=None, description=TITLE_HELP)
    url: Address | None = Field(
        default=None,
        description="Where events are sent: a public https address, or one that an administrator has allowed, "
        "without a login. It is stored encrypted, and shown only up to its host.",
    )
    url_secret: SecretName | None = Field(
        default=None,
        description="In place of url, the name of a stored secret that holds the address. "
        "Only a site administrator can set this.",
    )
    signing_secret: SecretName | None = Field(
        default=None,
        description="The name of a stored secret to sign with, in place of the one that the portal makes. "
        "Only a site administrator can set this.",
    )
    events: EventTypes | None = Field(
        default=None, description="The types and families of event to send. Default: all."
    )
    format: Annotated[Literal["standard", "slack"], any_case] | None = Field(
        default=None,
        description="`standard` posts the event. `slack` posts its detail and link as text, one message for "
        "each event. Default: standard.",
    )
    active: Flag | None = Field(
        default=None, description="While false, the webhook gets no new events, and its deliveries wait. Default: true."
    )

    @model_validator(mode="after")
    def _require_one_address(self) -> Self:
        if self.url and self.url_secret:
            raise ValueError("Give url or url_secret, not both.")
        return self
