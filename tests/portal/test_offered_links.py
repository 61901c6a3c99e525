"""No link or button that a page offers leads to an error, for any role, on a site with a past."""

import time

import pytest

from events.services.publishing import publish_events
from tenants.auth.sessions import SIGNED_IN_AT
from tests.portal.who_may import EXPERIMENT, LOAN
from tests.support.cast import Caller
from tests.support.crawling import Crawl
from tests.support.experiments import Inside, trials
from workloads.models import Checkpoint

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]

ROLES = "admin", "head", "lead", "owner", "teammate", "viewer", "outsider", "finance", "newcomer"
# These buttons are there for whoever may use them, and their answer names what must be done first.
GUARDS = "cannot be deleted, because that would break: workload", "still holds", "the only administrator"
CATALOG = "environments", "presets", "templates"


def failed(cast, workers, **fields):
    key = cast.owner.submit(command=["false"], max_restarts=0, **fields)
    workers.until(key, "failed")
    return key


def archive_things(cast, workers):
    """A department, its project and their pool, each with work and usage."""
    quota = {"retired": {"guaranteed": 4}}
    members = [{"email": "owner@test.example", "role": "researcher"}]
    members += [{"email": "lead@test.example", "role": "project-admin"}]
    cast.admin.apply(
        pools=[{"name": "retired", "nodes": 1, "node": {"gpus": 8, "cpu": 64, "memory": "512Gi"}}],
        departments=[
            {"name": "research", "quota": quota | {"h100": {"guaranteed": 13}, "a40": {"guaranteed": 8}}},
            {"name": "closed", "parent": "research", "quota": quota},
        ],
        projects=[{"name": "finished", "department": "closed", "quota": quota, "members": members}],
        **{kind: [{"name": "left", "project": "finished"}] for kind in CATALOG},
    )
    failed(cast, workers, project="finished", environment="left")
    more = {"project": "finished", "pool": "retired", "more": 1, "justification": "Why not"}
    cast.lead.expect(201, "POST", "quota-requests/", more)
    publish_events()
    cast.admin.apply(departments=[{"name": "closed", "archived": True}], pools=[{"name": "retired", "archived": True}])


def delete_things(cast, workers):
    """Each leaves something behind that names it: a workload, a notification, a model or the audit log."""
    cast.admin.apply(
        **{kind: [{"name": "gone", "project": "llm"}] for kind in CATALOG},
        projects=[{"name": "mistake", "department": "research"}],
        people=[{"email": "leaver@test.example", "roles": [{"role": "researcher", "project": "llm"}]}],
    )
    secret = {"name": "gone", "project": "llm", "kind": "env", "values": {"KEY": "value"}}
    cast.lead.expect(201, "POST", "credentials/", secret)
    failed(cast, workers, environment="gone", resources={"preset": "gone"}, credentials=["gone"])
    original = failed(cast, workers, gpus=0)
    cast.owner.act("cancel", cast.owner.act("retry", original, status=201)["id"])
    leaver = Caller.named("leaver")
    leaver.act("cancel", leaver.submit())
    search = cast.owner.expect(201, "POST", "experiments/", EXPERIMENT)["id"]
    workers.schedule()
    trial = Inside(trials(cast.owner, search)[0]["id"])
    trial.save("step-1")
    cast.owner.expect(201, "POST", f"checkpoints/{Checkpoint.objects.latest('pk').key}/register/", {"model": "orphan"})
    cast.owner.expect(200, "POST", f"experiments/{search}/cancel/")
    workers.until(trial.key, "cancelled")
    loan = cast.head.expect(201, "POST", "loans/", LOAN)["id"]
    publish_events()

    cast.head.expect(200, "POST", f"loans/{loan}/end/")
    cast.admin.expect(200, "PATCH", "people/leaver@test.example/", {"active": False})
    cast.admin.expect(200, "POST", "projects/vision/rename/", {"name": "sight"})
    gone = [f"{kind}/gone/" for kind in (*CATALOG, "credentials")]
    for path in *gone, f"workloads/{original}/", f"experiments/{search}/", "projects/mistake/":
        cast.admin.expect(204, "DELETE", path)
    publish_events()


@pytest.fixture
def site_with_a_past(cast, workers, things):
    cast.admin.apply(pools=[{"name": "h100", "nodes": 6}])
    cast.admin.apply(
        people=[{"email": "finance@test.example", "roles": [{"role": "viewer"}]}, {"email": "newcomer@test.example"}]
    )
    archive_things(cast, workers)
    delete_things(cast, workers)


def signed_in_just_now(name):
    browser = Caller.named(name).browser
    browser.raise_request_exception = False
    session = browser.session
    session[SIGNED_IN_AT] = time.time()
    session.save()
    return browser


def test_nothing_that_a_page_offers_fails(site_with_a_past):
    crawls = {name: Crawl(signed_in_just_now(name)).run("/") for name in ROLES}
    failures = [f"{name}: {failure}" for name, crawl in crawls.items() for failure in crawl.failures]
    failures = [failure for failure in failures if not any(guard in failure for guard in GUARDS)]
    assert not failures, "\n".join(failures)
    reached = {offer.address for offer in crawls["admin"].followed}
    assert {"/projects/finished/", "/departments/closed/", "/pools/retired/", "/models/llm.orphan/"} <= reached
    assert Crawl(signed_in_just_now("owner")).run("/people/").failures  # so the check can fail
