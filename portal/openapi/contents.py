"""The reference's table of contents: each route's subject, and each operation's summary."""

from typing import NamedTuple


class Subject(NamedTuple):
    about: str
    routes: str  # the first parts of their paths


SUBJECTS = {
    "Workloads": Subject("Submitting, following and deciding work.", "workloads approvals code available"),
    "Experiments": Subject("Searches over hyperparameters, and their trials.", "experiments"),
    "Results": Subject("Runs, checkpoints and the model registry.", "runs checkpoints models"),
    "Catalogue": Subject("What people choose from when they submit.", "environments presets templates"),
    "Data": Subject("Data sources, their files, and credentials.", "data-sources credentials"),
    "Organisation": Subject(
        "Departments and projects with their quotas, and the site file.",
        "site departments projects policy quota-requests temporary-quotas loans checklist",
    ),
    "Pools": Subject(
        "Clusters, pools and nodes.", "clusters pools pool-suggestions nodes maintenance unmanaged-pods unknown-jobs"
    ),
    "Usage": Subject("What is used and what it costs.", "usage budgets prices price-corrections attention history"),
    "People": Subject("Accounts, roles and tokens.", "me people service-accounts grants roles who-can tokens login"),
    "Security": Subject("Signing in, secrets and the audit log.", "access providers secrets outbound audit"),
    "Events": Subject("What has happened, and who is told.", "events webhooks notifications"),
    "Schemas": Subject("What describes the API and the files.", "schema schemas"),
}

# The usual actions on a collection are worded from its path. Other operations have a `summary` of their own.
_VERBS = {"create": "Create", "retrieve": "Get", "partial_update": "Change", "destroy": "Delete"}


def subject_of(route: str) -> str | None:
    return next((name for name, subject in SUBJECTS.items() if route in subject.routes.split()), None)


def usual_summary(route: str, action: str) -> str | None:
    nouns = route.replace("-", " ")
    if action in _VERBS:
        return f"{_VERBS[action]} {'an' if nouns[0] in 'aeiou' else 'a'} {nouns.removesuffix('s')}"
    return f"List {nouns}" if action == "list" else None
