"""The input that creates or changes a webhook."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from events.specs.addresses import Address
from events.specs.event_types import EventTypes
from tenants.specs.accounts import ScopedSpec, as_secret_name
from turnwell.schema import NAME_HELP, TITLE_HELP, Flag, Name, Title, any_case

SecretName = Annotated[str, BeforeValidator(as_secret_name)]


class WebhookSpec(ScopedSpec):
    name: Name = Field(description=NAME_HELP)
    title: Title | None = Field(default=None, description=TITLE_HELP)
    url: Address | None = Field(default=None, description="Where events are sent.")
    url_secret: SecretName | None = Field(
        default=None, description="In place of url, the name of a stored secret that holds the address."
    )
    signing_secret: SecretName | None = Field(default=None, description="The name of a stored secret to sign with.")
    events: EventTypes | None = Field(default=None, description="The types of event to send. Empty means all.")
    format: Annotated[Literal["standard", "slack"], any_case] | None = Field(
        default=None, description="Standard Webhooks, or a message for Slack."
    )
    active: Flag | None = Field(default=None, description="Whether anything is sent.")

    @model_validator(mode="after")
    def _require_one_address(self) -> Self:
        if self.url and self.url_secret:
            raise ValueError("Give url or url_secret, not both.")
        return self


from events.specs.outbound import OutboundSpec as OutboundSpec  # noqa: E402  # MOVED
