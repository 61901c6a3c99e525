"""Whatever a folder has held before, pruning leaves the site as a fresh one that was made from its last files."""

import json
import random
from collections import defaultdict

import pytest
from django.db import transaction

from tenants.models import Scope
from tests.support.site_files import apply_files, check, prune

FOLDER = {"folders": ["site"]}


def some(rng, candidates):
    return [candidate for candidate in candidates if rng.random() < 0.6]


def some_fields(rng, **choices):
    return {field: rng.choice(choices[field]) for field in some(rng, choices)}


def random_rules(rng):
    policy = some_fields(rng, max_time_limit=["1d", "48h", None], priorities=[["low"], ["low", "high"]])
    budget = some_fields(rng, gpu_hours=[10, 20], period=["week", "month", None], when_spent=["warn"])
    policy |= some_fields(rng, required_labels=[["grant"]], label_values=[{"grant": ["a", "b"]}])
    budget |= some_fields(rng, gpu_hours_per_person=[5])
    rules = some_fields(rng, policy=[policy], budget=[budget], run_as=[{"uid": 7}, {"gid": 8}])
    return rules | some_fields(
        rng, title=["A", "B"], storage_limit=["1Ti", "2048Gi"], ends=["2020-01-01", "2999-01-01"]
    )


def random_site(rng):
    pools = some(rng, ["t4", "l4"])
    roles = some(rng, ["tutor"])
    site = some_fields(rng, currency=["EUR", "GBP"], policy=[some_fields(rng, gpus_per_person=[8, 9])])
    site |= some_fields(rng, access=[some_fields(rng, session_lifetime=["60m", "2h"], keys_lapse_after=["never"])])
    site["roles"] = [{"name": name, **some_fields(rng, permissions=[["approve"], ["submit"]])} for name in roles]
    site["pools"] = [
        {"name": name, "node": {"gpus": 8, **some_fields(rng, cpu=[32, 64])}}
        | some_fields(rng, hold_after=["5m", None], price=[1, 2.5], env=[{"A": "1"}, {"B": "2"}])
        for name in pools
    ]
    departments = {}
    for name in some(rng, ["arts", "law"]):
        parent = rng.choice([None, *departments])
        usable = departments[parent]["quota"] if parent else pools
        quota = {pool: {"guaranteed": 4 if parent else 8} for pool in some(rng, usable)}
        departments[name] = {"name": name, "quota": quota, **({"parent": parent} if parent else {})}
    site["departments"] = list(departments.values())
    projects = some(rng, ["one", "two", "three"])
    site["projects"] = [{"name": "ranking", **random_rules(rng)} for _ in some(rng, "x")]  # was there before the files
    for name in projects:
        project = {"name": name, **random_rules(rng), **some_fields(rng, labels=[{"grant": "a"}, {"team": "x"}])}
        department = rng.choice([None, *departments])
        if department:
            usable = some(rng, departments[department]["quota"])
            quota = {pool.upper(): some_fields(rng, guaranteed=[0, 1], limit=[2, 3], weight=[0.5]) for pool in usable}
            project |= {"department": department, **some_fields(rng, quota=[quota])}
        emails = some(rng, ["ann@test.example", "bob@test.example"])
        members = [{"email": email, "role": rng.choice(["viewer", *roles])} for email in emails]
        site["projects"].append(project | some_fields(rng, members=[members]))
    held = [{"role": "researcher", "project": name} for name in some(rng, projects)] + some(rng, [{"role": "viewer"}])
    person = {"email": "cy@test.example", **some_fields(rng, title=["Cy"], run_as=[{"uid": 9}], roles=[held])}
    site["people"] = some(rng, [person])
    places = [{"project": None}, *({"project": name} for name in projects), *({"department": d} for d in departments)]
    for section, choices in [
        ("presets", {"gpus": [1, 2], "cpu": ["500m", 2]}),
        ("environments", {"command": ["a b", ["c"]], "env": [{"A": "1"}]}),
    ]:
        site[section] = [{"name": "own", **place, **some_fields(rng, **choices)} for place in some(rng, places)]
    return site


def spread_over_files(rng, site):
    files = defaultdict(dict)
    paths = rng.sample(["site/a.yaml", "./site/b.yml", "site/more/c.json"], rng.randint(1, 3))
    for section, value in site.items():
        if isinstance(value, list):
            for entry in value:
                files[rng.choice(paths)].setdefault(section, []).append(entry)
        else:
            files[rng.choice(paths)][section] = value
    return files or {paths[0]: {}}


def without_order(value):
    if isinstance(value, dict):
        return {key: without_order(item) for key, item in value.items()}
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        kept = [without_order(item) for item in value if not item.get("archived")]
        return sorted(kept, key=lambda item: json.dumps(item, sort_keys=True))
    return value


def fresh_site_of(admin, site):
    with transaction.atomic():
        admin.apply(**site)
        exported = admin.get("site/")
        transaction.set_rollback(True)
    return without_order(exported)


@pytest.mark.parametrize(
    ("seed", "steps"),
    [
        *(pytest.param(seed, 3, marks=pytest.mark.slow) for seed in range(2)),
        *(pytest.param(seed, 6, marks=pytest.mark.exhaustive) for seed in range(2, 22)),
    ],
)
def test_a_pruned_site_equals_a_fresh_one(cast, seed, steps):
    rng = random.Random(seed)
    sites = [random_site(rng) for _ in range(steps - 1)]
    sites.append(rng.choice([*sites[:-1], {}]))  # a revert
    fresh_sites = [fresh_site_of(cast.admin, site) for site in sites]
    for step, (site, fresh) in enumerate(zip(sites, fresh_sites, strict=True)):
        files = spread_over_files(rng, site)
        if step == 0:
            apply_files(cast.admin, files)
        else:
            differs = check(cast.admin, files, prune=True, **FOLDER)["differs"]
            assert bool(prune(cast.admin, files, **FOLDER)["changes"]) == differs
        assert without_order(cast.admin.get("site/")) == fresh
        assert check(cast.admin, files, prune=True, **FOLDER)["differences"] == []
        for project in Scope.objects.projects().filter(name="one", archived=False):  # so that it is only archived
            cast.admin.expect(201, "POST", "tokens/", {"name": f"step {step}", "project": project.name})
