"""A researcher's home page: their own work, and what they can start now."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from experiments.models import Experiment
from portal.dashboard.overview import dashboard
from tenants.auth.callers import principal_of
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.selectors.ends import near_ends_for
from workloads.models.relations import prefetch_relations
from workloads.models.workloads import IS_TRIAL
from workloads.scheduling.queue_positions import QueuePositions
from workloads.selectors.catalog import first_templates
from workloads.selectors.listing import latest_retries
from workloads.selectors.offers import offers_in, suggested_projects
from workloads.selectors.storage_limits import StorageState, limits_of
from workloads.specs.states import FINAL
from workloads.views.workloads import visible_workloads

MAX_UNFINISHED = 12
MAX_ENDED = 5
MAX_EXPERIMENTS = 5
MAX_TEMPLATES = 8


def front_page(request: HttpRequest) -> HttpResponse:
    return home(request) if starts_at_home(principal_of(request)) else dashboard(request)


def starts_at_home(principal: Principal) -> bool:
    """Whether the front page is the home page. People who organise a department, or only read, get the dashboard."""
    return principal.can_somewhere(Permission.SUBMIT) and not principal.can_somewhere(Permission.ORGANISE)


def home(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    own_workloads = visible_workloads(request).without_tasks().filter(~IS_TRIAL, requester=principal.account)
    own_workloads = own_workloads.order_by("-pk")
    unfinished = list(own_workloads.unfinished()[: MAX_UNFINISHED + 1])
    prefetch_relations(unfinished)
    ended = list(own_workloads.filter(ended_at__isnull=False)[:MAX_ENDED])
    experiments = Experiment.objects.visible_to(principal).filter(requester=principal.account).exclude(state__in=FINAL)
    projects = suggested_projects(principal)
    offers = offers_in(principal, projects)
    low_budgets = [offer.budget for offer in offers if offer.budget and offer.budget.state != "ok"]
    above_ids = {scope_id for project in projects for scope_id in project.lineage}
    limits = limits_of(Scope.objects.filter(pk__in=above_ids, storage_limit__isnull=False))
    warnings = [budget.status_message for budget in low_budgets]
    warnings += [limit.status_message for limit in limits if limit.state is not StorageState.OK]
    context = {
        "unfinished": unfinished[:MAX_UNFINISHED],
        "has_more": len(unfinished) > MAX_UNFINISHED,
        "ended": ended,
        "retries": latest_retries(principal, ended),
        "experiments": experiments.with_related().order_by("-pk")[:MAX_EXPERIMENTS],
        "standings": QueuePositions(),
        "offers": offers,
        "near_ends": near_ends_for(principal),
        "has_projects": bool(projects),
        "templates": first_templates(principal, MAX_TEMPLATES),
        "warnings": dict.fromkeys(warnings),
    }
    return render(request, "portal/home.html", context)
