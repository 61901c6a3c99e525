"""The first-run checklist. Each step is done when what it makes exists, whoever made it and however."""

from dataclasses import dataclass

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from quotas.models import Node, Pool, Quota
from tenants.auth.callers import principal_of
from tenants.auth.principal import Principal
from tenants.models import Grant, Installation, Provider, Scope
from tenants.services.installation import change_installation
from tenants.specs.accounts import DEFAULT_DEPARTMENT
from workloads.models import Credential, DataSource, Environment, Preset


@dataclass(frozen=True)
class Step:
    name: str
    title: str
    detail: str
    url: str
    done: bool


def checklist_for(principal: Principal) -> list[Step]:
    principal.require_administrator("set the portal up")
    quotas, spare = Quota.objects.filter(scope__archived=False), Node.objects.filter(pool=None).exists()
    default = Scope.objects.departments().called(DEFAULT_DEPARTMENT).filter(archived=False).first()
    logins = Credential.objects.filter(kind=Credential.Kind.REGISTRY)
    return [
        Step(
            "allow",
            "Restrict access to your networks",
            "Calls from other addresses are then refused. The form does not let you lock yourself out.",
            "/security/",
            bool(Installation.objects.get().allow),
        ),
        Step(
            "sso",
            "Connect your identity provider",
            "People then type their email and choose Continue with SSO.",
            "/new/provider/oidc/",
            Provider.objects.exists(),
        ),
        Step(
            "pools",
            "Group the nodes into pools",
            "Accept or edit the pools that their labels suggest." if spare else "A pool is a group of like nodes.",
            "/new/pool/" if settings.LOCAL_BACKEND else "/pools/",
            Pool.objects.exists(),
        ),
        Step(
            "departments",
            "Give a department its quota",
            "Start with the default one. Add others under Organisation.",
            f"{default.url}edit/" if default else "/new/department/",
            quotas.filter(scope__kind=Scope.Kind.DEPARTMENT).exists(),
        ),
        Step(
            "projects",
            "Create a project with a quota",
            "All work runs in a project, whose quota is part of its department's.",
            "/new/project/",
            quotas.filter(scope__kind=Scope.Kind.PROJECT).exists(),
        ),
        Step(
            "roles",
            "Give people or groups a role",
            "On a department or a project. They need not have signed in yet.",
            "/new/member/",
            Grant.objects.exclude(scope__kind=Scope.Kind.SITE).exists(),
        ),
        Step(
            "registry",
            "Store a registry's login",
            "For private images. Nobody can read it back.",
            "/new/credential/registry/",
            logins.filter(owner=None).exists(),
        ),
        Step(
            "environments",
            "Create an environment",
            "An image with its default command, for researchers to choose.",
            "/new/environment/",
            Environment.objects.exists(),
        ),
        Step(
            "presets",
            "Create a preset",
            "A named size, such as a whole node.",
            "/new/preset/",
            Preset.objects.exists(),
        ),
        Step(
            "volumes",
            "Create a shared volume",
            "For data sets and results. It can grow later.",
            "/new/data-source/volume/",
            DataSource.objects.filter(home_of=None).exists(),
        ),
    ]


def checklist_to_show(principal: Principal) -> dict[str, object] | None:
    if not principal.is_administrator or Installation.objects.get().hides_checklist:
        return None
    steps = checklist_for(principal)
    left = [step for step in steps if not step.done]
    return {"next": left[0], "done": len(steps) - len(left), "of": len(steps)} if left else None


def checklist_page(request: HttpRequest) -> HttpResponse:
    steps = checklist_for(principal_of(request))
    if request.method == "POST":
        change_installation(principal_of(request), "checklist", hides_checklist="hide" in request.POST)
        return redirect("/dashboard/")
    return render(
        request, "portal/checklist.html", {"steps": steps, "is_hidden": Installation.objects.get().hides_checklist}
    )
