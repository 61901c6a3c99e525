"""The page that explains how to install the client, and the wheel's download."""

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse

from portal.client.wheel import client_wheel
from tenants.auth.callers import principal_of
from turnwell.errors import NotFound
from workloads.selectors.offers import suggested_projects


def client_instructions(request: HttpRequest) -> HttpResponse:
    wheel = client_wheel()
    projects = suggested_projects(principal_of(request))
    context = {
        "version": wheel.version,
        "address": settings.PUBLIC_URL + reverse("client-wheel", args=[wheel.name]),
        "project": projects[0].name if projects else "PROJECT",
    }
    return render(request, "portal/client.html", context)


@login_not_required  # pip cannot sign in, and the wheel holds only Turnwell's own source
def download_wheel(request: HttpRequest, name: str) -> HttpResponse:
    wheel = client_wheel()
    if name != wheel.name:
        instructions = settings.PUBLIC_URL + reverse("client")
        raise NotFound(f"This portal's client is another version. Copy the command from {instructions}.")
    return HttpResponse(wheel.content, content_type="application/zip", headers={"Content-Disposition": "attachment"})
