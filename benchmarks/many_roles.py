"""Times pages for a person with one role and for one with 300, among 1,000 projects on PostgreSQL.

eval "$(bin/services up)"; .venv/bin/python benchmarks/many_roles.py
"""

import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any

PROJECTS = 1000
ROLES = 300
REPEATS = 15
PATHS = "/", "/workloads/", "/workloads/new/", "/projects/project-0/", "/experiments/", "/notifications/", "/usage/"


def main() -> None:
    sys.path.insert(0, str(Path(__file__).parents[1]))
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    import django
    from django.db import connection

    django.setup()
    connection.settings_dict["TEST"]["NAME"] = "turnwell_many_roles"
    name = connection.settings_dict["NAME"]
    connection.creation.create_test_db(verbosity=0, autoclobber=True)
    try:
        few, many = fill()
        print(f"{'1 role':>9} {f'{ROLES} roles':>10}  median of {REPEATS}")
        for path in PATHS:
            print(f"{median_ms(few, path):6.1f} ms {median_ms(many, path):7.1f} ms  {path}")
    finally:
        connection.creation.destroy_test_db(name, verbosity=0)


def fill() -> list[Any]:
    """Returns a browser for each of the two people."""
    from django.db import connection
    from django.test import Client

    from portal.sitefile.apply import apply_site
    from tenants.auth.principal import Principal
    from tenants.models import Account

    projects = [{"name": f"project-{n}", "department": f"department-{n % 20}"} for n in range(PROJECTS)]
    roles = [{"role": "researcher", "project": f"project-{n}"} for n in range(ROLES)]
    people = [{"email": "few@test.example", "roles": roles[:1]}, {"email": "many@test.example", "roles": roles}]
    site = {
        "pools": [{"name": "h100", "nodes": 2, "node": {"gpus": 8, "cpu": 96, "memory": "768Gi"}}],
        "departments": [{"name": f"department-{n}"} for n in range(20)],
        "projects": projects,
        "people": people,
    }
    apply_site(Principal.system(), site)
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")
    browsers = []
    for person in people:
        browser = Client(headers={"Host": "127.0.0.1:8000"})
        browser.force_login(Account.objects.get(name=person["email"]))
        browsers.append(browser)
    return browsers


def median_ms(browser: Any, path: str) -> float:
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        response = browser.get(path)
        times.append(time.perf_counter() - began)
        assert response.status_code == 200, f"{path} gave {response.status_code}"
    return 1000 * statistics.median(times)


if __name__ == "__main__":
    main()
