"""The pages that start a pool's test, and follow it."""

from typing import Any
from urllib.parse import urlencode

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from core.http.form_fields import SelectField, TextField, WordListField
from portal.models import PoolTest
from portal.pooltest import own_project
from portal.pooltest.services import cancel_pool_test, start_pool_test
from portal.pooltest.specs import MAX_NODES, PoolTestSpec
from quotas.models import Pool
from tenants.auth.callers import principal_of
from tenants.models import Scope
from tenants.models.owned import distinct_names
from tenants.views.forms import SpecForm, handle_form
from tenants.views.refusals import reporting_outcome
from workloads.models import Environment

_EARLIER_TESTS_SHOWN = 10


class PoolTestForm(SpecForm):
    project = SelectField(
        "Project", "The workloads run in its namespace, with its registry logins, and count as its usage."
    )
    nccl = SelectField(
        "NCCL tests",
        "They pull the environment's image, and take whole nodes that are idle.",
        [("", "Yes"), ("false", "No")],
    )
    environment = SelectField(
        "Environment", "Its image needs all_reduce_perf. Across nodes, it also needs mpirun and sshd."
    )
    nodes = WordListField(
        "Nodes", f"Up to {MAX_NODES}. Without any, the {MAX_NODES} that were measured longest ago.", rows=2
    )
    storage_class = TextField("Storage class", "Without one, that of the pool's home folders.", code=True)
    queue_timeout = TextField("Queue timeout", "How long each workload may wait for its turn.", example="10m")

    def __init__(self, request: HttpRequest, pool: Pool) -> None:
        super().__init__(request)
        projects = Scope.objects.projects().open().filter(quotas__pool=pool).exclude(name=own_project.NAME)
        self.fields["project"].widget.choices = [
            ("", f"{own_project.NAME}, which Turnwell makes"),
            *((name, name) for name in projects.order_by("name").values_list("name", flat=True)),
        ]
        environments = Environment.objects.shared().filter(scope__archived=False).select_related("scope")
        self.fields["environment"].widget.choices = [
            ("", "Chosen by its image"),
            *((name, name) for name in sorted(distinct_names(list(environments)))),
        ]


def new_test(request: HttpRequest, name: str) -> HttpResponse:
    """The button on a pool's page posts here with no field, and so gets the defaults."""
    principal = principal_of(request)
    principal.require_administrator("test a pool")
    pool = Pool.objects.visible_to(principal).fetch(name)

    def start(document: dict[str, Any]) -> HttpResponse:
        test, is_new = start_pool_test(principal, PoolTestSpec.parse(document | {"pool": pool.name}))
        if not is_new:
            messages.success(request, "The pool is being tested already.")
        return redirect(test.url)

    earlier = PoolTest.objects.visible_to(principal).filter(pool=pool).with_related().with_checks().order_by("-pk")
    form = PoolTestForm(request, pool)
    return handle_form(request, form, start, "pooltest/new.html", pool=pool, earlier=earlier[:_EARLIER_TESTS_SHOWN])


def test_page(request: HttpRequest, pk: str) -> HttpResponse:
    test = _fetch(request, pk)
    checks = list(test.checks.all())
    node_checks = [check for check in checks if check.node]
    context = {
        "test": test,
        "pool": test.pool,
        "pool_checks": [check for check in checks if not check.node],
        "node_checks": sorted(node_checks, key=lambda check: check.state != check.State.FAILED),
        "same_options": _options_as_query(test),
        "fastest": max((check.bus_bandwidth or 0 for check in node_checks), default=0),
    }
    return render(request, "pooltest/detail.html", context)


@require_POST
def cancel(request: HttpRequest, pk: str) -> HttpResponse:
    test = _fetch(request, pk)
    with reporting_outcome(request, "The test is cancelled."):
        cancel_pool_test(principal_of(request), test)
    return redirect(test.url)


def _options_as_query(test: PoolTest) -> str:
    """Fills the form in for the same test again. What came from the pool is left to the pool, which may be mended."""
    options = {
        "project": test.project.name if test.is_project_chosen else "",
        "environment": test.environment,
        "nodes": " ".join(test.nodes),
    }
    return urlencode({field: value for field, value in options.items() if value})


def _fetch(request: HttpRequest, pk: str) -> PoolTest:
    principal = principal_of(request)
    principal.require_administrator("see a pool's tests")
    return get_object_or_404(PoolTest.objects.visible_to(principal).with_related().with_checks(), pk=pk)
