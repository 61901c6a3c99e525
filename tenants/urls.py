from django.urls import path, re_path
from rest_framework.routers import SimpleRouter

from core.http.routes import BRANCH, ID, NAME
from tenants.api import audit as audit_api
from tenants.api import members as members_api
from tenants.api import security as security_api
from tenants.auth.sso import views as sso
from tenants.views import account, audit, members, people, roles, security, service_accounts, sign_in, tokens

_router = SimpleRouter()
for prefix, views in {
    "people": members_api.People,
    "grants": members_api.Grants,
    "service-accounts": members_api.ServiceAccounts,
    "tokens": members_api.Tokens,
    "roles": members_api.Roles,
    "providers": security_api.Providers,
    "secrets": security_api.Secrets,
    "audit": audit_api.Audit,
}.items():
    _router.register(prefix, views, basename=f"api-{prefix}")

api = [
    *_router.urls,
    path("me/", members_api.Me.as_view()),
    path("who-can/", members_api.WhoCan.as_view()),
    path("access/", security_api.Access.as_view()),
    path("login/", security_api.Login.as_view()),
    path("login/token/", security_api.LoginTokens.as_view()),
]
pages = [
    path("sign-in/", sign_in.sign_in, name="sign-in"),
    path("sign-out/", sign_in.sign_out, name="sign-out"),
    path("new/member/", members.add_member, name="new-member"),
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
    path("account/password/", account.password_page, name="password"),
    path("login/", account.allow_login, name="login"),
    path("people/", people.people_list, name="people"),
    re_path(
        f"^people/{ID}/(?P<action>activate|deactivate|reset|link|delete)/$", people.act_on_person, name="person-action"
    ),
    path("roles/", roles.role_list, name="roles"),
    path("new/role/", roles.edit_role, name="new-role"),
    path("roles/<name>/edit/", roles.edit_role, name="role-edit"),
    path("roles/<name>/delete/", roles.remove_role, name="role-delete"),
    path("organisation/access/", roles.access_page, name="organisation-access"),
    re_path(f"^{BRANCH}s/{NAME}/access/$", roles.access_page, name="branch-access"),
    path("security/", security.security_page, name="security"),
    re_path("^new/provider/(?P<kind>oidc|saml)/$", security.edit_provider, name="new-provider"),
    path("providers/<name>/edit/", security.edit_provider, name="provider-edit"),
    re_path(f"^providers/{NAME}/(?P<action>check|delete)/$", security.act_on_provider, name="provider-action"),
    path("audit/", audit.audit_log, name="audit"),
    path("audit/export/", audit.audit_export, name="audit-export"),
    # django-allauth finds these by their names, and by those of their parts.
    path("sso/<provider_id>/callback/", sso.oidc_callback, name="openid_connect_callback"),
    path("sso/<organization_slug>/acs/", sso.saml_acs, name="saml_acs"),
    path("sso/<organization_slug>/acs/finish/", sso.saml_finish, name="saml_finish_acs"),
    path("sso/<organization_slug>/metadata/", sso.saml_metadata, name="saml_metadata"),
    path("sso/<organization_slug>/sls/", sso.saml_logout, name="saml_sls"),
]
