"""The input of a decision on several requests."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field, model_validator

from tenants.specs.accounts import Comment, Decision
from turnwell.schema import Spec, single_line

MAX_DECISIONS = 100


class RequestReference(Decision):
    """One request. Its own `comment` replaces the common one. The text `ID` or `ID:REVISION` is taken too."""

    id: Annotated[str, single_line(100), AfterValidator(str.lower)] = Field(
        description="The id of a workload, an experiment or a request for quota."
    )

    @model_validator(mode="before")
    @classmethod
    def _read_text(cls, data: Any) -> Any:
        if not isinstance(data, str | int):
            return data
        request_id, separator, revision = str(data).partition(":")
        return {"id": request_id, "revision": revision if separator else None}

    @property
    def is_for_quota(self) -> bool:
        """Other ids start with a letter."""
        return self.id.isascii() and self.id.isdigit() and len(self.id) < 19


class Decisions(Spec):
    null_is_absent = True

    requests: list[RequestReference] = Field(
        min_length=1, max_length=MAX_DECISIONS, description=f"Up to {MAX_DECISIONS} requests."
    )
    comment: Comment = Field(default="", description="A comment for all the requesters.")
