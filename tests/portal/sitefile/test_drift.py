import json

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from quotas.models import PoolPrice
from tests.support.cast import Caller
from tests.support.clock import hours_pass, in_hours
from tests.support.site_files import apply_files, check, differences, prune


def read_only(caller):
    return Caller(caller.expect(201, "POST", "service-accounts/", {"name": "ci", "role": "viewer"})["token"])


def test_a_viewers_token_finds_drift_without_a_write_a_lock_or_a_secret(cast):
    site = {
        "access": {"session_lifetime": "120m"},
        "projects": [{"name": "vision", "quota": {"H100": {"limit": 5}}, "members": []}],
        "environments": [{"name": "nemo", "env": {"KEY": "old"}}],
        "webhooks": [{"name": "chat", "url": "https://hooks.example/old"}],
    }
    files = {"site.yaml": site}
    apply_files(cast.admin, files)
    ci = read_only(cast.admin)
    drift = check(ci, files)
    assert not drift["differs"]
    assert drift["site_roles"] == [
        {"holder": "admin@test.example", "role": "administrator", "until": None},
        {"holder": "service account ci", "role": "viewer", "until": None},
    ]
    cast.admin.apply(
        access={"session_lifetime": "7h"},
        projects=[{"name": "vision", "quota": {"h100": {"limit": 6}}}],
        environments=[{"name": "nemo", "env": {"KEY": "hunter2"}}],
        webhooks=[{"name": "chat", "url": "https://hooks.example/hunter2"}],
        people=[{"email": "new@test.example", "roles": [{"role": "viewer", "project": "vision"}]}],
    )
    with CaptureQueriesContext(connection) as queries:
        drift = check(ci, files, prune=True)
    assert all(query["sql"].lstrip().startswith("SELECT") and "advisory" not in query["sql"] for query in queries)
    assert {(found["target"], found["field"]): found["detail"] for found in drift["differences"]} == {
        ("project vision", "quota.h100.limit"): "The site has 6, and the file 5.",
        ("role viewer of new@test.example on project vision", ""): "The file's list does not have it.",
    }
    assert "you may not read them: access, environments.env, webhooks." in drift["warnings"][0]
    hidden = {("the site", "access.session_lifetime"), ("environment nemo", "env"), ("webhook chat", "url")}
    assert hidden < differences(cast.admin, files)
    assert "hunter2" not in json.dumps([drift, check(cast.admin, files)])
    apply_files(ci, files, status=403)


@pytest.mark.slow
def test_a_viewers_check_answers_a_right_guess_as_it_does_a_wrong_one(cast):
    def files(guess):
        env = {"KEY": guess}
        site = {
            "pools": [{"name": "h100", "env": env}],
            "environments": [{"name": "nemo", "env": env}],
            "templates": [{"name": "train", "workload": {"image": "nemo", "command": "train", "env": env}}],
            "webhooks": [{"name": "chat", "url": f"https://hooks.example/{guess}"}],
        }
        return {"site.yaml": site}

    apply_files(cast.admin, files("right"))
    ci = read_only(cast.admin)
    assert check(ci, files("right")) == check(ci, files("wrong"))
    assert len(differences(cast.admin, files("wrong"))) == 4


def test_a_check_tells_nothing_of_what_its_caller_cannot_see(cast):
    def of_project(name):
        members = [{"email": "outsider@test.example", "role": "project-admin"}]
        drift = check(cast.viewer, {"a.yaml": {"projects": [{"name": name, "title": "x", "members": members}]}})
        return json.dumps(drift).replace(name, "NAME")

    assert of_project("ranking") == of_project("absent")
    check(cast.viewer, {"a.yaml": {"access": {"passwords": True}}}, status=403)


def test_ended_roles_and_scheduled_prices_are_no_drift(cast):
    ended = {"email": "new@test.example", "roles": [{"role": "viewer", "until": "2020-01-01"}]}
    files = {"site.yaml": {"pools": [{"name": "h100", "price": 2}], "people": [ended]}}
    apply_files(cast.admin, files)
    hours_pass(3, PoolPrice.objects.exclude(amount=None), "starts_at")
    cast.admin.expect(200, "PATCH", "prices/", {"prices": {"h100": 3}, "starts_at": in_hours(1)})
    hours_pass(2, PoolPrice.objects.filter(amount=3), "starts_at")
    assert differences(cast.admin, files, prune=True) == set()
    assert prune(cast.admin, {"site.yaml": {}})["changes"] == []
