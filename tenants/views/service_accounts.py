"""The list of service accounts. `members.py` creates one, and `tokens.py` shows its tokens."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from core.http.pagination import NAME_SORT, apply_search, sorted_page
from tenants.auth.callers import principal_of
from tenants.auth.credential_validity import CredentialValidity
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account
from tenants.services import members


def managed_service_account(principal: Principal, name: str) -> Account:
    account = Account.objects.visible_to(principal).services().filter(is_active=True).fetch(name, "service account")
    members.require_may_manage_service_account(principal, account)
    return account


def service_account_list(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    principal.require_somewhere(Permission.MANAGE_MEMBERS)
    accounts = Account.objects.services().filter(principal.where(Permission.MANAGE_MEMBERS, "made_in"), is_active=True)
    accounts = accounts.select_related("made_in", "made_by", "sponsor").prefetch_related("grants__scope")
    page = sorted_page(request, apply_search(request, accounts, "name", "title"), NAME_SORT)
    validity = CredentialValidity(page["rows"])
    page["rows"] = [(account, validity.why_account_stopped(account)) for account in page["rows"]]
    return render(request, "tenants/service_accounts.html", page)


@require_POST
def delete_service_account(request: HttpRequest, name: str) -> HttpResponse:
    principal = principal_of(request)
    account = managed_service_account(principal, name)
    members.delete_service_account(principal, account)
    messages.success(request, f"Service account {account.name} is deleted.")
    return redirect("service-accounts")
