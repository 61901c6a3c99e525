from django.urls import include, path, re_path

from portal.overview import overview
from quotas.pages import branches, pools
from tenants.pages import audit, members, sign_in, tokens
from workloads.pages import catalog, submit, workloads
from workloads.usage import QuotaEffects

handler400 = "portal.errors.bad_request"
handler404 = "portal.errors.not_found"
handler500 = "portal.errors.server_error"

_BRANCH = "(?P<kind>department|project)"
_ITEM = "(?P<kind>environment|preset)"
_NAME = "(?P<name>[^/]+)"
_ID = "(?P<pk>[0-9]{1,18})"

urlpatterns = [
    path("api/v1/", include("portal.api")),
    path("", overview),
    path("sign-in/", sign_in.sign_in, name="sign-in"),
    path("sign-out/", sign_in.sign_out, name="sign-out"),
    path("workloads/", workloads.workload_list, name="workloads"),
    path("workloads/new/", submit.new_workload),
    path("workloads/<key>/", workloads.workload_page),
    path("workloads/<key>/logs/", workloads.workload_log),
    re_path(
        "^workloads/(?P<key>[^/]+)/(?P<action>approve|reject|revoke|cancel|pause|resume|retry|delete)/$", workloads.act
    ),
    path("approvals/", workloads.inbox, name="approvals"),
    path("organisation/", branches.branch_page),
    re_path(f"^{_BRANCH}s/{_NAME}/$", branches.branch_page),
    re_path(f"^{_BRANCH}s/{_NAME}/edit/$", branches.edit_branch, {"effects": QuotaEffects}),
    path("pools/", pools.pool_list),
    path("pools/<name>/edit/", pools.edit_pool),
    re_path(f"^{_ITEM}s/$", catalog.item_list),
    re_path(f"^{_ITEM}s/{_NAME}/edit/$", catalog.edit_item),
    re_path(f"^{_ITEM}s/{_NAME}/delete/$", catalog.remove_item),
    # Not under each kind's own path, where "new" could be somebody's name.
    re_path(f"^new/{_BRANCH}/$", branches.edit_branch, {"effects": QuotaEffects}),
    re_path(f"^new/{_ITEM}/$", catalog.edit_item),
    path("new/pool/", pools.edit_pool),
    path("new/member/", members.add_member),
    path("new/service-account/", members.add_service_account),
    re_path(f"^members/{_ID}/remove/$", members.remove_member),
    path("tokens/", tokens.token_list, name="tokens"),
    re_path(f"^tokens/{_ID}/revoke/$", tokens.revoke_token),
    path("audit/", audit.audit_log),
]
