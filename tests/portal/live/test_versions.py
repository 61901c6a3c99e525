"""Which changes outdate a response's version. The test client is WSGI, so `changes/` answers at once."""

import time
from types import SimpleNamespace

from django.urls import get_resolver
from django.utils import timezone

from events.models import Delivery, Webhook
from portal.live import versions
from portal.live.routes import PAGE_LIFETIME_SECONDS, WATCHED_ROUTES
from portal.models import WhatIf
from quotas.models import Cluster, Pool, Summary
from tenants.models import Grant, Scope
from tests.events.who_may import HOOK
from tests.support.experiments import Inside, create, trials
from tests.support.waiting import eventually
from workloads.models import DataSource, TimelineEntry, UnknownJob, Workload

WATCH = {"Turnwell-Watch": "true"}


def version_of(caller, path):
    if path.startswith("/"):
        return caller.browser.get(path, headers=WATCH).headers["Turnwell-Version"]
    return caller.call("GET", path, headers=WATCH).headers["Turnwell-Version"]


def changed(caller, *texts):
    return caller.get(f"changes/?version={','.join(texts)}")["changed"]


def outdated_by(change, caller, *paths):
    """The paths whose versions hold until the change, and not after it."""
    held = {path: version_of(caller, path) for path in paths}
    assert changed(caller, *held.values()) == []
    change()
    outdated = changed(caller, *held.values())
    return [path for path, version in held.items() if version in outdated]


def test_every_watched_route_exists():
    assert set(WATCHED_ROUTES) - set(get_resolver().reverse_dict) == set()


def test_a_change_to_a_workload_outdates_what_shows_it_and_no_other_workload(cast):
    key, other = cast.owner.submit(), cast.owner.submit()
    showing = [f"workloads/{key}/", f"/workloads/{key.upper()}/", "/workloads/", "/dashboard/", "/", "events/"]
    others = [f"workloads/{other}/", f"/workloads/{other}/", f"workloads/{other}/logs/"]
    assert outdated_by(lambda: cast.owner.act("cancel", key), cast.owner, *showing, *others) == showing


def test_a_quiet_site_outdates_nothing_until_a_pages_times_have_grown_old(cast, workers, monkeypatch):
    cast.owner.submit(preemptible=False, gpus=4, workers=1)
    queued = cast.owner.submit(project="vision", gpus=8, workers=2)
    workers.schedule()
    paths = "/dashboard/", f"/workloads/{queued}/", f"workloads/{queued}/"

    def routine():
        workers.schedule()
        cast.viewer.expect(403, "GET", "audit/")

    assert outdated_by(routine, cast.admin, *paths) == []
    later = SimpleNamespace(time=lambda: time.time() + PAGE_LIFETIME_SECONDS, thread_time=time.thread_time)
    assert outdated_by(lambda: monkeypatch.setattr(versions, "time", later), cast.admin, *paths) == list(paths[:2])


def test_a_row_that_commits_after_one_with_a_higher_id_is_a_change(cast):
    workload = Workload.objects.get(key=cast.owner.submit())
    last_id = TimelineEntry.objects.latest("pk").pk
    TimelineEntry.objects.create(pk=last_id + 1001, workload=workload)
    late = TimelineEntry(pk=last_id + 1000, workload=workload)
    assert outdated_by(late.save, cast.owner, "/workloads/") == ["/workloads/"]


def test_a_large_sites_summary_is_a_change_only_when_its_figures_are(cast):
    summary = Summary.objects.create(pool=Pool.objects.first(), at=timezone.now().replace(year=2020), figures={})

    def rewrite(figures):
        summary.at = summary.at.replace(year=summary.at.year - 1)
        summary.figures = figures
        return summary.save

    assert outdated_by(rewrite({}), cast.admin, "/dashboard/") == []
    assert outdated_by(rewrite({"used": 1}), cast.admin, "/dashboard/") == ["/dashboard/"]


def test_a_move_up_the_queue_is_a_change(cast, workers):
    cast.owner.submit(4, workers=1), cast.owner.submit(4), cast.owner.submit(4)
    ahead, key = cast.owner.submit(4), cast.owner.submit(4)
    workers.schedule()
    assert cast.owner.workload(key)["queue"]["place"] == 2

    def leave():
        cast.owner.act("cancel", ahead)
        workers.schedule()

    assert outdated_by(leave, cast.owner, f"workloads/{key}/") == [f"workloads/{key}/"]


def test_each_part_of_a_workloads_page_goes_by_its_own_rows(cast, workers):
    experiment = create(cast.owner)
    workers.schedule()
    trial = Inside(trials(cast.owner, experiment)[0]["id"])
    trial.log(1, loss=2)
    page = f"/workloads/{trial.key}/"
    results, outputs, search = f"{page}results/?brief", f"{page}outputs/?brief", f"/experiments/{experiment}/"
    paths = page, results, outputs, search, f"experiments/{experiment}/"
    assert outdated_by(lambda: trial.log(2, other=1), cast.owner, *paths) == [results, search]
    assert outdated_by(lambda: trial.save("step-2"), cast.owner, *paths) == [results]
    assert outdated_by(lambda: trial.save_output("m.json"), cast.owner, *paths) == [outputs]
    assert paths[-1] in outdated_by(
        lambda: cast.owner.expect(200, "POST", f"experiments/{experiment}/cancel/"), cast.owner, *paths
    )


def test_what_a_worker_changes_without_an_audit_entry_reaches_its_page(cast):
    cast.admin.apply(outbound={"allow": ["127.0.0.1:1"]}, data_sources=[{"name": "d", "project": "llm", "size": "1Gi"}])
    cast.lead.expect(201, "POST", "webhooks/", HOOK | {"name": "Own"})
    cast.lead.expect(202, "POST", "webhooks/own/test/")
    paths = "/data-sources/", Webhook.objects.get().url, "/unknown-jobs/"
    job = UnknownJob(cluster=Cluster.objects.get(), key="b-1", state="running", created_at=timezone.now())
    assert outdated_by(lambda: DataSource.objects.update(state="failed"), cast.admin, *paths) == [paths[0]]
    assert outdated_by(lambda: Delivery.objects.update(tries=1), cast.admin, *paths) == [paths[1]]
    assert outdated_by(job.save, cast.admin, *paths) == [paths[2]]
    assert outdated_by(lambda: Cluster.objects.update(error="it is down"), cast.admin, *paths) == list(paths)


def test_a_local_workers_output_outdates_its_own_log_only(cast, workers, tmp_path):
    script = f"until [ -e {tmp_path}/go$TURNWELL_WORKER ]; do sleep 0.02; done; echo went; sleep 300"
    key = cast.owner.submit(command=["sh", "-c", script], workers=2)
    workers.until(key, "running")
    first, second, both = (version_of(cast.owner, f"workloads/{key}/logs/?worker={name}") for name in (0, 1, "all"))
    assert changed(cast.owner, first, second, both) == []
    (tmp_path / "go1").touch()
    assert eventually(lambda: changed(cast.owner, first, second, both)) == [second, both]


def test_a_version_is_given_only_with_what_may_be_seen_and_holds_only_for_its_reader(cast):
    key = cast.owner.submit()
    assert "Turnwell-Version" not in cast.owner.call("GET", f"workloads/{key}/").headers
    assert "Turnwell-Version" not in cast.outsider.call("GET", f"workloads/{key}/", headers=WATCH).headers
    assert "Turnwell-Version" not in cast.outsider.browser.get(f"/workloads/{key}/", headers=WATCH).headers
    version = version_of(cast.viewer, f"workloads/{key}/")
    assert changed(cast.viewer, version) == []
    assert changed(cast.outsider, version) == [version]
    assert changed(cast.viewer, version, "made-up") == ["made-up"]
    cast.lead.expect(204, "DELETE", f"grants/{Grant.objects.get(account=cast.viewer.account).pk}/")
    assert changed(cast.viewer, version) == [version]


def test_a_comparison_goes_by_those_of_its_workloads_that_its_reader_may_see(cast):
    seen, hidden = cast.owner.submit(), cast.owner.submit(project="vision")
    path = f"/compare/?workloads={seen},{hidden}"
    assert outdated_by(lambda: cast.owner.act("cancel", hidden), cast.teammate, path) == []
    assert outdated_by(lambda: cast.owner.act("cancel", seen), cast.teammate, path) == [path]


def test_a_what_ifs_progress_reaches_its_page_and_the_list(cast):
    now = timezone.now()
    asked = {"scope": Scope.objects.site(), "requester": cast.admin.account, "since": now, "until": now}
    more_nodes = {"pool_id": Pool.objects.get(name="h100").pk, "pool": "h100", "before": 2, "after": 3}
    what_if = WhatIf.objects.create(changes={"quotas": [], "nodes": [more_nodes]}, state="running", **asked)
    paths = [what_if.url, "/what-if/"]
    assert outdated_by(lambda: WhatIf.objects.update(progress=50), cast.admin, *paths) == paths


def test_a_wait_that_is_too_long_or_too_wide_is_refused_by_name(cast):
    assert "timeout" in cast.owner.expect(400, "GET", "changes/?version=a&timeout=26")["detail"]
    assert "version" in cast.owner.expect(400, "GET", f"changes/?version={','.join('a' * 21)}")["detail"]
    assert cast.owner.browser.get("/changes/?timeout=soon").status_code == 400


def test_a_refresh_leaves_the_menu_out_and_is_never_shown_in_place_of_the_page(cast):
    refresh = cast.owner.browser.get("/workloads/", headers=WATCH)
    assert b'href="/experiments/"' in cast.owner.browser.get("/workloads/").content
    assert b'href="/experiments/"' not in refresh.content
    assert "no-store" in refresh.headers["Cache-Control"]
