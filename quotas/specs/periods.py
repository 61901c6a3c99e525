"""Loans and maintenance windows, which hold between two dates."""

from typing import Annotated, Literal

from pydantic import Field

from turnwell.schema import Flag, Name, Spec, Timestamp, Title, any_case, single_line, whole_number, word_list


class PeriodSpec(Spec):
    null_is_absent = True

    starts_at: Timestamp | None = Field(default=None, description="When it starts. Default: now.")
    reason: Title = ""


class LoanSpec(PeriodSpec):
    lender: Name
    borrower: Name
    kind: Annotated[Literal["project", "department"], any_case] | None = Field(
        default=None, description="Whether both sides are projects or departments, where their names do not say."
    )
    pool: Name
    gpus: Annotated[int, whole_number(1)]
    ends_at: Timestamp


class WindowSpec(PeriodSpec):
    pool: Name | None = Field(default=None, description="The pool. All of it is affected, unless nodes are named.")
    nodes: Annotated[list[Annotated[str, single_line(253)]], word_list, Field(max_length=1000)] = []
    drain: Flag | None = Field(
        default=None,
        description="Whether the work that runs there is stopped. Default: nodes are drained, and a pool is only "
        "paused.",
    )
    ends_at: Timestamp | None = Field(
        default=None, description="When the window ends. Default: it lasts until somebody ends it."
    )
