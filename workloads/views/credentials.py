"""The list of credentials, and their form."""

from typing import Any, NamedTuple

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from core.http.form_fields import MultilineSecretField, SecretField, TextField
from core.http.pagination import NAME_AND_SCOPE_SORTS, apply_search, sorted_page
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from tenants.views.edit_page import handle_edit_form
from tenants.views.forms import ScopeField
from tenants.views.refusals import reporting_outcome
from workloads.models import Credential
from workloads.services.credentials import delete_credential, may_change, require_change, save_credential
from workloads.specs.data import CredentialSpec
from workloads.views.catalog import CatalogForm

_PERSONAL = "personal:"  # the choice of scope for a personal credential, in `ScopeField`'s format


class _CredentialKind(NamedTuple):
    noun: str
    fields: tuple[str, ...]  # the last one is the secret


KINDS = {
    "env": _CredentialKind("secret variable", ("variable", "value")),
    "s3": _CredentialKind("S3 keys", ("access_key_id", "secret_access_key")),
    "registry": _CredentialKind("registry login", ("server", "username", "password")),
    "ngc": _CredentialKind("NGC key", ("password",)),
    "git": _CredentialKind("Git login", ("server", "username", "password")),
}


class CredentialForm(CatalogForm):
    aliases = {**CatalogForm.aliases, "values": "variable"}

    server = TextField("Server", "The login is sent nowhere else.", example="registry.example.com", code=True)
    username = TextField("User name", code=True)
    password = SecretField("Password or token")
    access_key_id = TextField("Access key id", code=True)
    secret_access_key = SecretField("Secret access key")
    variable = TextField("Variable", example="HF_TOKEN", code=True)
    value = MultilineSecretField("Value")

    def __init__(self, request: HttpRequest, kind: str, credential: Credential | None) -> None:
        initial = {}
        if credential:
            initial = {
                "title": credential.title,
                "server": credential.server,
                "scope": ScopeField.value_for(credential.scope),
            }
        super().__init__(request, initial)
        self.kind = kind
        self.credential = credential
        scope_field = self.fields["scope"]
        scope_field.offer(principal_of(request), Permission.MANAGE_CATALOG)
        if not credential and kind != "git":  # only a data source uses a Git login, and data sources are shared
            scopes = [(value, label) for value, label in scope_field.widget.choices if value]
            scope_field.widget.choices = [(_PERSONAL, "Only your own workloads"), *scopes]
        kind_fields = KINDS[kind].fields
        wanted = {"name", "title", *kind_fields}
        if not (credential and credential.owner_id):
            wanted.add("scope")
        self.fields = {name: field for name, field in self.fields.items() if name in wanted}
        if kind == "ngc":
            self.fields["password"].label = "API key"
        kept = " Empty: it stays as it is." if credential else ""
        self.fields[kind_fields[-1]].help_text = f"Stored encrypted, and never shown again.{kept}"
        if credential and kind == "env":
            self.fields["variable"].help_text = f"To add, or to replace. It has {', '.join(credential.variables)}."

    def document(self) -> dict[str, Any]:
        document = super().document()
        variable = document.pop("variable", None)
        value = document.pop("value", None)
        if value or (variable and not self.credential):
            document["values"] = {variable or "": value}
        is_personal = self.credential.is_personal if self.credential else self.cleaned_data["scope"] == _PERSONAL
        return document | {"kind": self.kind, "personal": is_personal}


def credential_list(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    credentials = Credential.objects.visible_to(principal).select_related("scope", "owner")
    sorts = NAME_AND_SCOPE_SORTS | {"changed": ["changed_at"]}
    page = sorted_page(request, apply_search(request, credentials, "name", "title"), sorts, "name")
    may_manage = principal.can_somewhere(Permission.MANAGE_CATALOG)
    may_submit = principal.can_somewhere(Permission.SUBMIT)
    context = page | {
        "rows": [(credential, may_change(principal, credential)) for credential in page["rows"]],
        "kinds": [(name, kind.noun) for name, kind in KINDS.items() if may_manage or (may_submit and name != "git")],
    }
    return render(request, "workloads/credentials.html", context)


def edit_credential(request: HttpRequest, kind: str = "", pk: int = 0) -> HttpResponse:
    principal = principal_of(request)
    credential = _fetch_credential(request, pk) if pk else None
    if credential:
        require_change(principal, credential)
    elif not principal.can_somewhere(Permission.MANAGE_CATALOG):
        principal.require_somewhere(Permission.MANAGE_CATALOG if kind == "git" else Permission.SUBMIT)
    kind = credential.kind if credential else kind
    form = CredentialForm(request, kind, credential)
    return handle_edit_form(
        request,
        form,
        credential,
        noun="credential",
        spec_class=CredentialSpec,
        save=save_credential,
        back=reverse("credentials"),
    )


@require_POST
def remove_credential(request: HttpRequest, pk: int) -> HttpResponse:
    credential = _fetch_credential(request, pk)
    with reporting_outcome(request, f"Credential {credential.name} is deleted."):
        delete_credential(principal_of(request), credential)
    return redirect("credentials")


def _fetch_credential(request: HttpRequest, pk: int) -> Credential:
    """Credentials are addressed by id, because a personal credential can have the name of a shared one."""
    return get_object_or_404(Credential.objects.visible_to(principal_of(request)), pk=pk)
