"""The organisation's tree, and the pages of a department or a project."""

from typing import Any

from django import forms
from django.db.models import Prefetch, Q, prefetch_related_objects
from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from core.http.form_fields import CheckboxListField, SelectField, TextField, WordListField, YesNoField
from core.http.pagination import apply_search, numbered_page
from quotas.models import Loan, Pool, Quota, QuotaRequest
from quotas.rules.policies import Policy
from quotas.selectors.unmanaged_pods import visible_unmanaged_pods
from quotas.services.branches import save_branch
from quotas.services.loans import may_end_loan
from quotas.specs.branches import DepartmentSpec, ProjectSpec
from tenants.auth.callers import principal_of
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Grant, Scope
from tenants.views.edit_page import handle_edit_form
from tenants.views.forms import ScopeField, SpecForm, run_as_fields

MAX_MEMBERS_SHOWN = 100
QUOTA_COLUMNS = {"guaranteed": "0", "limit": "none", "weight": "1", "rank": "0"}  # each with its default
_SECTIONS = {
    "approval": ("Approval", "Work that meets any of these needs it."),
    "policy": ("Policy", "It holds for everything inside, which can only tighten it."),
    "budget": ("Budget", "Like the quota, it is set one level up."),
    "run_as": ("File ownership", "For people who have no UID or GID of their own. The further groups are everybody's."),
}
_PRIORITIES = [("low", "Low"), ("normal", "Normal"), ("high", "High")]
_PERIODS = "day", "week", "month", "quarter", "year"
_WHEN_SPENT = [("warn", "Only say so"), ("wait", "Nothing new starts"), ("stop", "Running work stops too")]


class BranchForm(SpecForm):
    name = TextField("Name", "Letters, digits, - and _.", required=True)
    title = TextField("Title")
    above = SelectField("Department")
    namespace = TextField("Namespace", "Binds one that exists in the cluster. Empty: the portal makes one.", code=True)
    archived = YesNoField("Archived", "It then takes no work, and its quota is free for others. Its history stays.")

    approval_above_gpus = TextField("GPUs above", "Over all workers.")
    approval_above_gpu_hours = TextField("GPU-hours above", "Work without a time limit is above any.")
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

    budget_gpu_hours = TextField("GPU-hours", example="no budget")
    budget_period = SelectField("For each", choices=[(each, each.capitalize()) for each in _PERIODS], initial="month")
    budget_warn_at = TextField("Warn at", "Percent.", example="80")
    budget_when_spent = SelectField("When it is spent", choices=_WHEN_SPENT, initial="wait")

    run_as_uid, run_as_gid, run_as_groups = run_as_fields("Workloads and the file browser run as this user.")

    def __init__(self, request: HttpRequest, kind: str, scope: Scope | None) -> None:
        super().__init__(request, _current(scope) if scope else {})
        principal = principal_of(request)
        self._offer_parents(principal, kind, scope)
        if kind != Scope.Kind.PROJECT or not principal.is_administrator:
            del self.fields["namespace"]
        if not scope:
            del self.fields["archived"]
        for name, each in self.fields.items():
            each.path = each.path or (name.replace("_", ".", 1) if name.startswith(tuple(_SECTIONS)) else "")
        if not principal.is_administrator:
            self.fields = {name: each for name, each in self.fields.items() if not name.startswith("run_as")}
        self.pools = list(Pool.objects.visible_to(principal).in_use().order_by("pk"))
        self.aliases = {f"quota.{pool.name}": f"guaranteed-{pool.name}" for pool in self.pools}
        for pool in self.pools:
            for column, default in QUOTA_COLUMNS.items():
                field = TextField(f"{pool.name} {column}", path=f"quota.{pool.name}.{column}")
                field.widget.attrs |= {"aria-label": field.label, "inputmode": "numeric"}
                field.widget.attrs |= {} if column == "guaranteed" else {"placeholder": default}
                self.fields[f"{column}-{pool.name}"] = field

    def _offer_parents(self, principal: Principal, kind: str, scope: Scope | None) -> None:
        parents = (
            Scope.objects.allowing(principal, Permission.ORGANISE)
            .exclude(kind=Scope.Kind.PROJECT)
            .filter(archived=False)
        )
        if scope:
            parents = parents.exclude(path__startswith=scope.path) | Scope.objects.filter(pk=scope.parent_id or 0)
        field = self.fields["above"]
        field.label, field.path = ("Department", "department") if kind == Scope.Kind.PROJECT else ("Inside", "parent")
        field.widget.choices = [
            ("", "The top level") if parent.kind == Scope.Kind.SITE else (parent.name, parent.name)
            for parent in parents.without_rules().in_tree_order()
            if parent.kind != Scope.Kind.SITE or kind == Scope.Kind.DEPARTMENT
        ]

    def document(self) -> dict[str, Any]:
        document = super().document()
        document["quota"] = {
            pool: row if any(row.values()) else None for pool, row in document.get("quota", {}).items()
        }
        return document

    def plain_fields(self) -> list[Any]:
        return [field for field in self if "-" not in field.name and not field.name.startswith(tuple(_SECTIONS))]

    def sections(self) -> list[tuple[str, str, list[Any], bool]]:
        """Each with whether it is open, which it is where something is set or wrong."""
        found = []
        for section, (title, lead) in _SECTIONS.items():
            fields = [field for field in self if field.name.startswith(f"{section}_")]
            is_used = any(
                each.errors or each.value() not in (None, "", [], "false", each.field.initial) for each in fields
            )
            found += [(title, lead, fields, is_used)] if fields else []
        return found

    def quota_rows(self) -> list[tuple[Pool, list[Any]]]:
        return [(pool, [self[f"{column}-{pool.name}"] for column in QUOTA_COLUMNS]) for pool in self.pools]


def _current(scope: Scope) -> dict[str, Any]:
    values: dict[str, Any] = {
        "title": scope.title,
        "above": scope.parent and scope.parent.name_if(Scope.Kind.DEPARTMENT),
        "archived": scope.archived,
        "namespace": scope.namespace,
        **{f"run_as_{name}": value for name, value in scope.run_as.items()},
        **{
            f"{section}_{name}": value for section in _SECTIONS for name, value in scope.settings_under(section).items()
        },
    }
    for quota in scope.quotas.standing().select_related("pool"):
        values |= {f"{column}-{quota.pool.name}": value for column, value in as_typed(quota).items()}
    return values


def as_typed(quota: Quota) -> dict[str, object]:
    weight = repr(quota.weight).removesuffix(".0")
    row = quota.guaranteed, quota.limit, None if weight == "1" else weight, quota.rank or None
    return dict(zip(QUOTA_COLUMNS, row, strict=True))


def branch_context(request: HttpRequest, kind: str, name: str) -> dict[str, Any]:
    """What the page of a department or project shows, but for its budgets, which `workloads` adds."""
    principal = principal_of(request)
    visible = Scope.objects.visible_to(principal)
    scope = Scope.objects.site() if kind == Scope.Kind.SITE else visible.filter(kind=kind).fetch(name, kind)
    below = apply_search(request, visible.filter(path__startswith=scope.path).exclude(pk=scope.pk), "name", "title")
    inside = numbered_page(request, below.without_rules().in_tree_order(), 100)
    prefetch_related_objects(inside["rows"], Prefetch("quotas", Quota.objects.standing().select_related("pool")))
    grants = Grant.objects.visible_to(principal).filter(scope__in=scope.lineage).in_full()
    lineage = Policy.for_scope(scope).scopes
    is_site = kind == Scope.Kind.SITE
    access_url = reverse("organisation-access") if is_site else reverse("branch-access", args=[kind, scope.name])
    loans = Loan.objects.visible_to(principal).filter(Q(lender=scope) | Q(borrower=scope) | Q(lender__parent=scope))
    return {
        "scope": scope,
        "access_url": access_url,
        "rules": [
            (each, section, rule)
            for section in ("approval", "policy")
            for each in reversed(lineage)
            if (rule := each.settings_under(section))
        ],
        "lineage": lineage,
        "quota_requests": QuotaRequest.objects.visible_to(principal)
        .filter(scope=scope)
        .with_related()
        .order_by("-pk")[:10],
        "may_ask": principal.can(Permission.REQUEST_QUOTA, scope) and not scope.archived,
        "loans": [
            (loan, *loan.sides_for(principal), may_end_loan(principal, loan))
            for loan in loans.not_over().with_related().order_by("starts_at")[:100]
        ],
        "may_lend": scope.parent and principal.can(Permission.ORGANISE, scope.parent) and not scope.archived,
        "unmanaged": [pod for pod in visible_unmanaged_pods(principal) if pod.project == scope]
        if scope.namespace
        else [],
        "scope_value": ScopeField.value_for(scope),
        "above": Scope.objects.filter(pk__in=scope.lineage[1:-1]).in_tree_order(),
        "quotas": scope.quotas.standing().select_related("pool"),
        **inside,
        "grants": grants.order_by("-scope__path", "account__name")[:MAX_MEMBERS_SHOWN],
        "has_more_members": grants[MAX_MEMBERS_SHOWN:].exists(),
        "sees_members": principal.can(Permission.VIEW, scope),
        "may_rename": principal.can_above(Permission.ORGANISE, scope),
        "may_organise": principal.can(Permission.ORGANISE, scope),
        "may_manage_members": principal.can(Permission.MANAGE_MEMBERS, scope),
    }


def edit_branch(request: HttpRequest, kind: str, name: str = "") -> HttpResponse:
    principal = principal_of(request)
    scope = Scope.objects.visible_to(principal).filter(kind=kind).fetch(name, kind) if name else None
    if scope:
        principal.require(Permission.ORGANISE, scope)
    principal.require_somewhere(Permission.ORGANISE)
    form = BranchForm(request, kind, scope)
    return handle_edit_form(
        request,
        form,
        scope,
        noun=kind,
        entry=ProjectSpec if kind == Scope.Kind.PROJECT else DepartmentSpec,
        save=save_branch,
        back="/organisation/",
        template="quotas/branch_form.html",
        scope=scope,
    )
