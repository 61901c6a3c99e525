"""Nothing is deleted, moved or narrowed from under what depends on it."""

import pytest

from experiments.controller.reconciler import reconcile_experiment
from experiments.models import Experiment
from tenants.models import Scope
from tenants.services import dependents
from tests.support.experiments import Inside, create, mlflow, trials
from tests.support.workers import at_once
from workloads.models import Credential, Run, Workload

HF = {"name": "hf", "kind": "env", "values": {"TOKEN": "t", "OTHER": "o"}}
LOGIN = {"name": "ngc", "kind": "ngc", "password": "key"}
LEAD = "people/lead@test.example/"


@pytest.fixture
def things(cast, workers):
    """One of each kind, in the department of llm and vision."""
    where = {"department": "research"}
    cast.admin.expect(201, "POST", "credentials/", HF | where)
    cast.admin.apply(
        data_sources=[{"name": "store", "size": "1Gi", **where}],
        environments=[{"name": "torch", "image": "torch:2", "command": "true", **where}],
        presets=[{"name": "small", "gpus": 1, **where}],
    )
    workers.deliver()


def refusal(caller, method, path, body=None):
    return caller.expect(409, method, path, body)["detail"]


def add_template(cast, workload, **where):
    cast.admin.apply(templates=[{"name": "tune", "workload": workload, **(where or {"project": "llm"})}])


def queued_workload(cast, fields):
    key = cast.owner.submit(**fields)
    return f"({key}, queued)", lambda: cast.owner.act("cancel", key)


def cancel_experiment(cast, key):
    cast.owner.expect(200, "POST", f"experiments/{key}/cancel/")
    reconcile_experiment(Experiment.objects.get(key=key).pk)


def paused_experiment(cast, fields):
    key = create(cast.owner, turnwell=fields)
    cast.owner.expect(200, "POST", f"experiments/{key}/pause/")
    return f"({key}, paused)", lambda: cancel_experiment(cast, key)


def template(cast, fields):
    add_template(cast, fields)
    return "template tune", lambda: cast.admin.expect(204, "DELETE", "templates/tune/")


NAMED_BY_ALL = [
    ("credentials/hf/", {"credentials": ["HF"]}),
    ("data-sources/store/", {"data": ["store:/in:ro"]}),
    ("data-sources/store/", {"checkpoints": "store"}),
]
COPIED_BY_WORK = [
    ("environments/torch/", {"environment": "torch"}),
    ("presets/small/", {"resources": "small"}),
    ("environments/torch/", {"framework": "mpi", "launcher": {"environment": "torch"}}),
]


@pytest.mark.parametrize(
    ("make", "path", "fields"),
    [(make, *case) for make in (queued_workload, paused_experiment, template) for case in NAMED_BY_ALL]
    + [(template, *case) for case in COPIED_BY_WORK],
)
def test_what_is_named_is_not_deleted_or_moved_away_until_its_user_has_gone(cast, things, make, path, fields):
    name, end = make(cast, fields)
    assert name in refusal(cast.head, "DELETE", path)
    with_owner = path.replace("/", "/research.", 1)
    assert name in refusal(cast.head, "PATCH", with_owner, {"project": "vision"})
    assert name in refusal(cast.admin, "PATCH", "projects/llm/", {"department": "product"})
    assert cast.head.get(path)["department"] == "research"
    cast.head.expect(200, "PATCH", with_owner, {"project": "llm"})
    end()
    cast.head.expect(204, "DELETE", path)


def test_work_keeps_its_copy_of_an_environment_and_a_preset(cast, workers, things):
    key = cast.owner.submit(environment="torch", resources="small", command="true")
    gang = cast.owner.submit(framework="mpi", launcher={"environment": "torch"})
    cast.admin.expect(200, "PATCH", "projects/llm/", {"department": "product", "quota": {"h100": {"guaranteed": 0}}})
    cast.owner.act("cancel", gang)
    for path in "environments/torch/", "presets/small/":
        cast.head.expect(204, "DELETE", path)
    assert workers.until(key, "succeeded").gpus == 1


@pytest.mark.parametrize(
    ("make", "fields", "path", "narrower", "harmless"),
    [
        (
            queued_workload,
            {"credentials": "hf"},
            "credentials/hf/",
            {"values": {"OTHER": None}},
            {"values": {"N": "n"}},
        ),
        (queued_workload, {"checkpoints": "store"}, "data-sources/store/", {"read_only": True}, {"size": "2Gi"}),
        (queued_workload, {"data": "store"}, "data-sources/store/", {"read_only": True}, {"path": "/elsewhere"}),
        (template, {"checkpoints": "store"}, "data-sources/store/", {"read_only": True}, {"size": "2Gi"}),
        (template, {"environment": "torch"}, "environments/torch/", {"use": "workspace"}, {"use": "standard"}),
        (template, {"environment": "torch"}, "templates/llm.tune/", {"project": "ranking"}, {"project": "vision"}),
    ],
)
def test_a_change_is_refused_only_if_it_takes_something_away(cast, things, make, fields, path, narrower, harmless):
    name, _ = make(cast, fields)
    before = cast.admin.get(path)
    assert name in refusal(cast.admin, "PATCH", path, narrower)
    assert cast.admin.get(path) == before
    cast.admin.expect(200, "PATCH", path, harmless)


def test_a_volume_that_is_only_read_can_be_made_read_only(cast, things):
    cast.owner.submit(data="store:/in:ro")
    assert cast.head.expect(200, "PATCH", "data-sources/store/", {"read_only": True})["read_only"]


def test_a_departments_template_needs_its_environment_in_all_of_its_projects(cast, things):
    add_template(cast, {"environment": "torch"}, department="research")
    detail = refusal(cast.head, "PATCH", "environments/research.torch/", {"project": "llm"})
    assert "template tune, which needs environment torch" in detail


def test_a_credential_that_another_of_its_name_stands_in_for_has_no_dependents(cast, things):
    cast.owner.expect(201, "POST", "credentials/", HF | {"personal": True})
    key = cast.owner.submit(credentials="hf")
    assert key in refusal(cast.owner, "DELETE", "credentials/hf/")  # or the department's would be used, unasked
    cast.head.expect(204, "DELETE", "credentials/hf/")


def test_work_depends_on_the_credential_that_it_chose_among_two_of_one_name(cast, things):
    first = cast.owner.submit(credentials="hf")
    cast.owner.expect(201, "POST", "credentials/", HF | {"personal": True})
    second = cast.owner.submit(credentials="shared.hf")
    detail = refusal(cast.head, "DELETE", "credentials/hf/")
    assert (first in detail, second in detail) == (True, True)
    cast.owner.expect(204, "DELETE", "credentials/hf/")


def test_the_last_login_for_a_queued_images_registry_stays(cast):
    for name in "first", "second":
        cast.admin.expect(201, "POST", "credentials/", LOGIN | {"name": name})
    cast.owner.submit(image="python:3")
    key = cast.owner.submit(environment="nemo")
    cast.admin.expect(204, "DELETE", "credentials/first/")
    assert refusal(cast.admin, "DELETE", "credentials/second/").count("workload ") == 1
    elsewhere = {"server": "quay.io", "username": "u", "password": "p"}
    assert f"({key}, queued), which needs a login for nvcr.io" in refusal(
        cast.admin, "PATCH", "credentials/second/", elsewhere
    )
    cast.admin.expect(200, "PATCH", "credentials/second/", {"password": "rotated"})


def test_a_project_does_not_move_away_from_the_login_of_its_data_source(cast):
    login = {"name": "git", "kind": "git", "server": "git.example", "username": "u", "password": "p"}
    cast.admin.expect(201, "POST", "credentials/", login | {"department": "research"})
    source = {"name": "repo", "kind": "git", "repository": "https://git.example/a", "credential": "git"}
    cast.admin.apply(data_sources=[source | {"project": "llm"}])
    assert "data source repo" in refusal(cast.admin, "DELETE", "credentials/git/")
    assert "data source repo" in refusal(cast.admin, "PATCH", "projects/llm/", {"department": "product"})
    key = cast.owner.submit(data="repo")
    assert key in refusal(cast.admin, "PATCH", "data-sources/repo/", {"repository": "https://git.example/b"})


def test_a_site_file_is_judged_as_a_whole(cast, things):
    add_template(cast, {"environment": "torch"})
    narrowed = {"environments": [{"name": "torch", "department": "research", "use": "workspace"}]}
    for path in "site/", "site/?dry_run=true":
        assert "template tune" in refusal(cast.admin, "POST", path, narrowed)
    cast.admin.apply(**narrowed, templates=[{"name": "tune", "project": "llm", "workload": {"environment": "nemo"}}])
    assert cast.admin.get("environments/torch/")["use"] == ["workspace"]


def test_the_pages_refuse_too(cast, things):
    add_template(cast, {"environment": "torch", "credentials": ["hf"], "data": ["store"]})
    credential = Credential.objects.get().pk
    for path in "/environments/torch/delete/", f"/credentials/{credential}/delete/", "/data-sources/store/delete/":
        assert "would break: template tune" in cast.head.browser.post(path, follow=True).text, path
    page = cast.head.browser.post(f"/credentials/{credential}/edit/", {"scope": "project:vision"})
    assert "would break: template tune" in page.text


def test_what_the_caller_may_not_see_is_counted_and_not_named(cast):
    cast.owner.expect(201, "POST", "credentials/", HF | {"personal": True})
    seen = cast.owner.submit(credentials="hf")
    hidden = cast.owner.submit(credentials="hf", project="vision", name="secret-plan")
    cast.owner.account.grants.filter(scope=Scope.objects.get(name="vision")).delete()
    detail = refusal(cast.owner, "DELETE", "credentials/hf/")
    assert f"({seen}, queued); 1 thing that you may not see." in detail
    assert not {hidden, "secret-plan", "vision"} & set(detail.replace("(", " ").replace(",", " ").split())


def test_a_long_queue_is_cut_short_and_hides_no_other_kind(cast, things, monkeypatch):
    monkeypatch.setattr(dependents, "_MAX_NAMED", 1)
    first, *_ = (cast.owner.submit(credentials="hf") for _ in range(3))
    add_template(cast, {"credentials": ["hf"]})
    assert f"({first}, queued); template tune; 2 more." in refusal(cast.head, "DELETE", "credentials/hf/")


def test_archiving_names_the_work_that_has_not_ended(cast):
    names = [make(cast, {})[0] for make in (queued_workload, paused_experiment)]
    [detail] = cast.admin.expect(400, "PATCH", "projects/llm/", {"archived": True})["errors"]["archived"]
    assert all(name in detail for name in names)


def test_a_leavers_credential_goes_only_with_or_after_the_work_that_names_it(cast):
    cast.lead.expect(201, "POST", "credentials/", HF | {"personal": True})
    key = cast.lead.submit(credentials="hf")
    alone = {"items": ["credential:hf"]}
    assert key in refusal(cast.admin, "POST", f"{LEAD}hand-over/", alone | {"to": "owner@test.example"})
    assert key in cast.admin.expect(400, "POST", f"{LEAD}stop/", alone)["detail"]
    cast.admin.expect(200, "POST", f"{LEAD}stop/", {"items": ["credential:hf", f"workload:{key}"]})
    assert not Credential.objects.exists()


@pytest.mark.postgres
def test_a_submission_and_a_deletion_at_once_never_both_succeed(cast):
    request = {"project": "llm", "command": "true", "credentials": ["hf"]}
    for _ in range(5):
        if not Credential.objects.exists():
            cast.lead.expect(201, "POST", "credentials/", HF | {"project": "llm"})
        answers = at_once(
            lambda: cast.owner.call("POST", "workloads/", request), lambda: cast.lead.call("DELETE", "credentials/hf/")
        )
        assert [answer.status_code for answer in answers] in ([201, 409], [400, 204])
        for workload in Workload.objects.unfinished():
            cast.owner.act("cancel", workload.key)


# Stored files


def ended_with_checkpoint(cast, workers, key):
    """Returns the checkpoint's id."""
    Inside(workers.until(key, "running").key).save("step-1")
    cast.owner.act("cancel", key)
    workers.until(key, "cancelled")
    return cast.owner.get(f"checkpoints/?workload={key}")["results"][0]["id"]


def model_version(cast, key, checkpoint):
    cast.owner.expect(201, "POST", f"checkpoints/{checkpoint}/register/", {"model": "wave"})
    return "model version llm.wave@1", lambda: cast.owner.expect(204, "DELETE", "models/wave/")


def resuming_workload(cast, key, checkpoint):
    return queued_workload(cast, {"resume_from": key})


def warm_started_experiment(cast, key, checkpoint):
    search = create(cast.owner, {"name": "single", "source_checkpoint_uuid": checkpoint})
    return f"({search}, queued)", lambda: cancel_experiment(cast, search)


@pytest.mark.parametrize("make", [model_version, resuming_workload, warm_started_experiment])
def test_stored_files_that_are_still_needed_stay_where_they_are(cast, workers, things, make):
    key = cast.owner.submit(checkpoints="store")
    checkpoint = ended_with_checkpoint(cast, workers, key)
    name, end = make(cast, key, checkpoint)
    folder = Run.objects.get(key=key).folder
    assert name in refusal(cast.head, "DELETE", "data-sources/store/")
    assert name in refusal(cast.owner, "DELETE", f"checkpoints/{checkpoint}/")
    for path in "turnwell", folder, f"{folder}/checkpoints":
        assert name in refusal(cast.owner, "DELETE", f"data-sources/store/file/?path={path}&recursive=true")
        assert name in refusal(cast.owner, "POST", "data-sources/store/rename/", {"path": path, "to": "old"})
    assert cast.owner.upload(f"data-sources/store/file/?path={folder}/x&overwrite=true", b"x").status_code == 409
    assert cast.owner.upload("data-sources/store/file/?path=turnwell-notes", b"x").status_code < 300
    cast.owner.expect(204, "DELETE", "data-sources/store/file/?path=turnwell-notes")
    end()
    cast.head.expect(204, "DELETE", "data-sources/store/")
    assert "has been deleted" in refusal(cast.owner, "POST", f"checkpoints/{checkpoint}/register/", {"model": "late"})


def test_a_workload_that_work_or_a_template_resumes_from_is_not_deleted(cast, workers):
    key = cast.owner.submit()
    cast.owner.act("cancel", key)
    for make in queued_workload, template:
        name, end = make(cast, {"resume_from": key})
        assert name in refusal(cast.owner, "DELETE", f"workloads/{key}/")
        assert name in cast.owner.browser.post("/workloads/bulk/", {"action": "delete", "ticked": key}).text
        end()
    cast.owner.expect(204, "DELETE", f"workloads/{key}/")


def test_an_experiment_from_whose_trial_work_resumes_is_not_deleted(cast):
    search = create(cast.owner)
    cancel_experiment(cast, search)
    name, end = queued_workload(cast, {"resume_from": trials(cast.owner, search)[0]["id"]})
    assert name in refusal(cast.owner, "DELETE", f"experiments/{search}/")
    end()
    cast.owner.expect(204, "DELETE", f"experiments/{search}/")


@pytest.mark.s3
def test_a_bucket_with_a_models_files_gets_a_new_address_only_once_they_are_there(cast, workers, s3):
    keys = {"name": "keys", "kind": "s3", **s3.keys}
    cast.admin.expect(201, "POST", "credentials/", keys)
    bucket = {"kind": "bucket", "bucket": "models", "endpoint": s3.endpoint, "credential": "keys", "create": True}
    cast.admin.apply(data_sources=[bucket | {"name": "store", "prefix": "old"}, bucket | {"name": "whole"}])
    workers.deliver()
    key = cast.owner.submit(checkpoints="store")
    inside = Inside(workers.until(key, "running").key)
    mlflow(inside.token, "PUT", f"mlflow-artifacts/artifacts/0/{key}/artifacts/weights", b"the weights")
    inside.mlflow("POST", "model-versions/create", name="net", source=f"runs:/{key}/weights")
    assert key in refusal(cast.admin, "PATCH", "data-sources/store/", {"prefix": "new"})
    cast.owner.act("cancel", key)
    workers.until(key, "cancelled")
    assert "llm.net@1" in refusal(cast.admin, "PATCH", "data-sources/store/", {"prefix": "new"})
    copy = f"new/{Run.objects.get(key=key).folder}/artifacts/weights"
    cast.admin.upload(f"data-sources/whole/file/?path={copy}", b"the weights")
    cast.admin.expect(200, "PATCH", "data-sources/store/", {"prefix": "new"})
    assert b"the weights" in cast.owner.download("models/net/versions/1/download/")
