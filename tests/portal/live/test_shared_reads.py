"""The dashboards that one change wakes share what is the same for all, and each still shows only its reader's."""

import re

from django.db import connection
from django.test.utils import CaptureQueriesContext

from workloads.models import Workload

WATCH = {"Turnwell-Watch": "true"}


def live_part(caller, headers):
    page = caller.browser.get("/dashboard/", headers=headers).text
    live = page.partition('id="live"')[2]
    return re.sub(r'\b\d+s\b|name="csrfmiddlewaretoken" value="\w+"', "", live)  # without seconds, which pass


def test_a_refresh_shows_each_reader_what_their_page_would_and_follows_a_change(cast, workers):
    cast.owner.submit(8)
    cast.lead.expect(
        201, "POST", "quota-requests/", {"project": "llm", "pool": "h100", "more": 1, "justification": "x"}
    )
    key = cast.owner.submit(2, name="secret-run")
    workers.schedule()
    Workload.objects.filter(key=key).update(storage_problem="The store is full.")
    readers = cast.outsider, cast.viewer, cast.lead, cast.head, cast.admin
    refreshes = [live_part(reader, WATCH) for reader in readers]
    assert refreshes == [live_part(reader, {}) for reader in readers]
    assert ["secret-run" in refresh for refresh in refreshes] == [False, True, True, True, True]
    cast.outsider.submit(4, project="ranking")
    workers.schedule()
    assert live_part(cast.admin, WATCH) == live_part(cast.admin, {}) != refreshes[-1]


def test_the_second_dashboard_takes_under_half_the_queries_of_the_first(cast):
    cast.owner.submit()
    counts = []
    for browser in cast.admin.browser, cast.head.browser:
        with CaptureQueriesContext(connection) as queries:
            browser.get("/dashboard/", headers=WATCH)
        counts.append(len(queries))
    assert counts[1] < counts[0] / 2
