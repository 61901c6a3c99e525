"""The form that creates or edits a department or a project, with its quotas and rules."""

from typing import Any

from django import forms
from django.http import HttpRequest

from core.http.form_fields import (
    CheckboxListField,
    KeyValueField,
    SelectField,
    TextField,
    WordListField,
    YamlField,
    YesNoField,
)
from quotas.models import Pool, Quota
from quotas.views.form_sections import FormSection
from tenants.auth.callers import principal_of
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.views.forms import SpecForm, run_as_fields
from turnwell.quantities import format_memory

QUOTA_COLUMNS = {
    "guaranteed": "0",
    "limit": "none",
    "weight": "1",
    "rank": "0",
}  # with the default of each, as a placeholder
_SECTIONS = {  # the prefix of a section's fields, with its heading and its lead
    "approval": ("Approval", "Work that meets any of these needs it."),
    "policy": ("Policy", "It holds for everything inside, which can only tighten it."),
    "budget": ("Budget", "Like the quota, it is set one level up."),
    "run_as": ("File ownership", "For people who have no UID or GID of their own. The further groups are everybody's."),
    "identity": ("Cloud identity", "Everybody who may submit here can use it. Pods get no token for Kubernetes' API."),
}
_PRIORITIES = [("low", "Low"), ("normal", "Normal"), ("high", "High")]
_PERIODS = [(period, period.capitalize()) for period in ("day", "week", "month", "quarter", "year", "term")]
_WHEN_SPENT = [("warn", "Only say so"), ("wait", "Nothing new starts"), ("stop", "Running work stops too")]


class BranchForm(SpecForm):
    name = TextField("Name", "Letters, digits, - and _.", required=True)
    title = TextField("Title")
    above = SelectField("Department")
    namespace = TextField("Namespace", "Binds one that exists in the cluster. Empty: the portal makes one.", code=True)
    storage_limit = TextField(
        "Storage limit",
        "For volumes, homes and results. Researchers can make volumes inside it.",
        example="none, or 10Ti",
    )
    archived = YesNoField("Archived", "It then takes no work, and its quota is free for others. Its history stays.")
    ends = TextField(
        "Ends",
        "From the start of that day in UTC, it takes no work, and unfinished work is paused. Nothing stored is lost.",
        widget=forms.DateInput({"type": "date"}),
    )

    labels = KeyValueField(
        "Default labels", "For new work inside. One KEY=value to a line.", example="cost centre=4711", rows=1
    )

    approval_above_gpus = TextField("GPUs above", "Over all workers.")
    approval_above_gpu_hours = TextField("GPU-hours above", "Work without a time limit is above any.")
    approval_above_time_limit = TextField("Time limit above", "Such as 2d. Work without one is above any.")
    approval_priorities = CheckboxListField(
        "These priorities", widget=forms.CheckboxSelectMultiple(choices=_PRIORITIES)
    )
    approval_non_preemptible = YesNoField("Work that cannot be preempted")
    approval_pools = WordListField("These pools", rows=1)
    approval_expires_after = TextField("Undecided requests expire after", example="7d")

    policy_default_time_limit = TextField("Default time limit", example="none")
    policy_max_time_limit = TextField("Longest time limit", example="none")
    policy_gpus_per_person = TextField("GPUs for one person", "At a time, over all pools.", example="any")
    policy_priorities = CheckboxListField(
        "Only these priorities", widget=forms.CheckboxSelectMultiple(choices=_PRIORITIES)
    )
    policy_image_prefixes = WordListField("Only images under", "One to a line.", example="nvcr.io/nvidia", rows=2)
    policy_required_labels = WordListField(
        "Required labels", "One key to a line. The form for new work then asks for each.", example="grant", rows=1
    )
    policy_label_values = YamlField(
        "Only these values of labels", "A list for each key.", example="grant: [NIH-123, ERC-456]", rows=2
    )
    policy_protected_aliases = WordListField(
        "Protected aliases", "Only administrators may move these aliases of models.", example="live", rows=1
    )
    policy_storage_classes = WordListField(
        "Storage classes", "For researchers' own volumes. Empty: the cluster's default.", rows=1
    )

    budget_gpu_hours = TextField("GPU-hours in all", example="no total")
    budget_gpu_hours_per_person = TextField("GPU-hours for one person", "With their service accounts.", example="any")
    budget_period = SelectField("For each", choices=_PERIODS, initial="month")
    budget_first_day = TextField(
        "A term's first day",
        "In UTC. Outside its term, a budget counts as spent.",
        widget=forms.TextInput({"type": "date"}),
    )
    budget_last_day = TextField("Its last day", widget=forms.TextInput({"type": "date"}))
    budget_warn_at = TextField("Warn at", "Percent.", example="80")
    budget_when_spent = SelectField("When it is spent", choices=_WHEN_SPENT, initial="wait")

    run_as_uid, run_as_gid, run_as_groups = run_as_fields("Workloads and the file browser run as this user.")

    identity_name = TextField(
        "Kubernetes service account",
        "Turnwell makes it. In a bound namespace, name one that exists.",
        path="kubernetes_service_account.name",
        example="none",
        code=True,
    )
    identity_annotations = KeyValueField(
        "Its annotations",
        "One KEY=value to a line. EKS Pod Identity needs none.",
        path="kubernetes_service_account.annotations",
        example="eks.amazonaws.com/role-arn=arn:aws:iam::111122223333:role/llm",
    )
    identity_pod_labels = KeyValueField(
        "Labels for the pods", path="kubernetes_service_account.pod_labels", example="azure.workload.identity/use=true"
    )

    def __init__(self, request: HttpRequest, kind: str, scope: Scope | None) -> None:
        super().__init__(request, _initial_values(scope) if scope else {})
        principal = principal_of(request)
        self._offer_parents(principal, kind, scope)
        if kind != Scope.Kind.PROJECT or not principal.is_administrator:
            for name in "namespace", "identity_name", "identity_annotations", "identity_pod_labels":
                del self.fields[name]
        if not scope or not may_archive_or_restore(principal, scope):
            del self.fields["archived"]
        if scope and not principal.can_above(Permission.ORGANISE, scope):
            del self.fields["ends"]
        if not principal.is_administrator:
            self.fields = {name: field for name, field in self.fields.items() if not name.startswith("run_as")}
        for name, field in self.fields.items():
            if not field.path and name.startswith(tuple(_SECTIONS)):
                field.path = name.replace("_", ".", 1)
        self.pools = list(Pool.objects.visible_to(principal).in_use().order_by("pk"))
        self.aliases = {f"quota.{pool.name}": f"guaranteed-{pool.name}" for pool in self.pools}
        for pool in self.pools:
            self._add_quota_fields(pool)

    def _add_quota_fields(self, pool: Pool) -> None:
        for column, default in QUOTA_COLUMNS.items():
            field = TextField(f"{pool.name} {column}", path=f"quota.{pool.name}.{column}")
            field.widget.attrs |= {"aria-label": field.label, "inputmode": "numeric"}
            if column != "guaranteed":  # an empty row means no quota, which is not the same as a guarantee of 0
                field.widget.attrs["placeholder"] = default
            self.fields[f"{column}-{pool.name}"] = field

    def _offer_parents(self, principal: Principal, kind: str, scope: Scope | None) -> None:
        organised = Scope.objects.allowing(principal, Permission.ORGANISE)
        parents = organised.exclude(kind=Scope.Kind.PROJECT).filter(archived=False)
        if scope:  # it cannot move into itself, and it can always stay where it is
            parents = parents.exclude(path__startswith=scope.path) | Scope.objects.filter(pk=scope.parent_id or 0)
        choices = []
        for parent in parents.without_rules().in_tree_order():
            if parent.kind != Scope.Kind.SITE:
                choices.append((parent.name, parent.name))
            elif kind == Scope.Kind.DEPARTMENT:
                choices.append(("", "The top level"))
        field = self.fields["above"]
        field.label = "Department" if kind == Scope.Kind.PROJECT else "Inside"
        field.path = "department" if kind == Scope.Kind.PROJECT else "parent"
        field.widget.choices = choices

    def document(self) -> dict[str, Any]:
        document = super().document()
        document["quota"] = {
            pool: row if any(row.values()) else None for pool, row in document.get("quota", {}).items()
        }
        return document

    def plain_fields(self) -> list[forms.BoundField]:
        """The fields that are neither in a section nor in the table of quotas."""
        return [field for field in self if "-" not in field.name and not field.name.startswith(tuple(_SECTIONS))]

    def sections(self) -> list[FormSection]:
        sections = []
        for prefix, (heading, lead) in _SECTIONS.items():
            fields = [field for field in self if field.name.startswith(f"{prefix}_")]
            if fields:
                sections.append(FormSection(heading, lead, fields, is_open=any(map(_is_set_or_wrong, fields))))
        return sections

    def quota_rows(self) -> list[tuple[Pool, list[forms.BoundField]]]:
        return [(pool, [self[f"{column}-{pool.name}"] for column in QUOTA_COLUMNS]) for pool in self.pools]


def may_archive_or_restore(principal: Principal, scope: Scope) -> bool:
    """That is decided one level up, and nothing inside an archived department can be restored."""
    return principal.can_above(Permission.ORGANISE, scope) and not (scope.parent and scope.parent.archived)


def _is_set_or_wrong(field: forms.BoundField) -> bool:
    return bool(field.errors) or field.value() not in (None, "", [], "false", field.field.initial)


def _initial_values(scope: Scope) -> dict[str, object]:
    values: dict[str, object] = {
        "title": scope.title,
        "above": scope.parent and scope.parent.name_if(Scope.Kind.DEPARTMENT),
        "storage_limit": scope.storage_limit and format_memory(scope.storage_limit),
        "archived": scope.archived,
        "labels": scope.labels,
        "ends": scope.ends,
        "namespace": scope.namespace,
    }
    values |= {f"run_as_{name}": value for name, value in scope.run_as.items()}
    values |= {f"identity_{name}": value for name, value in scope.kubernetes_service_account.items()}
    for section in _SECTIONS:
        values |= {f"{section}_{name}": value for name, value in scope.settings_under(section).items()}
    for quota in scope.quotas.standing().select_related("pool"):
        values |= {f"{column}-{quota.pool.name}": value for column, value in quota_form_values(quota).items()}
    return values


def quota_form_values(quota: Quota) -> dict[str, object]:
    """The quota as somebody would type it, with a weight or a rank that is the default left empty."""
    weight = repr(quota.weight).removesuffix(".0")
    return {
        "guaranteed": quota.guaranteed,
        "limit": quota.limit,
        "weight": None if weight == "1" else weight,
        "rank": quota.rank or None,
    }
