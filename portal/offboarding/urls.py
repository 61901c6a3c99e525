from django.urls import path, re_path

from core.http.routes import ID
from portal.offboarding import api as leaving
from portal.offboarding.views import account_page, end_access, leaving_page, person_page

api = [
    path("people/<str:email>/belongings/", leaving.Belongings.as_view()),
    path("people/<str:email>/hand-over/", leaving.HandOver.as_view()),
    path("people/<str:email>/stop/", leaving.Stop.as_view()),
    path("people/<str:email>/end-access/", leaving.EndAccess.as_view()),
]
pages = [
    path("account/", account_page, name="account"),
    re_path(f"^people/{ID}/$", person_page, name="person"),
    re_path(f"^people/{ID}/end-access/$", end_access, name="person-end-access"),
    re_path(f"^people/{ID}/leaving/$", leaving_page, name="person-leaving"),
]
