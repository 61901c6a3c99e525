"""Variables' values and logs need a role on the project itself, or one that may submit or administer there."""

import pytest

from events.models import Event
from experiments.models import Experiment, Version
from tests.support.cast import Caller
from tests.support.experiments import Inside, create, trials
from workloads.models import Checkpoint

SECRET = "hunter2-value"
VARIABLES = {"KEY": SECRET}


@pytest.fixture
def finance(cast):
    """They see the whole site, and work in another project."""
    roles = [{"role": "viewer"}, {"role": "project-admin", "project": "ranking"}]
    cast.admin.apply(people=[{"email": "finance@test.example", "roles": roles}])
    return Caller.named("finance")


def _text(caller, path):
    response = caller.browser.get(path) if path.startswith("/") else caller.call("GET", path)
    return response.status_code, response.getvalue().decode()


def test_who_reads_variables_and_logs(cast):
    holders = {
        "site-viewer": ({"role": "viewer"}, False),
        "department-viewer": ({"role": "viewer", "department": "research"}, False),
        "department-auditor": ({"role": "auditor", "department": "research"}, False),
        "project-viewer": ({"role": "viewer", "project": "llm"}, True),
        "department-researcher": ({"role": "researcher", "department": "research"}, True),
        "department-manager": ({"role": "manager", "department": "research"}, True),
    }
    cast.admin.apply(
        roles=[
            {"name": "auditor", "permissions": ["approve", "read_audit"]},
            {"name": "manager", "permissions": ["manage_workloads"]},
        ],
        people=[{"email": f"{name}@test.example", "roles": [role]} for name, (role, _) in holders.items()],
    )
    callers = [(Caller.named(name), reads) for name, (_, reads) in holders.items()]
    for maker, limits, reads in (
        (callers[0][0], {"project": "llm"}, False),  # narrowing a token gives no role on the project
        (cast.admin, {"role": "viewer"}, True),
        (cast.head, {"role": "viewer", "department": "research"}, True),
        (callers[0][0], {"role": "researcher"}, False),
        (cast.admin, {"role": "viewer", "project": "llm"}, True),
        (cast.owner, {"role": "viewer"}, True),
    ):
        name = f"token-{len(callers)}"
        callers.append((Caller(maker.expect(201, "POST", "tokens/", {"name": name, **limits})["token"]), reads))
    key = cast.owner.submit(env=VARIABLES)
    for number, (caller, reads) in enumerate(callers):
        assert caller.workload(key)["env"] == {"KEY": SECRET if reads else "********"}, number
        assert caller.call("GET", f"workloads/{key}/logs/").status_code == (200 if reads else 403), number


@pytest.mark.slow
def test_a_site_wide_viewer_finds_no_way_to_a_value_or_a_log(cast, workers, finance):
    cast.admin.apply(
        environments=[{"name": "keyed", "project": "llm", "env": VARIABLES}],
        templates=[{"name": "keyed", "project": "llm", "workload": {"command": "true", "env": VARIABLES}}],
    )
    experiment = create(cast.owner, environment={"environment_variables": [f"KEY={SECRET}"]})
    workers.schedule()
    trial = Inside(trials(cast.owner, experiment)[0]["id"])
    trial.save("step-1")
    cast.owner.expect(201, "POST", f"checkpoints/{Checkpoint.objects.get().key}/register/", {"model": "net"})
    Version.objects.update(launcher_env=VARIABLES)
    Experiment.objects.update(failed_trials=1, first_error=f"Trial 1: Its log says: {SECRET}")
    quoting = {"reason": f"Its log says: {SECRET}", "detail": f"Its log says: {SECRET}"}
    for event in Event.objects.filter(type__startswith="experiment."):
        Event.objects.filter(pk=event.pk).update(data=event.data | quoting)
    launcher = {"command": "mpirun", "env": VARIABLES}
    key = cast.owner.submit(env=VARIABLES, framework="mpi", workers=2, launcher=launcher)

    for path in (
        *("workloads/", f"workloads/{key}/", f"workloads/{trial.key}/", f"/workloads/{key}/"),
        *("experiments/", f"experiments/{experiment}/", "/experiments/", f"/experiments/{experiment}/"),
        *("models/net/versions/", "models/net/versions/1/", "/models/net/"),
        *("environments/", "environments/keyed/", "templates/", "templates/keyed/"),
        "events/?type=experiment",
    ):
        assert SECRET in _text(cast.viewer, path)[1], path
        status, text = _text(finance, path)
        assert status == 200, path
        assert SECRET not in text, path
    for path in (
        *(f"workloads/{key}/logs/", f"/workloads/{key}/logs/", f"workloads/{key}/document/"),
        *(f"/experiments/{experiment}/fork/", f"/workloads/new/?from={key}", f"/new/template/?from={key}"),
        "/workloads/new/?template=keyed",
    ):
        status, text = _text(finance, path)
        assert status in (400, 403, 404), path
        assert SECRET not in text, path
    for path, body in (
        (f"workloads/{key}/rerun/", {"project": "ranking"}),
        (f"experiments/{experiment}/fork/", {"project": "ranking", "config": {}}),
    ):
        assert "role on that project itself" in finance.expect(403, "POST", path, body)["detail"]
    assert finance.call("POST", "workloads/", {"template": "keyed", "project": "ranking"}).status_code == 400
    assert SECRET not in cast.admin.download("audit/export/").decode()
    assert "role on that project itself" in _text(finance, f"/workloads/{key}/")[1]
