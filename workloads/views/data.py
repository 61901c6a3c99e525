"""The list of data sources, and their forms."""

from typing import Any

from django import forms
from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.text import capfirst

from core.http.form_fields import KeyValueField, SelectField, TextField, YesNoField
from core.http.pagination import NAME_AND_SCOPE_SORTS, apply_search, sorted_page
from quotas.models import Cluster
from tenants.auth.callers import principal_of
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.models.owned import distinct_names
from tenants.views.edit_page import handle_edit_form
from tenants.views.forms import ScopeField, SpecForm, handle_form
from workloads.api.data import DataSourceSerializer
from workloads.backends.plans import READ_WRITE_MANY, READ_WRITE_ONCE
from workloads.models import Credential, DataSource, Workload
from workloads.services.data import (
    ADOPTED,
    FIELDS_BY_SORT,
    FIXED_FIELDS,
    delete_data_source,
    require_management,
    save_data_source,
    sort_of,
)
from workloads.services.files import may_open
from workloads.services.own_volumes import OWN_FIELDS, projects_for_own_volumes
from workloads.services.storage_checks import may_keep_claim
from workloads.specs.data import DataSourceSpec, Removal
from workloads.views.catalog import CatalogForm

Kind = DataSource.Kind

NOUNS = {
    Kind.VOLUME: "volume",
    Kind.BUCKET: "bucket",
    Kind.GIT: "Git repository",
    Kind.NFS: "NFS share",
    ADOPTED: "adopted claim",
}


class DataSourceForm(CatalogForm):
    size = TextField("Size", "It can grow later, and never shrink.", example="1000Gi")
    storage_class = TextField("Storage class", example="the cluster's default")
    access = SelectField(
        "Access mode",
        "",
        [(READ_WRITE_MANY, "Many nodes: ReadWriteMany"), (READ_WRITE_ONCE, "One node: ReadWriteOnce")],
    )
    claim = TextField("Claim", "The name of a PersistentVolumeClaim that exists. Turnwell never changes or deletes it.")
    namespace = TextField("Its namespace", example="the project's bound one")
    server = TextField("Server", example="nas.example.com", code=True)
    export = TextField("Export", example="/exports/datasets", code=True)
    endpoint = TextField("Endpoint", "Empty: Amazon S3.", example="https://objects.example.com", code=True)
    bucket = TextField("Bucket", code=True)
    prefix = TextField("Prefix", "Shows only this folder of the bucket.", code=True)  # type: ignore[assignment]
    addressing = SelectField(
        "Addressing",
        "Automatic is right for Amazon, CoreWeave, MinIO and most other stores.",
        [("auto", "Automatic"), ("path", "Path: HOST/BUCKET"), ("virtual", "Virtual host: BUCKET.HOST")],
    )
    create = YesNoField("Make the bucket if it does not exist")
    repository = TextField("Repository", example="https://git.example.com/team/code.git", code=True)
    revision = TextField(
        "Branch, tag or commit", "Fetched afresh for each attempt.", example="the default branch", code=True
    )
    credential = SelectField("Credential")
    region = TextField("Region")
    labels = KeyValueField("Labels", "Put on its claim.", example="team=nlp")
    path = TextField("Mounted at", example="/data/NAME", code=True)
    cluster = SelectField("Cluster")
    read_only = YesNoField("Read-only")

    def __init__(self, request: HttpRequest, variant: str, source: DataSource | None) -> None:
        """`variant` is a kind of data source, or `ADOPTED` for a volume whose claim exists already."""
        initial = {**DataSourceSerializer(source).data, "scope": ScopeField.value_for(source.scope)} if source else {}
        super().__init__(request, initial)
        self.kind = Kind.VOLUME.value if variant == ADOPTED else variant
        principal = principal_of(request)
        self.fields["scope"].offer(principal, Permission.MANAGE_CATALOG)
        if variant == Kind.VOLUME and not source:
            self._offer_projects(projects_for_own_volumes(principal))
        self._offer_credentials(source, Credential.Kind.S3 if variant == Kind.BUCKET else Credential.Kind.GIT)
        clusters = list(Cluster.objects.order_by("pk").values_list("name", "name"))
        self.fields["cluster"].widget.choices = clusters
        required, optional = FIELDS_BY_SORT[variant]
        wanted = {"name", "title", "scope", "read_only", *required, *optional}
        if source and source.is_claim:
            wanted -= set(FIXED_FIELDS)
        elif len(clusters) < 2:
            wanted.discard("cluster")
        if source and not principal.can(Permission.MANAGE_CATALOG, source.scope):
            wanted &= set(OWN_FIELDS)
        elif not principal.can_somewhere(Permission.MANAGE_CATALOG):
            wanted &= {*OWN_FIELDS, "scope"}
            self.fields[
                "scope"
            ].help_text = "Everybody who works there can use it. It counts towards the storage limit."
            self.fields["storage_class"].widget.attrs["placeholder"] = "the default"
        self.fields = {name: field for name, field in self.fields.items() if name in wanted}
        if settings.LOCAL_BACKEND and "path" in self.fields:
            self.fields["path"].help_text = "On a cluster. This portal links it into the working folder, as ./NAME."
        if variant == Kind.BUCKET:
            self.fields["read_only"].help_text = "It binds the file browser. Workloads can do whatever the keys allow."

    def _offer_projects(self, projects: list[Scope]) -> None:
        """Adds those in which the caller can make a volume of their own."""
        widget = self.fields["scope"].widget
        choices = [(value, label) for value, label in widget.choices if value]
        choices += [(ScopeField.value_for(project), capfirst(project.label)) for project in projects]
        widget.choices = [("", "Choose"), *choices] if len(choices) > 1 else choices

    def _offer_credentials(self, source: DataSource | None, kind: str) -> None:
        visible = Credential.objects.visible_to(principal_of(self.request)).filter(owner=None, kind=kind)
        credentials = list(visible.select_related("scope"))
        choices = [("", "None: public, or the pods' identity" if kind == Credential.Kind.S3 else "None: it is public")]
        for credential, name in zip(credentials, distinct_names(credentials), strict=True):
            # The form starts from the bare name, by which a source keeps the credential that it has.
            is_current = source and source.credential_id == credential.pk
            choices.append((credential.name if is_current else name, name))
        self.fields["credential"].widget.choices = choices

    def document(self) -> dict[str, Any]:
        return super().document() | {"kind": self.kind}


class RemovalForm(SpecForm):
    erase = TextField(
        "Its data",
        widget=forms.RadioSelect(choices=[("false", "Keep it"), ("true", "Erase it for good")]),
        initial="false",
    )


def source_list(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    sources = DataSource.objects.visible_to(principal).select_related("scope", "home_of", "owner")
    sorts = NAME_AND_SCOPE_SORTS | {"kind": ["kind", "name"]}
    page = sorted_page(request, apply_search(request, sources, "name", "title"), sorts, "kind")
    rows = []
    for source in page["rows"]:
        may_browse = may_open(principal, source) and source.kind != Kind.GIT and not source.is_for_pods_only
        rows.append((source, may_browse, source.is_managed_by(principal)))
    variants = [(variant, NOUNS[variant]) for variant in _creatable_variants(principal)]
    return render(request, "workloads/data_sources.html", page | {"rows": rows, "variants": variants})


def _creatable_variants(principal: Principal) -> list[str]:
    if not principal.can_somewhere(Permission.MANAGE_CATALOG):
        return [Kind.VOLUME] if projects_for_own_volumes(principal) else []
    if principal.is_administrator and not settings.LOCAL_BACKEND:
        return list(NOUNS)
    return [Kind.VOLUME, Kind.BUCKET, Kind.GIT]


def edit_source(request: HttpRequest, sort: str = "", name: str = "") -> HttpResponse:
    """Edits the named data source, or creates one of the variant `sort`."""
    source = _fetch_managed_source(request, name) if name else None
    if not source and sort not in _creatable_variants(principal_of(request)):
        principal_of(request).require_somewhere(Permission.MANAGE_CATALOG)
    variant = sort_of(source) if source else sort
    form = DataSourceForm(request, variant, source)
    back = reverse("data-sources")
    return handle_edit_form(
        request, form, source, noun=NOUNS[variant], spec_class=DataSourceSpec, save=save_data_source, back=back
    )


def remove_source(request: HttpRequest, name: str) -> HttpResponse:
    source = _fetch_managed_source(request, name)

    def delete(document: dict[str, Any]) -> HttpResponse:
        spec = Removal.parse({"erase": document["erase"] or False})
        delete_data_source(principal_of(request), source, erase=spec.erase)
        messages.success(request, f"{source.name} is deleted.")
        return redirect("data-sources")

    form = RemovalForm(request)
    may_keep = may_keep_claim(principal_of(request), source)
    if not may_keep:
        form.fields["erase"].widget.choices = [("true", "Erase it for good")]
    return handle_form(
        request,
        form,
        delete,
        "workloads/data_source_removal.html",
        title=f"Delete {source.name} of {source.scope.label}?",
        button="Delete",
        back=reverse("data-sources"),
        source=source,
        may_keep=may_keep,
        stored_workloads=Workload.objects.filter(runs__source=source, deleted_at=None).distinct().count(),
    )


def _fetch_managed_source(request: HttpRequest, name: str) -> DataSource:
    principal = principal_of(request)
    source = DataSource.objects.visible_to(principal).fetch(name)
    require_management(principal, source)
    return source
