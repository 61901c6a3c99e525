from django.urls import path, re_path

from quotas.api import sitewide
from quotas.api.prices import PriceHistory
from quotas.api.temporary import TemporaryQuotas
from quotas.pages import loans, requests, temporary

_ID = "(?P<pk>[0-9]{1,18})"

api = [
    path("prices/", sitewide.Prices.as_view()),
    path("prices/history/", PriceHistory.as_view({"get": "list"})),
    re_path(f"^prices/history/{_ID}/$", PriceHistory.as_view({"get": "retrieve", "delete": "destroy"})),
    path("temporary-quotas/", TemporaryQuotas.as_view({"get": "list", "post": "create"})),
    re_path(f"^temporary-quotas/{_ID}/$", TemporaryQuotas.as_view({"get": "retrieve"})),
    re_path(f"^temporary-quotas/{_ID}/end/$", TemporaryQuotas.as_view({"post": "end"})),
]
pages = [
    path("new/quota-request/", requests.new_request),
    re_path(f"^quota-requests/{_ID}/$", requests.request_page),
    re_path(f"^quota-requests/{_ID}/(?P<action>approve|reject|cancel)/$", requests.act_on_request),
    path("new/temporary-quota/", temporary.new_temporary_quota),
    re_path(f"^temporary-quotas/{_ID}/end/$", temporary.end_temporary_quota),
    path("new/loan/", loans.new_loan),
    re_path(f"^loans/{_ID}/end/$", loans.give_back),
]
