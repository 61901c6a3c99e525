from django.urls import path, re_path

from portal.leaving import api as leaving
from portal.leaving.page import account_page, end_access, leaving_page, person_page

_ID = "(?P<pk>[0-9]{1,18})"

api = [
    path("people/<str:email>/belongings/", leaving.Belongings.as_view()),
    path("people/<str:email>/hand-over/", leaving.HandOver.as_view()),
    path("people/<str:email>/stop/", leaving.Stop.as_view()),
    path("people/<str:email>/end-access/", leaving.EndAccess.as_view()),
]
pages = [
    path("account/", account_page),
    re_path(f"^people/{_ID}/$", person_page),
    re_path(f"^people/{_ID}/end-access/$", end_access),
    re_path(f"^people/{_ID}/leaving/$", leaving_page),
]
