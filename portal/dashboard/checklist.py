"""The first-run checklist. Each step is done when what it makes exists, whoever made it and however."""

from dataclasses import dataclass
from functools import partial

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from core.db.shared_reads import shared_read
from portal.models import PoolTest
from portal.pooltest import own_project
from quotas.models import Node, Pool, Quota
from tenants.auth.callers import principal_of
from tenants.auth.principal import Principal
from tenants.models import Grant, Installation, Provider, Scope
from tenants.services.installation import change_installation
from tenants.specs.accounts import DEFAULT_DEPARTMENT
from workloads.models import Credential, DataSource, Environment, Preset


@dataclass(frozen=True)
class ChecklistStep:
    name: str
    title: str
    detail: str
    url: str
    done: bool


@dataclass(frozen=True)
class ChecklistProgress:
    next_step: ChecklistStep
    done_count: int
    total_count: int


def checklist_steps(principal: Principal) -> list[ChecklistStep]:
    principal.require_administrator("set the portal up")
    quotas = Quota.objects.filter(scope__archived=False, scope__has_ended=False).exclude(scope__name=own_project.NAME)
    first_pool = Pool.objects.in_use().order_by("pk").first()
    pools_detail = "A pool is a group of like nodes."
    if Node.objects.filter(pool=None).exists():
        pools_detail = "Accept or edit the pools that their labels suggest."
    department_url = reverse("new-branch", args=["department"])
    default_department = Scope.objects.departments().called(DEFAULT_DEPARTMENT).filter(archived=False).first()
    if default_department:
        department_url = reverse("branch-edit", args=["department", default_department.name])
    return [
        ChecklistStep(
            name="allow",
            title="Restrict access to your networks",
            detail="Calls from other addresses are then refused. The form does not let you lock yourself out.",
            url=reverse("security"),
            done=bool(Installation.objects.get().allow),
        ),
        ChecklistStep(
            name="sso",
            title="Connect your identity provider",
            detail="People then type their email, and are sent to your provider.",
            url=reverse("new-provider", args=["oidc"]),
            done=Provider.objects.exists(),
        ),
        ChecklistStep(
            name="pools",
            title="Group the nodes into pools",
            detail=pools_detail,
            url=reverse("new-pool" if settings.LOCAL_BACKEND else "pools"),
            done=Pool.objects.exists(),
        ),
        ChecklistStep(
            name="pool-test",
            title="Test a pool",
            detail="It shows that a pod starts there, sees its GPUs and can store its results, or else what to change.",
            url=reverse("new-pool-test", args=[first_pool.name]) if first_pool else reverse("pools"),
            done=PoolTest.objects.filter(state=PoolTest.State.PASSED).exists(),
        ),
        ChecklistStep(
            name="departments",
            title="Give a department its quota",
            detail="Start with the default one. Add others under Organisation.",
            url=department_url,
            done=quotas.filter(scope__kind=Scope.Kind.DEPARTMENT).exists(),
        ),
        ChecklistStep(
            name="projects",
            title="Create a project with a quota",
            detail="All work runs in a project, whose quota is part of its department's.",
            url=reverse("new-branch", args=["project"]),
            done=quotas.filter(scope__kind=Scope.Kind.PROJECT).exists(),
        ),
        ChecklistStep(
            name="roles",
            title="Give people or groups a role",
            detail="On a department or a project. They need not have signed in yet.",
            url=reverse("new-member"),
            done=Grant.objects.exclude(scope__kind=Scope.Kind.SITE).exists(),
        ),
        ChecklistStep(
            name="registry",
            title="Store a registry's login",
            detail="For private images. Nobody can read it back.",
            url=reverse("new-credential", args=["registry"]),
            done=Credential.objects.filter(kind=Credential.Kind.REGISTRY, owner=None).exists(),
        ),
        ChecklistStep(
            name="environments",
            title="Create an environment",
            detail="An image with its default command, for researchers to choose.",
            url=reverse("new-catalog-item", args=["environment"]),
            done=Environment.objects.shared().exists(),
        ),
        ChecklistStep(
            name="presets",
            title="Create a preset",
            detail="A named size, such as a whole node.",
            url=reverse("new-catalog-item", args=["preset"]),
            done=Preset.objects.shared().exists(),
        ),
        ChecklistStep(
            name="volumes",
            title="Create a shared volume",
            detail="For data sets and results. It can grow later.",
            url=reverse("new-data-source", args=["volume"]),
            done=DataSource.objects.filter(home_of=None).exclude(scope__name=own_project.NAME).exists(),
        ),
    ]


def checklist_progress(principal: Principal) -> ChecklistProgress | None:
    """The summary on an administrator's dashboard, or None if the checklist is hidden or complete."""
    if not principal.is_administrator:
        return None
    return shared_read("checklist", partial(_read_progress, principal))


def _read_progress(administrator: Principal) -> ChecklistProgress | None:
    if Installation.objects.get().hides_checklist:
        return None
    steps = checklist_steps(administrator)
    remaining = [step for step in steps if not step.done]
    if not remaining:
        return None
    return ChecklistProgress(remaining[0], done_count=len(steps) - len(remaining), total_count=len(steps))


def checklist(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    steps = checklist_steps(principal)
    if request.method == "POST":
        change_installation(principal, "checklist", hides_checklist="hide" in request.POST)
        return redirect("dashboard")
    context = {"steps": steps, "is_hidden": Installation.objects.get().hides_checklist}
    return render(request, "portal/checklist.html", context)
