from datetime import timedelta

from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from events.models import Delivery, Webhook
from portal.monitoring.site import SiteMetrics
from quotas.models import Cluster, Node
from quotas.services.nodes import record_contact
from tenants.models import Scope
from workloads.models import Attempt, QueueEntry


def measured():
    (site := SiteMetrics()).measure_site()
    samples = [sample for metric in site.recent() for sample in metric.samples]
    return {" ".join([each.name.removeprefix("turnwell_"), *each.labels.values()]): each.value for each in samples}


def test_the_figures_are_those_of_the_site(cast, workers):
    for _ in range(4):  # the last would pass llm's limit
        cast.owner.submit(4)
    cast.owner.submit(8)
    workers.schedule()
    hour_ago = timezone.now() - timedelta(hours=1)
    QueueEntry.objects.update(since=hour_ago)
    Attempt.objects.filter(pk=Attempt.objects.first().pk).update(launched_at=hour_ago, admitted_at=hour_ago)
    Node.objects.filter(name="a40-1").update(ready=False)
    for name, error in ("well", ""), ("ill", "It answers 500."):
        hook = Webhook.objects.create(name=name, scope=Scope.objects.site(), error=error)
        Delivery.objects.create(webhook=hook, payload={}, due_at=hour_ago - timedelta(days=bool(error)))

    figures = measured()
    expected = {
        "workloads starting": 3,
        "workloads queued": 1,
        "workloads running": 0,
        "approvals_waiting": 1,
        "pool_capacity h100 GPU": 16,
        "pool_used h100 GPU": 12,
        "pool_queued h100 GPU": 4,
        "project_guaranteed h100 llm": 8,
        "project_used h100 llm": 12,
        "project_queued h100 llm": 4,
        "queue_workloads h100": 1,
        "queue_oldest_seconds a40": 0,
        "unlaunched_workloads h100": 2,
        "nodes h100 ready": 2,
        "nodes a40 not_ready": 1,
        "pool_short a40": 1,
        "cluster_up default": 1,
        "webhook_deliveries_pending": 2,
        "webhooks_failing": 1,
    }
    assert {name: figures[name] for name in expected} == expected
    assert figures["unlaunched_oldest_seconds h100"] < 3600 <= figures["queue_oldest_seconds h100"]
    assert 3600 <= figures["webhook_overdue_seconds"] < 86400

    record_contact(Cluster.objects.get(), "its API server takes no connection")
    assert measured()["cluster_up default"] == 0


def test_more_projects_and_workloads_take_no_more_queries(cast, workers):
    def queries():
        workers.schedule()
        with CaptureQueriesContext(connection) as captured:
            measured()
        return len(captured)

    cast.owner.submit()
    measured()
    few = queries()
    cast.admin.apply(projects=[{"name": f"p{n}", "department": "research", "quota": {"h100": {}}} for n in range(10)])
    for number in range(10):
        cast.admin.submit(project=f"p{number}")
    assert queries() <= few


def test_an_old_reading_is_not_served(cast):
    (site := SiteMetrics()).measure_site()
    assert site.recent()
    site.read_at -= timedelta(minutes=5)
    assert not site.recent()
