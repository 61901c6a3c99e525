from django.urls import path, re_path

from portal.leaving import api as leaving
from portal.leaving.page import leaving_page

_ID = "(?P<pk>[0-9]{1,18})"

api = [
    path("people/<str:email>/belongings/", leaving.Belongings.as_view()),
    path("people/<str:email>/hand-over/", leaving.HandOver.as_view()),
    path("people/<str:email>/stop/", leaving.Stop.as_view()),
]
pages = [
    re_path(f"^people/{_ID}/leaving/$", leaving_page),
]
