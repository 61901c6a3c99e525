"""A department or a project, with its quotas, approval rule, policy and budget."""

from typing import Annotated, Literal

from pydantic import Field

from quotas.specs.fields import Namespace, Percent, PriorityName
from tenants.specs.accounts import RunAsSpec
from tenants.specs.members import Members
from turnwell.errors import quoted
from turnwell.numbers import refuse_ambiguous_decimal
from turnwell.schema import (
    MAX_COUNT,
    NAME_HELP,
    TITLE_HELP,
    Count,
    Duration,
    Flag,
    Name,
    Spec,
    Title,
    any_case,
    described_validator,
    matches_pattern,
    whole_number,
    word_list,
)

Priorities = Annotated[list[PriorityName], word_list, Field(max_length=3)]
ImagePrefix = Annotated[
    str, matches_pattern(r"[A-Za-z0-9][\w.:/@-]{0,511}", "the start of an image's name, such as nvcr.io/nvidia")
]
Hours = Annotated[int, whole_number(0, 10**9)]


def _weight(value: object) -> float:
    refuse_ambiguous_decimal(value, MAX_COUNT)
    try:
        if 0 <= (weight := float(str(value))) <= MAX_COUNT:
            return weight
    except ValueError:
        pass
    raise ValueError(f"{quoted(value)} is not a number from 0 to {MAX_COUNT:,}.")


class QuotaSpec(Spec):
    guaranteed: Count | None = Field(default=None, description="The GPUs that it can always take back. By default 0.")
    limit: Count | None = Field(
        default=None, description="The most that it may use, with what it borrows. By default there is none."
    )
    weight: (
        Annotated[float, described_validator(_weight, type=["number", "string"], minimum=0, maximum=MAX_COUNT)] | None
    ) = Field(default=None, description="Its part of the surplus, beside its siblings. By default 1.")
    rank: Annotated[int, whole_number(-MAX_COUNT)] | None = Field(
        default=None, description="A higher one gets the surplus first. By default 0."
    )


class ApprovalSpec(Spec):
    above_gpus: Count | None = Field(
        default=None, description="More GPUs than this, over all workers or at an experiment's peak."
    )
    above_gpu_hours: Hours | None = Field(
        default=None, description="More GPU-hours than this. Work without a time limit is above any."
    )
    priorities: Priorities | None = Field(default=None, description="Any of these priorities.")
    non_preemptible: Flag | None = Field(default=None, description="Work that cannot be preempted.")
    pools: Annotated[list[Name], word_list, Field(max_length=100)] | None = Field(
        default=None, description="Any of these pools."
    )
    expires_after: Duration | None = Field(
        default=None, description="When a request that nobody has decided is rejected."
    )


class PolicySpec(Spec):
    default_time_limit: Duration | None = Field(default=None, description="For work that names none.")
    max_time_limit: Duration | None = Field(default=None, description="The longest that work may name.")
    gpus_per_person: Count | None = Field(
        default=None, description="The most that one person holds at a time, over all pools."
    )
    priorities: Priorities | None = Field(default=None, description="The only priorities that are allowed.")
    image_prefixes: Annotated[list[ImagePrefix], word_list, Field(max_length=100)] | None = Field(
        default=None, description="The only places that images may come from, such as nvcr.io/nvidia."
    )


class BudgetSpec(Spec):
    gpu_hours: Hours | None = Field(default=None, description="For each period.")
    period: Annotated[Literal["day", "week", "month", "quarter", "year"], any_case] | None = Field(
        default=None, description="By default month."
    )
    warn_at: Percent | None = Field(default=None, description="In percent. By default 80.")
    when_spent: Annotated[Literal["warn", "wait", "stop"], any_case] | None = Field(
        default=None,
        description="warn only says so. With wait, the default, nothing new starts. stop ends running work too.",
    )


class BranchSpec(Spec):
    name: Name = Field(description=NAME_HELP)
    title: Title | None = Field(default=None, description=TITLE_HELP)
    quota: dict[Name, QuotaSpec | None] | None = Field(
        default=None, description="By pool. The parent needs a quota there too. Null removes one."
    )
    approval: ApprovalSpec | None = Field(
        default=None, description="Work inside it that meets any of these needs approval."
    )
    policy: PolicySpec | None = Field(default=None, description="Limits on all work inside it.")
    budget: BudgetSpec | None = Field(
        default=None, description="GPU-hours for each period. Like the quota, it is set one level up."
    )
    archived: Flag | None = Field(default=None, description="It then takes no work, and its quota is free for others.")
    run_as: RunAsSpec | None = Field(
        default=None, description="The user and groups that its work runs as. It is replaced whole."
    )
    members: Members | None = Field(
        None,
        description="All the people and groups that have a role on it. It replaces those, and changes no role held "
        "elsewhere.",
    )


class DepartmentSpec(BranchSpec):
    parent: Name | None = Field(default=None, description="The department that it is in. By default it is at the top.")


class ProjectSpec(BranchSpec):
    department: Name | None = Field(default=None, description="The department that it is in. By default, default.")
    namespace: Namespace | None = Field(
        default=None, description="Binds a namespace that exists. By default the portal makes one."
    )
