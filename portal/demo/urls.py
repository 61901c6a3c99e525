"""Production's routes, and the demo's page for switching accounts."""

from django.urls import path

from portal import urls
from portal.demo.accounts import switch_account

handler400 = urls.handler400
handler404 = urls.handler404
handler500 = urls.handler500

urlpatterns = [*urls.urlpatterns, path("demo/accounts/", switch_account, name="demo-accounts")]
