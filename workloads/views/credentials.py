from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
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

_PERSONAL = "personal:"  # as `ScopeField` spells a place
# For each kind: what it is called, and its fields.
KINDS = {
    "env": ("secret variable", ("variable", "value")),
    "s3": ("S3 keys", ("access_key_id", "secret_access_key")),
    "registry": ("registry login", ("server", "username", "password")),
    "ngc": ("NGC key", ("password",)),
    "git": ("Git login", ("server", "username", "password")),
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
        shown = {}
        if credential:
            shown = {
                "title": credential.title,
                "server": credential.server,
                "scope": ScopeField.value_for(credential.scope),
            }
        super().__init__(request, shown)
        self.kind, self.credential, principal = kind, credential, principal_of(request)
        place, own = self.fields["scope"], KINDS[kind][1]
        place.offer(principal, Permission.MANAGE_CATALOG)
        if not credential and kind != "git":  # only a data source uses a Git login, and those are shared
            place.widget.choices = [
                (_PERSONAL, "Only your own workloads"),
                *(each for each in place.widget.choices if each[0]),
            ]
        wanted = {"name", "title", *own, *([] if credential and credential.owner_id else ["scope"])}
        self.fields = {name: field for name, field in self.fields.items() if name in wanted}
        if kind == "ngc":
            self.fields["password"].label = "API key"
        kept = " Empty: it stays as it is." if credential else ""
        self.fields[own[-1]].help_text = f"Stored encrypted, and never shown again.{kept}"
        if credential and kind == "env":
            self.fields["variable"].help_text = f"To add, or to replace. It has {', '.join(credential.variables)}."

    def document(self) -> dict[str, Any]:
        document = super().document()
        variable, value = document.pop("variable", None), document.pop("value", None)
        if value or (variable and not self.credential):
            document["values"] = {variable or "": value}
        is_personal = self.credential.is_personal if self.credential else self.cleaned_data["scope"] == _PERSONAL
        return document | {"kind": self.kind, "personal": is_personal}


def credential_list(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    rows = Credential.objects.visible_to(principal).select_related("scope", "owner")
    page = sorted_page(
        request,
        apply_search(request, rows, "name", "title"),
        NAME_AND_SCOPE_SORTS | {"changed": ["changed_at"]},
        "name",
    )
    manages, submits = (principal.can_somewhere(each) for each in (Permission.MANAGE_CATALOG, Permission.SUBMIT))
    context = page | {
        "rows": [(each, may_change(principal, each)) for each in page["rows"]],
        "kinds": [(kind, noun) for kind, (noun, _) in KINDS.items() if manages or (submits and kind != "git")],
    }
    return render(request, "workloads/credentials.html", context)


def edit_credential(request: HttpRequest, kind: str = "", pk: int = 0) -> HttpResponse:
    principal, credential = principal_of(request), _credential(request, pk) if pk else None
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
        back="/credentials/",
    )


@require_POST
def remove_credential(request: HttpRequest, pk: int) -> HttpResponse:
    credential = _credential(request, pk)
    with reporting_outcome(request, f"Credential {credential.name} is deleted."):
        delete_credential(principal_of(request), credential)
    return redirect("/credentials/")


def _credential(request: HttpRequest, pk: int) -> Credential:
    """By id, since a personal credential can have the name of a shared one."""
    return get_object_or_404(Credential.objects.visible_to(principal_of(request)), pk=pk)
