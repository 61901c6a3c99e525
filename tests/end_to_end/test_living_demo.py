import json

import pytest

from tests.support.portals import Demo
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


@pytest.mark.exhaustive
def test_the_demo_has_example_history_and_real_work_that_borrows_waits_and_is_preempted(tmp_path):
    with Demo(tmp_path) as demo:
        admin = demo.start(still=False).admin
        eventually(
            lambda: any(row["borrowed"] and row["queued"] for row in admin.get("usage/")["results"][0]["branches"]),
            60,
            0.5,
        )

        def preempted():
            live = admin.get("workloads/?state=unfinished")["results"]
            return [each for each in live if "preempted" in [attempt["outcome"] for attempt in each["attempts"]]]

        [victim, *_] = eventually(preempted, 120, 0.5)
        assert "Asked to stop." in admin.log(victim["id"], "attempt=1")
        assert all(each["name"].endswith("(example)") for each in admin.get("workloads/?limit=1000")["results"])
        # The tutorial's projects have their guarantees to themselves.
        admin.until(admin.submit(8, project="vision", name="mine"), "running")

        report = json.loads(admin.cli("usage", "--by", "pool", "--json").stdout)
        assert all(
            sum(day) > 0 for day in list(zip(*(each["gpu_hours"] for each in report["series"]), strict=True))[:28]
        )
        assert min(report["total"][each] for each in ("preemptions", "mean_wait", "cost", "busy")) > 0
        branches = [branch for pool in admin.get("usage/")["results"] for branch in pool["branches"]]
        assert any(branch["longest_guaranteed_wait"] for branch in branches)
        assert admin.cli("usage", "--by", "Department").stdout.splitlines()[-1].startswith("Total")
        assert admin.cli("usage", "--csv").stdout.startswith("project,since,until,gpu_hours")
        assert "is not a time zone" in admin.cli("usage", "--time-zone", "Mars", status=1).stderr
        assert "1 workload waits for your decision" in admin.cli("attention").stdout
        assert "8 vision (" in admin.cli("map", "h100").stdout
        assert admin.cli("available", "--project", "llm").stdout.splitlines()[1].split() == [
            "llm",
            "h100",
            "4",
            "12",
            "20",
            "-",
        ]
        assert "Create a preset" in admin.cli("checklist").stdout
        assert admin.cli("suggest-pools").stdout == "pools: []\n"
