"""The input that sets which internal hosts the portal may call."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from core.outbound.addresses import AllowedDestination
from turnwell.schema import Spec, parse_text, word_list


def _normalise_allowance(value: object) -> str:
    return str(AllowedDestination.parse(parse_text(value, 300)))


def _drop_duplicates(values: list[str]) -> list[str]:
    return list(dict.fromkeys(values))


AllowedHost = Annotated[str, BeforeValidator(_normalise_allowance)]
AllowedHosts = Annotated[list[AllowedHost], word_list, Field(max_length=1000), AfterValidator(_drop_duplicates)]


class OutboundSpec(Spec):
    allow: AllowedHosts | None = Field(
        default=None, description="The internal hosts and address ranges that may be called."
    )
