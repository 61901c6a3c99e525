"""The organisation's tree, and the pages of a department or a project."""

from collections.abc import Callable, Iterable
from typing import Any

from django.db.models import Prefetch
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from quotas.entries import BranchEntry, DepartmentEntry, ProjectEntry
from quotas.models import Pool, Quota
from quotas.services.branches import save_branch
from tenants.callers import principal_of
from tenants.models import Grant, Scope
from tenants.pages.editing import edit_page
from tenants.pages.forms import Choice, EntryForm, Text, Where
from tenants.principal import Principal
from tenants.roles import Permission
from tenants.services.saving import Saving
from turnwell.errors import Conflict

_COLUMNS = {"guaranteed": "0", "limit": "none", "weight": "1", "rank": "0"}  # each with its default


class BranchForm(EntryForm):
    effects = ""

    name = Text("Name", "Letters, digits, - and _. It never changes.", required=True)
    title = Text("Title")
    above = Choice("Department")
    above_gpus = Text(
        "Approval above", "Work with more GPUs than this needs approval. Empty: none does.", path="approval.above_gpus"
    )
    namespace = Text("Namespace", "Binds one that exists in the cluster. Empty: the portal makes one.", code=True)

    def __init__(self, request: HttpRequest, kind: str, scope: Scope | None) -> None:
        super().__init__(request, _current(scope) if scope else {})
        principal = principal_of(request)
        self._offer_parents(principal, kind, scope)
        if kind != Scope.Kind.PROJECT or not principal.is_administrator:
            del self.fields["namespace"]
        self.pools = list(Pool.objects.visible_to(principal).order_by("pk"))
        self.aliases = {f"quota.{pool.name}": f"guaranteed-{pool.name}" for pool in self.pools}
        for pool in self.pools:
            for column, default in _COLUMNS.items():
                field = Text(f"{pool.name} {column}", path=f"quota.{pool.name}.{column}")
                field.widget.attrs |= {"aria-label": field.label, "inputmode": "numeric"}
                field.widget.attrs |= {} if column == "guaranteed" else {"placeholder": default}
                self.fields[f"{column}-{pool.name}"] = field

    def _offer_parents(self, principal: Principal, kind: str, scope: Scope | None) -> None:
        parents = Scope.objects.allowing(principal, Permission.ORGANISE).exclude(kind=Scope.Kind.PROJECT)
        if scope:
            parents = parents.exclude(path__startswith=scope.path) | Scope.objects.filter(pk=scope.parent_id or 0)
        field = self.fields["above"]
        field.label, field.path = ("Department", "department") if kind == Scope.Kind.PROJECT else ("Inside", "parent")
        field.widget.choices = [
            ("", "The top level") if parent.kind == Scope.Kind.SITE else (parent.name, parent.name)
            for parent in parents.in_tree_order()
            if parent.kind != Scope.Kind.SITE or kind == Scope.Kind.DEPARTMENT
        ]

    def document(self) -> dict[str, Any]:
        document = super().document()
        document["quota"] = {
            pool: row if any(row.values()) else None for pool, row in document.get("quota", {}).items()
        }
        return document

    def plain_fields(self) -> list[Any]:
        return [field for field in self if "-" not in field.name]

    def quota_rows(self) -> list[tuple[Pool, list[Any]]]:
        return [(pool, [self[f"{column}-{pool.name}"] for column in _COLUMNS]) for pool in self.pools]


def _current(scope: Scope) -> dict[str, Any]:
    values: dict[str, Any] = {
        "title": scope.title,
        "above": scope.parent and scope.parent.name_if(Scope.Kind.DEPARTMENT),
        "above_gpus": scope.approval_above_gpus,
        "namespace": scope.namespace,
    }
    for quota in scope.quotas.select_related("pool"):
        weight = repr(quota.weight).removesuffix(".0")
        row = quota.guaranteed, quota.limit, None if weight == "1" else weight, quota.rank or None
        values |= {f"{column}-{quota.pool.name}": value for column, value in zip(_COLUMNS, row, strict=True)}
    return values


def branch_page(request: HttpRequest, kind: str = Scope.Kind.SITE, name: str = "site") -> HttpResponse:
    principal = principal_of(request)
    visible = Scope.objects.visible_to(principal)
    scope = Scope.objects.site() if kind == Scope.Kind.SITE else visible.filter(kind=kind).fetch(name, kind)
    quotas = Prefetch("quotas", Quota.objects.select_related("pool"))
    grants = Grant.objects.visible_to(principal).filter(scope__in=scope.lineage).select_related("account", "scope")
    context = {
        "scope": scope,
        "scope_value": Where.value_for(scope),
        "above": Scope.objects.filter(pk__in=scope.lineage[1:-1]).in_tree_order(),
        "quotas": scope.quotas.select_related("pool"),
        "inside": visible.filter(path__startswith=scope.path)
        .exclude(pk=scope.pk)
        .prefetch_related(quotas)
        .in_tree_order(),
        "grants": grants.order_by("-scope__path", "account__name"),
        "sees_members": principal.can(Permission.VIEW, scope),
        "may_organise": principal.can(Permission.ORGANISE, scope),
        "may_manage_members": principal.can(Permission.MANAGE_MEMBERS, scope),
    }
    return render(request, "quotas/branch.html", context)


def edit_branch(
    request: HttpRequest, kind: str, effects: Callable[[Principal], Iterable[str]], name: str = ""
) -> HttpResponse:
    """`effects` is called before the change, and what it returns is read after."""
    principal = principal_of(request)
    scope = Scope.objects.visible_to(principal).filter(kind=kind).fetch(name, kind) if name else None
    if scope:
        principal.require(Permission.ORGANISE, scope)
    principal.require_somewhere(Permission.ORGANISE)
    form = BranchForm(request, kind, scope)

    def save(principal: Principal, entry: BranchEntry, saving: Saving) -> Scope:
        watching = effects(principal)
        saved = save_branch(principal, entry, saving)
        form.effects = " ".join(watching)
        if form.effects and form.effects != request.POST.get("accepted"):
            raise Conflict(f"Nothing is saved yet, because it bears on running work. With this change, {form.effects}")
        return saved

    return edit_page(
        request,
        form,
        scope,
        noun=kind,
        entry=ProjectEntry if kind == Scope.Kind.PROJECT else DepartmentEntry,
        save=save,
        back="/organisation/",
        template="quotas/branch_form.html",
    )
