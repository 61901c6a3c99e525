"""The administrator's pages for signing in: providers, the allow-list and passwords."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.http import require_POST

from core.http.form_fields import MultilineField, SecretField, TextField, WordListField, YesNoField
from tenants.api.security import AccessSerializer, ProviderSerializer
from tenants.auth.callers import principal_of
from tenants.auth.principal import Principal
from tenants.auth.sso import discovery
from tenants.models import Installation, Provider
from tenants.services.access import save_access
from tenants.services.last_administrator import SignInAbility, best_sign_in_ability
from tenants.services.providers import delete_provider, save_provider
from tenants.services.saving import SaveMode
from tenants.services.secrets import store_form_secret
from tenants.specs.accounts import AccessSpec, ProviderSpec
from tenants.views.edit_page import handle_edit_form
from tenants.views.forms import SpecForm, handle_form
from turnwell.errors import Refusal

_ADMINISTRATOR_ACTION = "change how people sign in"


class AccessForm(SpecForm):
    allow = WordListField("Allowed address ranges", "One to a line. Empty: any address.", example="192.0.2.0/24")
    session_lifetime = TextField("A sign-in lasts", "A person's groups are read again at every sign-in.", example="1d")
    keys_lapse_after = TextField(
        "Tokens lapse after",
        "This long without a sign-in through SSO, or never. The next sign-in revives the tokens.",
        example="30d",
    )
    passwords = YesNoField("Passwords", "For people whose domain has no provider.")
    require_totp = YesNoField("A second factor with every password")


class ProviderForm(SpecForm):
    PROTOCOL_FIELDS = {
        "oidc": ("client_id", "secret_value", "scopes", "audience", "trust_email", "userinfo", "end_session"),
        "saml": ("sso_url", "certificate"),
    }

    name = TextField(
        "Name", "Letters, digits, - and _. It is part of the address that you give the provider.", required=True
    )
    title = TextField("Title")
    domains = WordListField(
        "Email domains", "People with these addresses are sent to it.", example="example.com", rows=2
    )
    issuer = TextField("Issuer", "Exactly as the provider gives it. For SAML, its entity id.", code=True)
    client_id = TextField("Client id", code=True)
    secret_value = SecretField("Client secret", "None is stored. Only a public client needs none.")
    sso_url = TextField("Sign-in address", "Its HTTP-Redirect binding.", code=True)
    certificate = MultilineField("Signing certificate", "In PEM.", rows=5)
    scopes = WordListField("Scopes", example="openid profile email", rows=2)
    groups_claim = TextField("Groups claim", example="groups", code=True)
    subject_claim = TextField(
        "Subject claim", "Empty: sub, or the NameID. It must never change or be reused.", code=True
    )
    email_claim = TextField("Email claim", "Empty: the usual one.", code=True)
    uid_claim = TextField("UID claim", "Their workloads run as this user.", example="uidNumber", code=True)
    gid_claim = TextField("GID claim", example="gidNumber", code=True)
    gids_claim = TextField("Further GIDs claim", "A list of numbers.", code=True)
    audience = TextField("API audience", "The API takes access tokens that are meant for this. Empty: none.", code=True)
    trust_email = YesNoField("Trust addresses that are not marked as verified", "Only if people cannot set their own.")
    userinfo = YesNoField("Ask the userinfo endpoint", initial="true")
    end_session = YesNoField("Signing out here also signs out there")

    def __init__(self, request: HttpRequest, provider: Provider | None, kind: str) -> None:
        super().__init__(request, dict(ProviderSerializer(provider).data) if provider else {})
        self.kind = kind
        if provider and provider.client_secret:
            stored = f"One is stored, encrypted, since {provider.client_secret.changed_at:%Y-%m-%d}."
            self.fields["secret_value"].help_text = f"{stored} Empty: it stays as it is."
        other_kind = "saml" if kind == "oidc" else "oidc"
        for name in self.PROTOCOL_FIELDS[other_kind]:
            del self.fields[name]

    def document(self) -> dict[str, Any]:
        document = super().document() | {"kind": self.kind}
        document.pop("secret_value", None)
        return document


def security_settings(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    principal.require_administrator(_ADMINISTRATOR_ACTION)

    def save(document: dict[str, Any]) -> HttpResponse:
        save_access(principal, AccessSpec.parse(document))
        messages.success(request, "The settings are saved.")
        return redirect("security")

    form = AccessForm(request, dict(AccessSerializer(Installation.objects.get()).data))
    form.merge_concurrent_edits()
    context = {
        "providers": Provider.objects.order_by("pk"),
        "needs_a_link": best_sign_in_ability() is SignInAbility.NONE,
    }
    return handle_form(request, form, save, "tenants/security.html", **context)


def edit_provider(request: HttpRequest, name: str = "", kind: str = "") -> HttpResponse:
    principal = principal_of(request)
    principal.require_administrator(_ADMINISTRATOR_ACTION)
    provider = Provider.objects.all().fetch(name) if name else None
    form = ProviderForm(request, provider, provider.kind if provider else kind)

    def save(principal: Principal, spec: ProviderSpec, mode: SaveMode) -> Provider:
        saved = save_provider(principal, spec, mode)
        value = form.cleaned_data.get("secret_value")
        if value:
            secret_name = store_form_secret(principal, value, saved.client_secret, f"sso-{saved.name}")
            save_provider(principal, ProviderSpec(name=saved.name, client_secret=secret_name), SaveMode.UPDATE)
        return saved

    return handle_edit_form(
        request, form, provider, noun="provider", spec_class=ProviderSpec, save=save, back=reverse("security")
    )


@require_POST
def act_on_provider(request: HttpRequest, name: str, action: str) -> HttpResponse:
    principal = principal_of(request)
    principal.require_administrator(_ADMINISTRATOR_ACTION)
    provider = Provider.objects.all().fetch(name)
    try:
        if action == "delete":
            delete_provider(principal, provider)
            messages.success(request, f"Provider {name} is deleted.")
        else:
            messages.success(request, discovery.check_provider(provider))
    except Refusal as refusal:
        messages.error(request, refusal.detail)
    return redirect("security")
