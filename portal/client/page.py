from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from portal.client.wheel import client_wheel
from tenants.auth.callers import principal_of
from turnwell.errors import NotFound
from workloads.selectors.offers import projects_of


def client_page(request: HttpRequest) -> HttpResponse:
    wheel, projects = client_wheel(), projects_of(principal_of(request))
    context = {
        "version": wheel.version,
        "address": f"{settings.PUBLIC_URL}/cli/{wheel.name}",
        "project": projects[0].name if projects else "PROJECT",
    }
    return render(request, "portal/client.html", context)


@login_not_required  # pip cannot sign in, and this is only the project's own source
def download(request: HttpRequest, name: str) -> HttpResponse:
    if name != (wheel := client_wheel()).name:
        raise NotFound(f"This portal's client is another version. Copy the command from {settings.PUBLIC_URL}/cli/.")
    return HttpResponse(wheel.content, "application/zip", headers={"Content-Disposition": "attachment"})
