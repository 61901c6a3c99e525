"""A department or a project, with its quotas, approval rule, policy and budget."""

from contextlib import suppress
from datetime import date
from typing import Annotated, Literal

from pydantic import Field, PlainSerializer

from quotas.specs.fields import AliasWord, Namespace, ObjectName, Percent, PriorityName
from quotas.specs.service_accounts import KubernetesServiceAccountSpec
from tenants.specs.accounts import RunAsSpec
from tenants.specs.members import Members
from turnwell.ambiguous_numbers import refuse_ambiguous_decimal
from turnwell.errors import quoted
from turnwell.labels import AllowedValues, Keys, Labels
from turnwell.schema import (
    MAX_COUNT,
    NAME_HELP,
    TITLE_HELP,
    Count,
    Duration,
    Flag,
    Name,
    Size,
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


def _parse_weight(value: object) -> float:
    refuse_ambiguous_decimal(value, MAX_COUNT)
    with suppress(ValueError):
        weight = float(str(value))
        if 0 <= weight <= MAX_COUNT:
            return weight
    raise ValueError(f"{quoted(value)} is not a number from 0 to {MAX_COUNT:,}.")


Weight = Annotated[float, described_validator(_parse_weight, type=["number", "string"], minimum=0, maximum=MAX_COUNT)]


def _parse_date(value: object) -> date:
    with suppress(ValueError):
        day = date.fromisoformat(str(value).strip())
        if 1970 <= day.year < 9000:
            return day
    raise ValueError(f"{quoted(value)} is not a date. Write it like 2027-06-30.")


# It is dumped as text, which is how an export has it.
Day = Annotated[date, described_validator(_parse_date, examples=["2027-06-30"]), PlainSerializer(date.isoformat, str)]


class QuotaSpec(Spec):
    """A department's or project's quota in one pool. In a pool without GPUs, it counts CPUs."""

    guaranteed: Count | None = Field(
        default=None,
        description="The GPUs that the department or project can always take back from borrowers. Default: 0.",
    )
    limit: Count | None = Field(
        default=None, description="The most GPUs that it may use, with those that it borrows. Default: no limit."
    )
    weight: Weight | None = Field(
        default=None,
        description="Its part of the surplus, relative to its siblings' weights. With 0 it gets none. Default: 1.",
    )
    rank: Annotated[int, whole_number(-MAX_COUNT)] | None = Field(
        default=None, description="Siblings with a higher rank get the surplus first. Default: 0."
    )


class ApprovalSpec(Spec):
    """An approval rule. A request that meets any of its conditions needs approval."""

    above_gpus: Count | None = Field(
        default=None,
        description="A request needs approval if it would be charged more GPUs than this, over all its workers or "
        "at an experiment's peak.",
    )
    above_gpu_hours: Hours | None = Field(
        default=None,
        description="A request needs approval if its charge times its time limit is more than this, or if it has "
        "GPUs and no time limit.",
    )
    above_time_limit: Duration | None = Field(
        default=None,
        description="A request needs approval if its time limit is longer than this, or if it has none, with or "
        "without GPUs. So does an extension to more than this in all.",
    )
    priorities: Priorities | None = Field(
        default=None, description="A request needs approval if it has one of these priorities."
    )
    non_preemptible: Flag | None = Field(
        default=None, description="With true, a request needs approval if it cannot be preempted."
    )
    pools: Annotated[list[Name], word_list, Field(max_length=100)] | None = Field(
        default=None,
        description="A request needs approval if it could run in one of these pools, up to 100. A request that "
        "names no pool leaves them out, if another will do.",
    )
    expires_after: Duration | None = Field(
        default=None, description="How long a request waits for a decision before it is rejected. Default: 7d."
    )


class PolicySpec(Spec):
    """Limits on all work inside the site, a department or a project. All the policies above a project hold at once."""

    default_time_limit: Duration | None = Field(
        default=None, description="The time limit of work that names none. The nearest policy that has one counts."
    )
    max_time_limit: Duration | None = Field(
        default=None,
        description="The longest time limit that work may name. Work that names none, and has no default, gets this "
        "one.",
    )
    gpus_per_person: Count | None = Field(
        default=None,
        description="The most GPUs that one person is charged at a time, over all pools and all projects inside. "
        "The rest of their work waits.",
    )
    priorities: Priorities | None = Field(default=None, description="The only priorities that are allowed.")
    image_prefixes: Annotated[list[ImagePrefix], word_list, Field(max_length=100)] | None = Field(
        default=None,
        description="Up to 100 prefixes, such as nvcr.io/nvidia. Every image must start with one of them, as "
        "written, up to a /, : or @.",
    )
    required_labels: Keys | None = Field(
        default=None, description="The keys of up to 50 labels that every new workload must have. A default will do."
    )
    label_values: AllowedValues | None = Field(
        default=None,
        description="By a label's key, the only values that it may have, up to 500. They match in any letter case. The "
        "mapping is replaced whole.",
    )
    protected_aliases: Annotated[list[AliasWord], word_list, Field(max_length=100)] | None = Field(
        default=None,
        description="Models' aliases, such as live, that only the project's administrators may set, move or remove.",
    )
    storage_classes: Annotated[list[ObjectName], word_list, Field(max_length=100)] | None = Field(
        default=None,
        description="The storage classes of researchers' own volumes, of which the first is the default. Default: "
        "only the cluster's default class.",
    )


class BudgetSpec(Spec):
    """The GPU-hours that a department or a project may use in a period. It is set one level up."""

    gpu_hours: Hours | None = Field(
        default=None, description="How many GPU-hours may be used in each period, in all. Default: no total."
    )
    gpu_hours_per_person: Hours | None = Field(
        default=None,
        description="How many each person may use, with their service accounts. It holds alone or beside the total. "
        "Default: no limit.",
    )
    period: Annotated[Literal["day", "week", "month", "quarter", "year", "term"], any_case] | None = Field(
        default=None,
        description="The period, by the calendar in UTC. A week starts on Monday. Default: term where there is a "
        "`first_day`, or else month.",
    )
    first_day: Day | None = Field(
        default=None, description="The first day of a term, in UTC. Before and after it, the budget counts as spent."
    )
    last_day: Day | None = Field(default=None, description="The last day of a term, which is a part of it.")
    warn_at: Percent | None = Field(
        default=None,
        description="From this percentage of the budget on, its members' home page and the dashboard show a "
        "warning. Default: 80.",
    )
    when_spent: Annotated[Literal["warn", "wait", "stop"], any_case] | None = Field(
        default=None,
        description="With warn, work goes on. With wait, running work goes on and nothing new starts. With stop, "
        "running work is also stopped, within about 10 seconds and its grace period, and queued again. "
        "Default: wait.",
    )


class BranchSpec(Spec):
    name: Name = Field(description=NAME_HELP)
    title: Title | None = Field(default=None, description=TITLE_HELP)
    quota: dict[Name, QuotaSpec | None] | None = Field(
        default=None,
        description="The guaranteed, limit, weight and rank, by pool. The parent needs a quota in that pool too. "
        "Null for a pool removes its quota.",
    )
    approval: ApprovalSpec | None = Field(
        default=None, description="Which work inside the department or project needs approval. Default: none."
    )
    policy: PolicySpec | None = Field(
        default=None, description="Limits on all work inside the department or project. Default: none."
    )
    budget: BudgetSpec | None = Field(
        default=None,
        description="The GPU-hours for each period. Like the quota, the budget is set one level up. Default: none.",
    )
    storage_limit: Size | None = Field(
        default=None,
        description="The most that its volumes, homes, checkpoints, outputs and artifacts may take, such as 10Ti. "
        "It is set one level up, and lets researchers make their own volumes. Default: no limit.",
    )
    labels: Labels | None = Field(
        default=None,
        description="The labels that new workloads inside get, unless they or something nearer give others. The "
        "mapping is replaced whole. Default: none.",
    )
    archived: Flag | None = Field(
        default=None,
        description="An archived department or project takes no work, and its quota is free for others. Default: "
        "false.",
    )
    ends: Day | None = Field(
        default=None,
        description="From the start of this day in UTC, it and all inside it take no work, unfinished work is paused, "
        "and its quota is free for others. Nothing stored is lost. It is set one level up. Default: never.",
    )
    run_as: RunAsSpec | None = Field(
        default=None,
        description="The uid, gid and groups that its work runs with. It is replaced whole, and a person can have "
        "one too. Default: the image's.",
    )
    members: Members | None = Field(
        default=None,
        description="All the people and groups that have a role on it. The list replaces those, and changes no role "
        "that is held elsewhere. Default: they stay as they are.",
    )


class DepartmentSpec(BranchSpec):
    """A department, which holds projects and other departments."""

    parent: Name | None = Field(default=None, description="The department that this one is in. Default: the top level.")


class ProjectSpec(BranchSpec):
    """A project. Every workload belongs to one."""

    department: Name | None = Field(
        default=None, description="The department that the project is in. Default: default."
    )
    namespace: Namespace | None = Field(
        default=None,
        description="A Kubernetes namespace that exists, to which the project is bound. Default: the portal makes one.",
    )
    kubernetes_service_account: KubernetesServiceAccountSpec | None = Field(
        default=None,
        description="The name, annotations and pod_labels of the service account that gives its pods a cloud "
        "identity. It is replaced whole, and only by site administrators. Default: none.",
    )
