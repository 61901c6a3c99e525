"""The app's routes, which `portal.urls` includes."""

from django.urls import path, re_path
from rest_framework.routers import SimpleRouter

from core.http.routes import BRANCH, ID, NAME
from tenants.api.audit import AuditViewSet
from tenants.api.members import GrantViewSet, RoleViewSet, WhoCanView
from tenants.api.people import MeView, PersonViewSet
from tenants.api.security import AccessView, LoginTokenView, LoginView, ProviderViewSet, SecretViewSet
from tenants.api.tokens import ServiceAccountViewSet, TokenViewSet
from tenants.auth.sso import views as sso
from tenants.views import account, audit, members, people, roles, rosters, security, service_accounts, sign_in, tokens

_router = SimpleRouter()
_router.register("people", PersonViewSet, basename="api-people")
_router.register("grants", GrantViewSet, basename="api-grants")
_router.register("service-accounts", ServiceAccountViewSet, basename="api-service-accounts")
_router.register("tokens", TokenViewSet, basename="api-tokens")
_router.register("roles", RoleViewSet, basename="api-roles")
_router.register("providers", ProviderViewSet, basename="api-providers")
_router.register("secrets", SecretViewSet, basename="api-secrets")
_router.register("audit", AuditViewSet, basename="api-audit")

api = [
    *_router.urls,
    path("me/", MeView.as_view()),
    path("who-can/", WhoCanView.as_view()),
    path("access/", AccessView.as_view()),
    path("login/", LoginView.as_view()),
    path("login/token/", LoginTokenView.as_view()),
]
pages = [
    path("sign-in/", sign_in.sign_in, name="sign-in"),
    path("sign-out/", sign_in.sign_out, name="sign-out"),
    path("new/member/", members.add_member, name="new-member"),
    path("new/roster/", rosters.import_roster_page, name="new-roster"),
    path("new/service-account/", members.add_service_account, name="new-service-account"),
    re_path(f"^members/{ID}/remove/$", members.remove_member, name="member-remove"),
    path("tokens/", tokens.token_list, name="tokens"),
    re_path(f"^tokens/{ID}/revoke/$", tokens.revoke_token, name="token-revoke"),
    path("service-accounts/", service_accounts.service_account_list, name="service-accounts"),
    re_path(
        f"^service-accounts/{NAME}/delete/$", service_accounts.delete_service_account, name="service-account-delete"
    ),
    re_path(f"^service-accounts/{NAME}/tokens/$", tokens.token_list, name="service-account-tokens"),
    re_path(f"^service-accounts/{NAME}/tokens/{ID}/revoke/$", tokens.revoke_token, name="service-account-token-revoke"),
    path("account/password/", account.set_password, name="password"),
    path("login/", account.allow_login, name="login"),
    path("people/", people.people_list, name="people"),
    re_path(
        f"^people/{ID}/(?P<action>activate|deactivate|reset|link|invite|delete)/$",
        people.act_on_person,
        name="person-action",
    ),
    path("roles/", roles.role_list, name="roles"),
    path("new/role/", roles.edit_role, name="new-role"),
    path("roles/<name>/edit/", roles.edit_role, name="role-edit"),
    path("roles/<name>/delete/", roles.remove_role, name="role-delete"),
    path("organisation/access/", roles.role_holder_list, name="organisation-access"),
    re_path(f"^{BRANCH}s/{NAME}/access/$", roles.role_holder_list, name="branch-access"),
    path("security/", security.security_settings, name="security"),
    re_path("^new/provider/(?P<kind>oidc|saml)/$", security.edit_provider, name="new-provider"),
    path("providers/<name>/edit/", security.edit_provider, name="provider-edit"),
    re_path(f"^providers/{NAME}/(?P<action>check|delete)/$", security.act_on_provider, name="provider-action"),
    path("audit/", audit.audit_log, name="audit"),
    path("audit/export/", audit.audit_export, name="audit-export"),
    # django-allauth finds these by their names, and passes their arguments by name.
    path("sso/<provider_id>/callback/", sso.oidc_callback, name="openid_connect_callback"),
    path("sso/<organization_slug>/acs/", sso.saml_acs, name="saml_acs"),
    path("sso/<organization_slug>/acs/finish/", sso.saml_finish, name="saml_finish_acs"),
    path("sso/<organization_slug>/metadata/", sso.saml_metadata, name="saml_metadata"),
    path("sso/<organization_slug>/sls/", sso.saml_logout, name="saml_sls"),
]
