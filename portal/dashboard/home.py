"""A researcher's home page."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from experiments.models import Experiment
from portal.dashboard.page import dashboard
from tenants.auth.callers import principal_of
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models.owned import distinct_names
from workloads.models import Template
from workloads.models.relations import prefetch_relations
from workloads.scheduling.queue_positions import QueuePositions
from workloads.selectors.offers import offers_in, suggested_projects
from workloads.specs.states import FINAL
from workloads.views.workloads import visible_workloads

UNFINISHED_SHOWN = 12
ENDED_SHOWN = 5


def front_page(request: HttpRequest) -> HttpResponse:
    return home(request) if starts_at_home(principal_of(request)) else dashboard(request)


def starts_at_home(principal: Principal) -> bool:
    return principal.can_somewhere(Permission.SUBMIT) and not principal.can_somewhere(Permission.ORGANISE)


def home(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    own = visible_workloads(request).filter(requester=principal.account, group=None).order_by("-pk")
    unfinished, projects = list(own.unfinished()[: UNFINISHED_SHOWN + 1]), suggested_projects(principal)
    prefetch_relations(unfinished)
    experiments = Experiment.objects.visible_to(principal).filter(requester=principal.account).exclude(state__in=FINAL)
    offers = offers_in(principal, projects)
    templates = Template.objects.visible_to(principal).select_related("scope").order_by("name", "pk")
    context = {
        "unfinished": unfinished[:UNFINISHED_SHOWN],
        "has_more": len(unfinished) > UNFINISHED_SHOWN,
        "ended": own.filter(ended_at__isnull=False)[:ENDED_SHOWN],
        "experiments": experiments.with_related().order_by("-pk")[:ENDED_SHOWN],
        "standings": QueuePositions(),
        "offers": offers,
        "has_projects": bool(projects),
        "templates": distinct_names(list(templates))[:8],
        "warnings": dict.fromkeys(each.budget.sentence for each in offers if each.budget and each.budget.state != "ok"),
    }
    return render(request, "portal/home.html", context)
