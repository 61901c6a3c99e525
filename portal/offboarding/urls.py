"""The routes of offboarding, which `portal.urls` includes."""

from django.urls import path, re_path

from core.http.routes import ID
from portal.offboarding import views
from portal.offboarding.api import BelongingsView, EndAccessView, HandOverView, StopView

api = [
    path("people/<str:email>/belongings/", BelongingsView.as_view()),
    path("people/<str:email>/hand-over/", HandOverView.as_view()),
    path("people/<str:email>/stop/", StopView.as_view()),
    path("people/<str:email>/end-access/", EndAccessView.as_view()),
]
pages = [
    path("account/", views.own_account, name="account"),
    re_path(f"^people/{ID}/$", views.person_detail, name="person"),
    re_path(f"^people/{ID}/end-access/$", views.end_access, name="person-end-access"),
    re_path(f"^people/{ID}/leaving/$", views.offboard_person, name="person-leaving"),
]
