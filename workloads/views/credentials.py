"""The list of credentials, and their form."""

from typing import Any, NamedTuple

from django import forms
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
from workloads.views.catalog import PersonalOrSharedForm

_KEPT = "Empty: it stays as it is."
_ROWS = "rows"  # where the fields of stored variables land in the document, which then gets their changes instead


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


class _VariableRow(NamedTuple):
    """The fields for one stored variable. They are named after it, so that a typed value can reach no other."""

    name: str
    value: str
    remove: str


def _row_of(variable: str) -> _VariableRow:
    return _VariableRow(f"variable:{variable}", f"value:{variable}", f"remove:{variable}")


class CredentialForm(PersonalOrSharedForm):
    aliases = {**PersonalOrSharedForm.aliases, "values": "variable"}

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
        self.variables: list[str] = credential.variables if credential else []
        # Only a data source uses a Git login, and data sources are shared.
        self.offer_scopes(credential, personal_label="" if kind == "git" else "Only your own workloads")
        kind_fields = KINDS[kind].fields
        wanted = {"name", "title", "scope", *kind_fields}
        self.fields = {name: field for name, field in self.fields.items() if name in wanted}
        if kind == "ngc":
            self.fields["password"].label = "API key"
        kept = _KEPT if credential and kind != "env" else ""
        self.fields[kind_fields[-1]].help_text = f"Stored encrypted, and never shown again. {kept}".strip()
        for variable in self.variables:
            self._add_row(variable)

    def _add_row(self, variable: str) -> None:
        row = _row_of(variable)
        self.fields[row.name] = TextField("Name", code=True, initial=variable)
        self.fields[row.value] = MultilineSecretField("New value", _KEPT)
        self.fields[row.remove] = TextField("Remove", widget=forms.CheckboxInput)
        for name in row:
            self.fields[name].path = _ROWS
        self.aliases = {**self.aliases, f"rename.{variable}": row.name}

    def clean(self) -> None:
        super().clean()
        if self.kind != "env":
            return
        name = self.cleaned_data.get("variable")
        value = self.cleaned_data.get("value")
        if name and not value and "value" not in self.errors:
            self.add_error("value", f"Give the value of {name}.")
        if value and not name:
            self.add_error("variable", "Name the variable that this value is for.")
        for key, typed in self.data.items():
            prefix, _, variable = key.partition(":")
            is_changed = typed != variable if prefix == "variable" else prefix == "value" and bool(typed)
            if variable and is_changed and variable not in self.variables:
                self.add_error(None, f"Somebody has renamed or removed {variable} since you opened the form.")

    def document(self) -> dict[str, Any]:
        document = super().document() | {"kind": self.kind}
        document.pop(_ROWS, None)
        if self.kind == "env":
            del document["variable"], document["value"]
            document |= self._changes_to_variables()
        return document

    def _changes_to_variables(self) -> dict[str, Any]:
        typed = self.cleaned_data
        renames = {}
        values: dict[str, str | None] = {}
        for variable in self.variables:
            row = _row_of(variable)
            if self.data.get(row.remove):
                values[variable] = None
                continue
            new_name = typed[row.name] or variable
            if new_name != variable:
                renames[variable] = new_name
            if typed[row.value]:
                values[new_name] = typed[row.value]
        if typed["variable"]:
            values[typed["variable"]] = typed["value"]
        return {"rename": renames or None, "values": values or None}

    # The template calls the methods below.

    def other_fields(self) -> list[forms.BoundField]:
        return [self[name] for name in ("title", "scope") if name in self.fields]

    def variable_rows(self) -> list[tuple[str, list[forms.BoundField]]]:
        return [(variable, [self[name] for name in _row_of(variable)]) for variable in self.variables]


def credential_list(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    credentials = Credential.objects.visible_to(principal).select_related("scope", "owner")
    sorts = NAME_AND_SCOPE_SORTS | {"changed": ["changed_at"]}
    page = sorted_page(request, apply_search(request, credentials, "name", "title"), sorts, "name")
    may_manage = principal.can_somewhere(Permission.MANAGE_CATALOG)
    may_submit = principal.can_somewhere(Permission.SUBMIT)
    context = page | {
        "rows": [(credential, may_change(principal, credential)) for credential in page["rows"]],
        "may_share": may_manage,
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
        template="workloads/credential_variables.html" if form.variables else "form.html",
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
