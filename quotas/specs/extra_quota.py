"""Quota on top of the standing one: requests for more, and temporary quota."""

from typing import Annotated

from pydantic import Field

from tenants.specs.accounts import ScopedSpec
from turnwell.schema import Name, Timestamp, Title, described_validator, parse_text, whole_number


class QuotaRequestSpec(ScopedSpec):
    pool: Name
    more: Annotated[int, whole_number(1)] = Field(
        description="How many GPUs are added to the guarantee, and to a limit."
    )
    justification: Annotated[
        str, described_validator(lambda value: parse_text(value, 4000).strip(), maxLength=4000), Field(min_length=1)
    ]
    until: Timestamp | None = Field(
        default=None, description="When the GPUs go back. Default: they are given for good."
    )


class TemporaryQuotaSpec(ScopedSpec):
    null_is_absent = True

    pool: Name
    gpus: Annotated[int, whole_number(1)] = Field(
        description="How many GPUs are added to the guarantee, and to a limit."
    )
    ends_at: Timestamp = Field(description="When the GPUs go back. A date means its first moment, in UTC.")
    reason: Title = ""
