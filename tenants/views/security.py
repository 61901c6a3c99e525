"""The administrator's pages for signing in: providers, the allow-list and passwords."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from tenants.api.security import AccessSerializer, ProviderSerializer
from tenants.auth.callers import principal_of
from tenants.auth.principal import Principal
from tenants.auth.sso import discovery
from tenants.models import Installation, Provider
from tenants.services.access import save_access
from tenants.services.lockout import WayIn, best_way_in
from tenants.services.providers import delete_provider, save_provider
from tenants.services.saving import Saving
from tenants.services.secrets import keep_secret
from tenants.specs.accounts import AccessSpec, ProviderSpec
from tenants.views.edit_page import edit_page
from tenants.views.forms import Lines, Secret, SpecForm, Text, Words, YesNo, form_page
from turnwell.errors import Refusal

_WHY = "change how people sign in"


class AccessForm(SpecForm):
    allow = Words("Allowed address ranges", "One to a line. Empty: any address.", example="192.0.2.0/24")
    session_lifetime = Text("A sign-in lasts", "Groups are read again at each.", example="1d")
    keys_lapse_after = Text(
        "Tokens lapse after",
        "So long without a sign-in through SSO, or never. The next sign-in revives them.",
        example="30d",
    )
    passwords = YesNo("Passwords", "For people whose domain has no provider.")
    require_totp = YesNo("A second factor with every password")


class ProviderForm(SpecForm):
    ONLY = {
        "oidc": ("client_id", "secret_value", "scopes", "audience", "trust_email", "userinfo", "end_session"),
        "saml": ("sso_url", "certificate"),
    }

    name = Text(
        "Name", "Letters, digits, - and _. It is part of the address that you give the provider.", required=True
    )
    title = Text("Title")
    domains = Words("Email domains", "People with these addresses are sent to it.", example="example.com", rows=2)
    issuer = Text("Issuer", "Exactly as the provider gives it. For SAML, its entity id.", code=True)
    client_id = Text("Client id", code=True)
    secret_value = Secret("Client secret", "None is stored. Only a public client needs none.")
    sso_url = Text("Sign-in address", "Its HTTP-Redirect binding.", code=True)
    certificate = Lines("Signing certificate", "In PEM.", rows=5)
    scopes = Words("Scopes", example="openid profile email", rows=2)
    groups_claim = Text("Groups claim", example="groups", code=True)
    subject_claim = Text("Subject claim", "Empty: sub, or the NameID. It must never change or be reused.", code=True)
    email_claim = Text("Email claim", "Empty: the usual one.", code=True)
    uid_claim = Text("UID claim", "Their workloads run as this user.", example="uidNumber", code=True)
    gid_claim = Text("GID claim", example="gidNumber", code=True)
    gids_claim = Text("Further GIDs claim", "A list of numbers.", code=True)
    audience = Text("API audience", "The API takes access tokens that are meant for this. Empty: none.", code=True)
    trust_email = YesNo("Trust addresses that are not marked as verified", "Only if people cannot set their own.")
    userinfo = YesNo("Ask the userinfo endpoint", initial="true")
    end_session = YesNo("Signing out here also signs out there")

    def __init__(self, request: HttpRequest, provider: Provider | None, kind: str) -> None:
        super().__init__(request, dict(ProviderSerializer(provider).data) if provider else {})
        self.kind = kind
        if provider and provider.client_secret:
            stored = f"One is stored, encrypted, since {provider.client_secret.changed_at:%Y-%m-%d}."
            self.fields["secret_value"].help_text = f"{stored} Empty: it stays as it is."
        for name in self.ONLY["saml" if kind == "oidc" else "oidc"]:
            del self.fields[name]

    def document(self) -> dict[str, Any]:
        document = super().document() | {"kind": self.kind}
        document.pop("secret_value", None)
        return document


def security_page(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    principal.require_administrator(_WHY)

    def act(document: dict[str, Any]) -> HttpResponse:
        save_access(principal, AccessSpec.parse(document))
        messages.success(request, "The settings are saved.")
        return redirect("security")

    form = AccessForm(request, dict(AccessSerializer(Installation.objects.get()).data))
    form.keep_others_changes()
    context = {"providers": Provider.objects.order_by("pk"), "needs_a_link": best_way_in() is WayIn.NONE}
    return form_page(request, form, act, "tenants/security.html", **context)


def edit_provider(request: HttpRequest, name: str = "", kind: str = "") -> HttpResponse:
    principal = principal_of(request)
    principal.require_administrator(_WHY)
    provider = Provider.objects.all().fetch(name) if name else None
    form = ProviderForm(request, provider, provider.kind if provider else kind)

    def save(principal: Principal, entry: ProviderSpec, saving: Saving) -> Provider:
        saved = save_provider(principal, entry, saving)
        if value := form.cleaned_data.get("secret_value"):
            held = keep_secret(principal, value, saved.client_secret, f"sso-{saved.name}")
            save_provider(principal, ProviderSpec(name=saved.name, client_secret=held), Saving.UPDATE)
        return saved

    return edit_page(request, form, provider, noun="provider", entry=ProviderSpec, save=save, back="/security/")


@require_POST
def act_on_provider(request: HttpRequest, name: str, action: str) -> HttpResponse:
    principal = principal_of(request)
    principal.require_administrator(_WHY)
    provider = Provider.objects.all().fetch(name)
    try:
        if action == "delete":
            delete_provider(principal, provider)
        messages.success(request, f"Provider {name} is deleted." if action == "delete" else discovery.check(provider))
    except Refusal as refusal:
        messages.error(request, refusal.detail)
    return redirect("security")
