"""Asking for a part of a GPU, for GPU memory, and for a gang within one domain."""

import pytest

from experiments.models import Experiment
from portal.sitefile.export import export_site
from quotas.models import Node, Pool
from tests.support.cast import SLEEP
from tests.support.experiments import create
from tests.support.forms import send_form, submit_form
from turnwell.quantities import GIB, MIB
from workloads.models import Attempt, Workload
from workloads.scheduling.cycle import run_scheduling_cycle
from workloads.selectors.gpu_memory import gpu_memory_of
from workloads.services.dry_run import dry_run
from workloads.specs.gpus import GpuRequest

pytestmark = pytest.mark.slow


def request(**resources):
    return {"project": "vision", "command": SLEEP, "resources": resources}


def asked_by(reply):
    return GpuRequest.of(Workload.objects.get(key=reply["id"]))


def test_a_presets_gpus_and_gpu_memory_are_overridden_one_by_one(cast):
    cast.admin.apply(
        pools=[{"name": "h100", "gpu_sharing": True, "gpu_memory": "80Gi"}],
        presets=[{"name": "quarter", "gpus": "1/4"}, {"name": "ten", "gpu_memory": "10Gi"}, {"name": "cpu"}],
    )
    expected = [
        ({"preset": "quarter"}, GpuRequest(1, 25)),
        ({"preset": "quarter", "gpu_memory": "8Gi"}, GpuRequest(1, 25, 8 * GIB)),
        ({"preset": "ten"}, GpuRequest(1, 100, 10 * GIB, is_sized_by_memory=True)),
        ({"preset": "ten", "gpus": 2}, GpuRequest(2, 100, 10 * GIB)),
        ({"preset": "ten", "gpus": 0}, GpuRequest()),
        ({"preset": "cpu", "gpu_memory": "8Gi"}, GpuRequest(1, 100, 8 * GIB, is_sized_by_memory=True)),
    ]
    for resources, asked in expected:
        assert asked_by(cast.owner.expect(201, "POST", "workloads/", request(**resources))) == asked


def refusal(cast, document):
    return cast.owner.expect(400, "POST", "workloads/", document)["errors"]


@pytest.fixture
def pools(cast):
    """The H100s are shared, and the A40s are not."""
    cast.admin.apply(
        pools=[{"name": "h100", "gpu_sharing": True, "gpu_memory": "81559Mi"}, {"name": "a40", "gpu_memory": "46068Mi"}]
    )


@pytest.mark.usefixtures("pools")
def test_gpu_memory_takes_the_cheapest_pool_or_else_the_smallest_gpu(cast):
    def choice(memory, **fields):
        reply = cast.owner.expect(201, "POST", "workloads/", request(gpu_memory=memory) | fields)
        return reply["pools"], reply["resources"]["gpus"]

    assert choice("10Gi") == (["a40", "h100"], 1)
    assert choice("10Gi", pool=["h100", "a40"]) == (["h100", "a40"], 0.13)
    assert choice("80GB") == (["h100"], 1)
    cast.admin.apply(pools=[{"name": "h100", "price": 4}, {"name": "a40", "price": 1}])
    assert choice("10Gi") == (["h100", "a40"], 0.13)
    assert choice("40GB") == (["a40", "h100"], 1)
    assert choice("10Gi", workers=2) == (["a40", "h100"], 1)
    forecast = dry_run(cast.owner.principal, request(gpu_memory="10Gi"))
    assert forecast.reason.endswith("It gets 0.13 of a GPU with 80Gi in h100, or else 1 GPU with 48Gi in a40.")


@pytest.mark.usefixtures("pools")
def test_what_no_pool_gives_is_refused_with_what_would_work(cast):
    assert refusal(cast, request(gpu_memory="96GB")) == {
        "resources.gpu_memory": ["GPUs in h100 have at most 80Gi of memory, not 96G. Ask for that or less."]
    }
    expected = [
        (request(gpu_memory="80GB") | {"pool": "a40"}, "resources.gpu_memory", "It could run as it is in h100."),
        (request(gpus=0.25, gpu_memory="40Gi"), "resources.gpu_memory", "Ask for 0.51, or leave out `resources.gpus`."),
        (request(gpus=0.25) | {"workers": 2}, "resources.gpus", "Ask for 1 GPU each, or use one worker."),
        (request(gpus=0, gpu_memory="8Gi"), "resources.gpus", "GPU memory needs a GPU."),
    ]
    for document, field, advice in expected:
        assert advice in refusal(cast, document)[field][0]
    cast.admin.apply(pools=[{"name": "a40", "gpu_memory": None}])
    assert "does not say" in refusal(cast, request(gpu_memory="8Gi") | {"pool": "a40"})["resources.gpu_memory"][0]


@pytest.mark.usefixtures("pools")
def test_a_named_part_really_has_the_gpu_memory_that_is_named_with_it(cast):
    [reason] = refusal(cast, request(gpus=0.25, gpu_memory="20Gi")).values()
    assert reason == [
        "In h100, 0.25 of a GPU has at most 19.9Gi of memory, not 20Gi. Ask for 0.26, or leave out `resources.gpus`."
    ]
    cast.owner.expect(201, "POST", "workloads/", request(gpus=0.26, gpu_memory="20Gi"))


def test_only_the_nodes_with_enough_gpu_memory_are_used(cast):
    for name, mib in ("h100-1", 40960), ("h100-2", 81920):
        Node.objects.filter(name=name).update(gpu_memory=mib * MIB)
    document = request(gpus=8, gpu_memory="80GB") | {"project": "llm", "pool": "h100"}
    assert "hold 1 worker of this size, not 2" in refusal(cast, document | {"workers": 2})["resources.gpu_memory"][0]
    document["resources"]["gpus"] = 1
    assert "start now on h100-2" in dry_run(cast.owner.principal, document).reason
    key = cast.owner.expect(201, "POST", "workloads/", document)["id"]
    run_scheduling_cycle(Pool.objects.get(name="h100").pk)
    attempt = Attempt.objects.get(workload__key=key)
    assert (attempt.nodes, gpu_memory_of(attempt)) == (["h100-2"], 80 * GIB)


@pytest.mark.usefixtures("pools")
def test_a_rerun_asks_by_gpu_memory_again(cast):
    first = cast.owner.expect(201, "POST", "workloads/", request(gpu_memory="10Gi") | {"pool": "h100"})
    assert cast.owner.get(f"workloads/{first['id']}/document/")["resources"] == {"gpu_memory": "10Gi"}
    again = cast.owner.act("rerun", first["id"], 201, resources={"gpu_memory": "20Gi"})
    assert again["resources"]["gpus"] == 0.26
    without = cast.owner.act("rerun", again["id"], 201, resources={"gpus": 0})
    assert asked_by(without) == GpuRequest()
    assert asked_by(cast.owner.act("rerun", without["id"], 201, resources={"gpu_memory": "10Gi"})) == asked_by(first)


@pytest.mark.usefixtures("pools")
def test_an_arrays_tasks_ask_and_count_as_it_does(cast):
    array = cast.owner.expect(201, "POST", "workloads/", request(gpu_memory="10Gi") | {"pool": "h100", "array": "1-2"})
    tasks = Workload.objects.tasks_of(array["id"])
    assert [(GpuRequest.of(task), task.counted_usage) for task in tasks] == [(asked_by(array), 0.13)] * 2


def test_a_presets_gpus_survive_a_change_of_one_field_and_an_export(cast):
    def change(**fields):
        preset = cast.admin.expect(200, "PATCH", "presets/small/", fields)
        [exported] = [entry for entry in export_site(cast.admin.principal)["presets"] if entry["name"] == "small"]
        assert (exported.get("gpus"), exported.get("gpu_memory")) == (preset["gpus"] or None, preset["gpu_memory"])
        return preset["gpus"], preset["gpu_memory"]

    cast.admin.apply(presets=[{"name": "small", "gpus": "25%"}])
    assert change(gpu_memory="8Gi") == (0.25, "8Gi")
    assert change(gpus=None) == (None, "8Gi")
    assert change(cpu=2) == (None, "8Gi")
    assert change(gpu_memory=None) == (0, None)


def test_the_form_offers_what_the_projects_pools_have(cast):
    def page():
        return " ".join(cast.owner.browser.get("/workloads/new/?template=vision").text.split())

    cast.admin.apply(templates=[{"name": "vision", "workload": {"project": "vision"}}])
    assert not any(offer in page() for offer in ("data-knows-memory", "in parts", "example.com/rack"))
    cast.admin.apply(
        pools=[{"name": "h100", "gpu_sharing": True, "gpu_memory": "81559Mi", "topology": ["example.com/rack"]}]
    )
    offers = "data-knows-memory", "<b>h100</b> has GPUs of 80Gi, whole or in parts", 'value="example.com/rack"'
    assert all(offer in page() for offer in offers)
    made = submit_form(cast.owner, "template=vision", command="true", gpus="1/4")
    assert made["resources"]["gpus"] == 0.25
    assert "0.25 GPUs" in cast.owner.browser.get(f"/workloads/{made['id']}/").text
    form = send_form(cast.owner, "/workloads/new/?template=vision", command="true", gpus="0,5").context["form"]
    assert (form["gpus"].value(), "Write 0.5" in form.errors["gpus"][0]) == ("0,5", True)


@pytest.mark.usefixtures("pools")
@pytest.mark.parametrize(
    ("rule", "fields", "needs_approval"),
    [
        ({"above_gpus": 0}, {}, True),
        ({"above_gpus": 1}, {"array": "1-4"}, False),
        ({"above_gpus": 1}, {"array": "1-5"}, True),
        ({"above_gpu_hours": 1}, {"time_limit": "4h"}, False),
        ({"above_gpu_hours": 1}, {"time_limit": "5h"}, True),
    ],
)
def test_approval_rules_count_a_quarter_as_a_quarter(cast, rule, fields, needs_approval):
    cast.admin.apply(projects=[{"name": "vision", "approval": rule}])
    reply = cast.owner.expect(201, "POST", "workloads/", request(gpus=0.25) | fields)
    assert (reply["state"] == "awaiting_approval") == needs_approval


@pytest.mark.usefixtures("pools")
def test_a_part_is_refused_where_it_is_not_shared_or_a_person_may_have_no_gpu(cast):
    assert "It could run as it is in h100." in refusal(cast, request(gpus=0.25) | {"pool": "a40"})["resources.gpus"][0]
    cast.admin.apply(projects=[{"name": "vision", "policy": {"gpus_per_person": 0}}])
    assert "this needs 0.25." in refusal(cast, request(gpus=0.25))["resources.gpus"][0]


@pytest.mark.usefixtures("pools")
@pytest.mark.parametrize(
    ("fields", "at_once", "gpus"),
    [
        ({"resources": {"slots_per_trial": 0.25, "max_slots": 1}}, 4, 0.25),
        ({"resources": {"resource_pool": "h100"}, "turnwell": {"resources": {"gpu_memory": "10Gi"}}}, 6, 0.13),
    ],
)
def test_trials_can_have_parts_of_gpus(cast, fields, at_once, gpus):
    searcher = {"name": "random", "max_trials": 6}
    key = create(cast.owner, searcher, project="vision", **fields)
    assert Experiment.objects.get(key=key).config.method.at_once == at_once
    assert {trial.total_gpus for trial in Workload.objects.filter(group=key)} == {gpus}


@pytest.mark.usefixtures("pools")
def test_work_that_starts_in_its_next_pool_has_and_shows_the_part_of_that_pool(cast):
    cast.owner.submit(8, project="vision", pool="a40", preemptible=False)
    reply = cast.owner.expect(201, "POST", "workloads/", request(gpu_memory="10Gi"))
    assert (reply["pool"], reply["resources"]["gpus"]) == ("a40", 1)
    for name in "a40", "h100":
        run_scheduling_cycle(Pool.objects.get(name=name).pk)
    started = cast.owner.workload(reply["id"])
    [attempt] = started["attempts"]
    assert (started["pool"], started["resources"]["gpus"], attempt["resources"]["gpus"]) == ("h100", 0.13, 0.13)
    assert Attempt.objects.get(workload__key=reply["id"]).resources_text.startswith("0.13 GPUs, ")
