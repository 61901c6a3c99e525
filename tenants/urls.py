from django.urls import path, re_path
from rest_framework.routers import SimpleRouter

from tenants.api import members as members_api
from tenants.api import security as security_api
from tenants.pages import account, members, people, roles, security, service_accounts, sign_in, tokens
from tenants.sso import views as sso

_BRANCH = "(?P<kind>department|project)"
_NAME = "(?P<name>[^/]+)"
_ID = "(?P<pk>[0-9]{1,18})"

_router = SimpleRouter()
for prefix, views in {
    "people": members_api.People,
    "grants": members_api.Grants,
    "service-accounts": members_api.ServiceAccounts,
    "tokens": members_api.Tokens,
    "roles": members_api.Roles,
    "providers": security_api.Providers,
    "secrets": security_api.Secrets,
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
    path("new/member/", members.add_member),
    path("new/service-account/", members.add_service_account),
    re_path(f"^members/{_ID}/remove/$", members.remove_member),
    path("tokens/", tokens.token_list, name="tokens"),
    re_path(f"^tokens/{_ID}/revoke/$", tokens.revoke_token),
    path("service-accounts/", service_accounts.service_account_list),
    re_path(f"^service-accounts/{_NAME}/delete/$", service_accounts.delete_service_account),
    re_path(f"^service-accounts/{_NAME}/tokens/$", tokens.token_list),
    re_path(f"^service-accounts/{_NAME}/tokens/{_ID}/revoke/$", tokens.revoke_token),
    path("account/password/", account.password_page),
    path("login/", account.allow_login),
    path("people/", people.people_list),
    re_path(f"^people/{_ID}/(?P<action>activate|deactivate|reset|link|delete)/$", people.act_on_person),
    path("roles/", roles.role_list),
    path("new/role/", roles.edit_role),
    path("roles/<name>/edit/", roles.edit_role),
    path("roles/<name>/delete/", roles.remove_role),
    path("organisation/access/", roles.access_page),
    re_path(f"^{_BRANCH}s/{_NAME}/access/$", roles.access_page),
    path("security/", security.security_page, name="security"),
    re_path("^new/provider/(?P<kind>oidc|saml)/$", security.edit_provider),
    path("providers/<name>/edit/", security.edit_provider),
    re_path(f"^providers/{_NAME}/(?P<action>check|delete)/$", security.act_on_provider),
    # django-allauth finds these by their names, and by those of their parts.
    path("sso/<provider_id>/callback/", sso.oidc_callback, name="openid_connect_callback"),
    path("sso/<organization_slug>/acs/", sso.saml_acs, name="saml_acs"),
    path("sso/<organization_slug>/acs/finish/", sso.saml_finish, name="saml_finish_acs"),
    path("sso/<organization_slug>/metadata/", sso.saml_metadata, name="saml_metadata"),
    path("sso/<organization_slug>/sls/", sso.saml_logout, name="saml_sls"),
]
