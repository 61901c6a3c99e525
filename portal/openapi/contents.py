"""The reference's table of contents: the tag under which each route is listed, and the default summaries."""

from typing import NamedTuple


class Tag(NamedTuple):
    description: str
    resources: str  # the first segments of its routes' paths, separated by spaces


TAGS = {
    "Workloads": Tag("Submit, follow and approve workloads.", "workloads arrays approvals code available"),
    "Experiments": Tag("Searches over hyperparameters, and their trials.", "experiments"),
    "Results": Tag(
        "Runs, comparisons, checkpoints and the model registry.", "runs comparison tensorboard checkpoints models"
    ),
    "Catalogue": Tag("The environments, presets and templates of workloads.", "environments presets templates"),
    "Data": Tag("Data sources, their files, and credentials.", "data-sources uploads credentials storage"),
    "Organisation": Tag(
        "Departments and projects with their quotas, and the site file.",
        "site departments projects policy quota-requests temporary-quotas loans what-ifs checklist",
    ),
    "Pools": Tag(
        "Clusters, pools and nodes.",
        "clusters pools pool-suggestions pool-tests nodes maintenance unmanaged-pods unknown-jobs",
    ),
    "Usage": Tag(
        "Usage, statements, budgets and prices.", "usage statements budgets prices price-corrections attention history"
    ),
    "People": Tag("Accounts, roles and tokens.", "me people service-accounts grants roles who-can tokens login"),
    "Security": Tag("Signing in, secrets and the audit log.", "access providers secrets outbound audit"),
    "Events": Tag("The feed of events, webhooks and notifications.", "events changes webhooks notifications"),
    "Search": Tag("Find anything by its name or its id.", "search"),
    "Schemas": Tag("This document, and the JSON Schemas of the files that you write.", "schema schemas"),
}

_VERBS = {"create": "Create", "retrieve": "Get", "partial_update": "Change", "destroy": "Delete"}


def tag_for(resource: str) -> str:
    return next((name for name, tag in TAGS.items() if resource in tag.resources.split()), resource)


def default_summary(resource: str, action: str) -> str | None:
    """A view set's standard actions are worded from the path. Every other operation declares its own summary."""
    plural = resource.replace("-", " ")
    if action == "list":
        return f"List {plural}"
    if action not in _VERBS:
        return None
    article = "an" if plural[0] in "aeiou" else "a"
    return f"{_VERBS[action]} {article} {plural.removesuffix('s')}"
