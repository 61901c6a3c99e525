import json

import pytest
from django.utils import timezone

from quotas.models import Node
from tests.support.clock import hours_pass
from tests.support.in_process_cli import run_cli
from workloads.models import Activity, Attempt, QueueEntry


def mapped(caller):
    nodes = caller.get("pools/h100/map/")["results"]
    return [[(part["project"] or part["use"], part["amount"]) for part in node["parts"]] for node in nodes]


def test_free_gpus_are_stranded_while_no_waiting_work_fits_them_and_then_held(cast, workers):
    own = cast.owner.submit(5, project="vision", pool="h100", name="mine")
    for _ in range(2):
        cast.outsider.submit(2, project="ranking", name="secret plan")
    workers.schedule()
    assert mapped(cast.admin) == [[("ranking", 2), ("ranking", 2), ("free", 4)], [("vision", 5), ("free", 3)]]
    cast.owner.submit(6, project="vision", pool="h100")
    workers.schedule()
    assert mapped(cast.owner) == [[("work", 4), ("stranded", 4)], [("vision", 5), ("stranded", 3)]]
    page = cast.owner.browser.get("/pools/h100/").text
    assert (own in page, "Other projects" in page, "secret" in page, "ranking" in page) == (True, True, False, False)
    assert cast.owner.browser.get("/pools/h100/?q=secret").context["rows"] == []
    hours_pass(1, QueueEntry.objects.all(), "since")
    workers.sweep()
    assert "held" in [use for parts in mapped(cast.owner) for use, _ in parts]


def test_gpus_without_cpus_are_stranded_and_a_sick_nodes_are_out(cast, workers):
    Node.objects.filter(name="h100-2").update(ready=False, foreign={"nvidia.com/gpu": 2})
    cast.owner.submit(project="vision", pool="h100", resources={"gpus": 1, "cpu": 70})
    workers.schedule()
    assert mapped(cast.admin) == [[("vision", 1), ("stranded", 5), ("free", 2)], [("foreign", 2), ("out", 6)]]
    [(node, *_)] = cast.admin.browser.get("/pools/h100/?show=out").context["rows"]
    assert (node.name, node.condition) == ("h100-2", "not ready")
    assert cast.admin.browser.get("/pools/h100/?show=nope").status_code == 400


def test_work_is_marked_idle_by_its_pools_own_threshold(cast, workers):
    cast.owner.submit(2, pool="h100")
    workers.schedule()
    Activity.objects.create(attempt=Attempt.objects.get(), at=timezone.now(), gpus=2, busy=0.1, mean=0.1, readings=1)
    assert "· idle" not in cast.owner.browser.get("/pools/h100/").text
    cast.admin.apply(pools=[{"name": "h100", "idle_gpus": {"warn_after": "1h", "below": "20%"}}])
    assert "· idle" in cast.owner.browser.get("/pools/h100/").text


def test_a_shared_gpu_shows_its_sharers_and_what_is_left_only_to_those_who_see_its_project(cast, workers):
    cast.admin.apply(pools=[{"name": "h100", "gpu_sharing": True, "gpu_memory": "80Gi"}])
    for part in 0.1, 0.2:
        cast.owner.submit(part, name="<notebook>")
    workers.schedule()
    parts = cast.owner.get("pools/h100/map/")["results"][0]["parts"]
    shown = json.dumps([[part["use"], part["amount"], part["shared_gpu"]] for part in parts])
    assert shown == '[["work", 0.1, 0], ["work", 0.2, 0], ["spare", 0.7, 0], ["free", 7, null]]'
    page = cast.owner.browser.get("/pools/h100/")
    assert (page.context["totals"], page.context["spare"]) == ({"work": 1, "free": 15}, 0.7)
    assert page.context["features"] == ["GPU memory: 80Gi", "Parts of a GPU, shared within a project"]
    assert ("Spare, for llm" in page.text, "&lt;notebook&gt;" in page.text) == (True, True)
    assert mapped(cast.outsider)[0] == [("work", 1), ("free", 7)]
    assert "llm" not in cast.outsider.browser.get("/pools/h100/").text


def test_nodes_are_grouped_by_their_domains_and_found_by_them(cast):
    levels = ["example.com/rack", "example.com/host"]
    cast.admin.apply(pools=[{"name": "h100", "nodes": 4, "topology": levels}])
    for number, rack in (1, "10"), (2, "9"), (3, "10"):
        labels = dict(zip(levels, [rack, f"host-{number}"], strict=True))
        Node.objects.filter(name=f"h100-{number}").update(labels=labels)
    page = cast.owner.browser.get("/pools/h100/")
    assert [(row.node.name, row.domain.name, row.domain.free) for row in page.context["rows"]] == [
        ("h100-2", "rack 9", 8),
        ("h100-1", "rack 10", 16),
        ("h100-3", "rack 10", 16),
        ("h100-4", "no rack", 8),
    ]
    assert page.context["features"] == ["Levels: rack, host"]
    assert [row.node.name for row in cast.owner.browser.get("/pools/h100/?q=9").context["rows"]] == ["h100-2"]
    first, *_ = cast.owner.get("pools/h100/map/")["results"]
    assert first["domains"] == {"example.com/rack": "9", "example.com/host": "host-2"}


@pytest.mark.slow
def test_the_commands_show_shared_gpus_and_racks(cast, workers, live_server):
    cast.admin.apply(pools=[{"name": "h100", "gpu_sharing": True, "topology": ["rack"], "nodes_per_domain": [1]}])
    key = cast.owner.submit(0.25)
    workers.schedule()
    first_node = run_cli(live_server, cast.owner, "map", "h100").splitlines()[1]
    assert " ".join(first_node.split()) == f"h100-1 rack-1 ready [0.25 llm ({key}), 0.75 spare], 7 free"
    assert "Left on shared GPUs: research 0.75, llm 0.75." in run_cli(live_server, cast.owner, "quota")
