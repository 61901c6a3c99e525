"""Labels on workloads: how they are written, their defaults and policies, finding by them, and correcting them."""

import pytest

from events.models import Event
from tenants.models import AuditEntry
from tests.support.cast import SLEEP
from tests.support.clock import Clock
from tests.support.forms import send_form, submit_form
from tests.support.queries import noted_queries
from turnwell.cli.commands.run import build_document
from turnwell.cli.workload_flags import WORKLOAD_FLAGS
from turnwell.conversions.manifests import convert_manifests
from turnwell.documents import read_document
from turnwell.errors import Invalid
from turnwell.slurm.scripts import convert_script
from workloads.models import Attempt, LabelSet, Workload
from workloads.services.submission import submit
from workloads.specs.workloads import PartialWorkload

GRANTS = {"required_labels": ["Grant"], "label_values": {"grant": ["NIH-1", "ERC 2"]}}


def labels_of(caller, **fields):
    return caller.workload(caller.submit(**fields))["labels"]


def refusal(caller, **fields):
    return caller.expect(400, "POST", "workloads/", {"project": "llm", "command": SLEEP, **fields})["errors"]


def test_labels_are_read_as_people_write_them():
    text = (
        "labels:\n  Grant: 0123\n  year: 2027\n  Cost\xa0 Centre: ' Cafe\u0301, 1.10 '\n  due: 2027-03-31\n  blank:\n"
    )
    expected = {"grant": "0123", "year": "2027", "cost centre": "Café, 1.10", "due": "2027-03-31"}
    for typed in False, True:
        assert PartialWorkload.parse(read_document(text.encode(), typed=typed)).labels == expected


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ({"a,b": "1"}, "no report could name it"),
        ({"Grant": "1", "grant": "2"}, "given twice"),
        ({"a": "x" * 201}, "the limit is 200"),
        ({"a": "1\n2"}, "one line"),
        ({str(number): "1" for number in range(51)}, "At most 50"),
        (["a"], "Expected a mapping"),
    ],
)
def test_a_label_that_cannot_be_kept_is_refused_with_the_cause(labels, cause):
    with pytest.raises(Invalid, match=cause):
        PartialWorkload.parse({"labels": labels})


def test_flags_and_other_systems_files_give_labels():
    flags = dict.fromkeys(flag.parameter for flag in WORKLOAD_FLAGS) | {"labels": ("A.b.c=x=1", "image=i")}
    document = build_document({"labels": {"environment": "e"}}, (), flags, ())
    assert document["labels"] == {"environment": "e", "a.b.c": "x=1", "image": "i"}
    script = convert_script("#!/bin/sh\n#SBATCH --wckey=0123\ntrue\n", file_name="a.sh")
    assert script.workload["labels"] == {"wckey": "0123"}
    labels = {"project": "llm", "kueue.x-k8s.io/queue-name": "q", "team": "nlp"}
    pod = {"kind": "Pod", "metadata": {"name": "a", "labels": labels}, "spec": {"containers": [{"image": "i"}]}}
    assert convert_manifests([pod]).workload["labels"] == {"team": "nlp"}


def test_the_nearest_default_wins_and_a_repeat_takes_the_defaults_of_its_own_project(cast):
    cast.admin.apply(
        departments=[{"name": "research", "labels": {"grant": "core", "unit": "7"}}],
        projects=[{"name": "llm", "labels": {"Grant": "llm"}}],
        templates=[{"name": "t", "workload": {"command": "true", "labels": {"a": "1", "b": "2"}}}],
    )
    assert labels_of(cast.owner, template="t", labels={"B": "3"}) == {"a": "1", "b": "3", "grant": "llm", "unit": "7"}
    key = cast.owner.submit(labels={"unit": "8"})
    assert cast.owner.act("rerun", key, 201, project="vision")["labels"] == {"grant": "core", "unit": "8"}
    assert Event.objects.filter(workload=key).first().data["labels"] == {"grant": "llm", "unit": "8"}
    assert [entry.get("labels") for entry in cast.admin.get("site/")["projects"]].count({"grant": "llm"}) == 1


def test_a_refusal_names_the_label_and_the_values_that_every_policy_allows(cast):
    cast.admin.apply(departments=[{"name": "research", "policy": GRANTS}])
    assert refusal(cast.owner) == {
        "labels.grant": ["The policy of department research requires the label 'grant'. Choose from 'NIH-1', 'ERC 2'."]
    }
    assert labels_of(cast.owner, labels={"GRANT": "erc 2"}) == {"grant": "ERC 2"}
    cast.head.expect(400, "PATCH", "projects/llm/", {"policy": {"label_values": {"grant": ["other"]}}})
    cast.head.expect(400, "PATCH", "projects/llm/", {"labels": {"grant": "other"}})
    for loosened in {"required_labels": None}, {"label_values": {"grant": ["NIH-1", "other"]}}:
        cast.head.expect(403, "PATCH", "departments/research/", {"policy": loosened})
    cast.head.expect(200, "PATCH", "projects/llm/", {"policy": {"label_values": {"grant": "nih-1"}}})
    assert refusal(cast.owner, labels={"grant": "ERC 2"})["labels.grant"] == [
        "The policy of project llm does not allow 'ERC 2' for the label 'grant'. Choose from 'NIH-1'."
    ]
    assert labels_of(cast.owner) == {"grant": "NIH-1"}
    own = {"project": "vision", "command": "true", "labels": {"grant": "gone", "a": "1"}}
    assert submit(cast.owner.principal, own, waives_labels=True).labels == {"a": "1"}


def test_commas_separate_allowed_values_unless_they_are_in_a_list(cast):
    policy = {"label_values": {"grant": "NIH-1, ERC 2", "lead": ["Curie, M."]}}
    saved = cast.head.expect(200, "PATCH", "projects/llm/", {"policy": policy})["policy"]
    assert saved["label_values"] == {"grant": ["NIH-1", "ERC 2"], "lead": ["Curie, M."]}


def test_the_forms_have_a_field_for_a_required_label(cast):
    cast.admin.apply(projects=[{"name": "llm", "policy": GRANTS}])
    fields = {"project": "llm", "command": "true", "labels": "Paper=<b>"}
    refused = send_form(cast.owner, "/workloads/new/?project=llm", **fields)
    assert list(refused.context["form"].errors) == ["label-grant"]
    assert '<option value="ERC 2">' in refused.text
    first = submit_form(cast.owner, "project=llm", **fields, **{"label-grant": "ERC 2"})
    assert (
        first["labels"]
        == submit_form(cast.owner, f"from={first['id']}")["labels"]
        == {"grant": "ERC 2", "paper": "<b>"}
    )
    assert "paper=&lt;b&gt;" in cast.owner.browser.get(f"/workloads/{first['id']}/").text
    search = {"entrypoint": "true", "searcher": "single", "metric": "loss", "label-grant": "NIH-1"}
    assert send_form(cast.owner, "/experiments/new/?project=llm", **search).status_code == 302
    assert Workload.objects.latest("pk").labels == {"grant": "NIH-1"}


def test_trials_get_the_experiments_tags_and_labels(cast):
    config = "entrypoint: 'true'\nsearcher: {name: single, metric: loss}\nlabels: [Baseline, year=2027, 'a,b']\n"
    config += "turnwell: {labels: {grant: 0123}}"
    experiment = cast.owner.expect(201, "POST", "experiments/", {"project": "llm", "config": config})
    assert Workload.objects.get().labels == {"baseline": "true", "grant": "0123", "year": "2027"}
    assert any("do not get 'a,b'" in warning for warning in experiment["warnings"])


def test_lists_and_search_find_work_by_its_labels(cast):
    cast.owner.submit(name="both", labels={"grant": "A, B", "phase": "test"})
    cast.owner.submit(name="one", labels={"grant": "C"})
    cast.owner.submit(name="none")
    for query, names in {
        "Grant=c": {"one"},
        "grant": {"both", "one"},
        "grant=": {"none"},
        "grant=A\\, B,phase": {"both"},
    }.items():
        assert set(cast.owner.names(f"workloads/?label={query}")) == names
    assert [row.name for row in cast.owner.browser.get("/workloads/?label=phase").context["rows"]] == ["both"]
    for text in "phase=TEST", "test":
        assert "both" in str(cast.owner.get(f"search/?q={text}"))
        assert "both" not in str(cast.outsider.get(f"search/?q={text}"))


def test_a_correction_is_audited_and_leaves_a_closed_month_as_it_was(cast, workers, monkeypatch):
    clock = Clock(monkeypatch, "2025-01-20T00:00Z")
    key = cast.owner.submit(array="0-1", labels={"grant": "old", "typo": "1"})
    workers.schedule()
    clock.go_to("2025-02-10T00:00Z")
    Attempt.objects.filter(workload__array_index=1).update(admitted_at=clock.now)
    change = {"labels": {"grant": "new", "typo": None}}
    cast.teammate.expect(403, "PATCH", f"workloads/{key}/", change)
    changed = cast.lead.expect(200, "PATCH", f"workloads/{key}/", change)
    assert "Reports keep the earlier labels for 1 attempt" in changed["warnings"][-1]
    assert [workload.labels for workload in Workload.objects.all()] == [{"grant": "new"}] * 3
    attempts = Attempt.objects.order_by("workload__array_index")
    assert [attempt.label_set.values["grant"] for attempt in attempts] == ["old", "new"]
    assert AuditEntry.objects.get(action="workload.relabel").old == {"labels": {"grant": "old", "typo": "1"}}

    cast.admin.apply(projects=[{"name": "llm", "policy": GRANTS}])
    refused = cast.owner.browser.post(f"/workloads/{key}/labels/", {"labels": "a=1"})
    assert (refused.status_code, 'aria-invalid="true">a=1' in refused.text) == (400, True)
    cast.owner.browser.post(f"/workloads/{key}/labels/", {"labels": "Grant=nih-1\r\na=1"})
    assert cast.owner.workload(key)["labels"] == {"a": "1", "grant": "NIH-1"}


def test_unlabelled_work_reads_no_labels_and_a_dry_run_writes_none(cast, workers):
    with noted_queries() as queries:
        cast.owner.submit()
        workers.schedule()
    assert queries
    assert not [sql for sql in queries if "workloads_label" in sql]
    cast.owner.expect(200, "POST", "workloads/dry-run/", {"project": "llm", "command": "true", "labels": {"a": "1"}})
    assert not LabelSet.objects.exists()
