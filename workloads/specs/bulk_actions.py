"""The input of an action on many workloads."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from tenants.services.bulk_actions import MAX_BULK_ROWS
from tenants.specs.accounts import StopSpec
from turnwell.schema import Flag, Spec, any_case, single_line, word_list


def _require_text(text: str) -> str:
    if not text:
        raise ValueError("It is empty. Give it a value, or leave it out.")
    return text


_Key = Annotated[str, single_line(100), AfterValidator(str.lower)]
_FilterValue = Annotated[str, single_line(254), AfterValidator(_require_text)]  # an unset variable must widen nothing


class BulkActionSpec(StopSpec):
    action: Annotated[Literal["cancel", "pause", "resume", "retry", "delete"], any_case] = Field(
        description="What to do to each workload."
    )
    ids: Annotated[list[_Key], word_list, Field(min_length=1, max_length=MAX_BULK_ROWS)] | None = Field(
        default=None, description=f"Up to {MAX_BULK_ROWS} ids of workloads."
    )
    filters: Annotated[dict[_Key, _FilterValue], Field(min_length=1, max_length=20)] | None = Field(
        default=None,
        description=f"In place of `ids`: filters of the list. It takes the newest {MAX_BULK_ROWS} that match.",
    )

    @model_validator(mode="after")
    def _require_one_selection(self) -> Self:
        if (self.ids is None) == (self.filters is None):
            raise ValueError("Give either `ids` or `filters`.")
        return self


class BulkActionQuery(Spec):
    dry_run: Flag = False
