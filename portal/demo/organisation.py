"""Fills the demo's database before the demo starts to serve."""

import shutil
from dataclasses import replace
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import connection, transaction
from django.utils import timezone

from portal.demo.history import make_history
from portal.demo.volumes import make_volumes
from portal.settings.assets import ASSETS
from portal.sitefile.apply import apply_files, apply_site
from quotas.models import Pool
from quotas.services.nodes import regroup_nodes
from tenants.auth.principal import Principal
from tenants.auth.roles import ADMINISTRATOR
from tenants.models import Account, Installation
from tenants.services.members import grant_role
from tenants.services.people import set_active
from tenants.services.tokens import create_sign_in_link, find_unexpired_token, mint_token
from tenants.specs.accounts import GrantSpec
from turnwell.documents import read_document
from turnwell.errors import Refusal
from turnwell.private_files import write_private

ADMINISTRATOR_EMAIL = "admin@demo.example"


def refuse_production_database() -> None:
    if Installation._meta.db_table not in connection.introspection.table_names():
        return
    if Installation.objects.filter(production=True).exists():
        raise Refusal(
            "This database belongs to a production installation, and the demo would give itself an administrator "
            "there. Unset TURNWELL_DATABASE_URL, or name another database."
        )


@transaction.atomic
def populate(site: object | None, *, with_history: bool) -> str:
    """Loads the site file, or else the example organisation into an empty portal. Returns a sign-in link."""
    system = replace(Principal.system(), address="127.0.0.1")  # so that no allow-list shuts the demo out
    is_example = site is None and not Pool.objects.exists()
    if is_example:
        site = _example_site()
    if site is not None:
        apply_site(system, site)
    if is_example:  # so that one project's pages name a file
        apply_files(
            system, {"files": [{"path": "example/climate.yaml", "content": {"projects": [{"name": "climate"}]}}]}
        )
    regroup_nodes()  # the last start may have used the other backend
    if is_example and with_history and settings.LOCAL_BACKEND:
        make_history()
        make_volumes()
    administrator = grant_role(system, GrantSpec(email=ADMINISTRATOR_EMAIL, role=ADMINISTRATOR.name)).account
    assert administrator
    set_active(system, administrator, True)
    _write_token_file(administrator)
    return create_sign_in_link(system, administrator)


def _example_site() -> Any:
    examples = settings.DATA_DIR / "examples"
    shutil.copytree(ASSETS / "examples", examples, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    site = read_document((examples / "site.yaml").read_bytes())
    [courses] = [project for project in site["projects"] if project["name"] == "courses"]
    courses["ends"] = str(timezone.now().date() + timedelta(days=180))
    # Only the demo knows where the scripts are, and only local processes can reach them there.
    if settings.LOCAL_BACKEND:
        site["environments"].append(
            {
                "name": "examples",
                "title": "The example scripts",
                "working_dir": str(examples),
                "command": "python train.py",
            }
        )
    return site


def _write_token_file(administrator: Account) -> None:
    """A token that still works is kept, so that a restart breaks no script."""
    path = settings.DATA_DIR / "admin.token"
    secret = path.read_text(errors="replace").strip() if path.exists() else ""
    token = find_unexpired_token(secret)
    if not token or token.account != administrator:
        _, secret = mint_token(administrator, "admin.token")
    write_private(path, secret)
