"""Empty, migrated databases for tests to copy. Migrating takes longer than most test files, so it is done once.

Each is named by a digest of the migrations, so a changed migration makes a new one.
"""

import fcntl
import hashlib
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import psycopg

ROOT = Path(__file__).parents[2]
CACHE = ROOT / ".pytest_cache" / "migrated"


def sqlite_file():
    path = CACHE / f"{_digest()}.sqlite3"
    with _alone("sqlite"):
        if not path.exists():
            for stale in CACHE.glob("*.sqlite3"):
                stale.unlink()
            with tempfile.TemporaryDirectory(dir=CACHE) as folder:
                _migrate(f"{folder}/new", postgres="")
                os.replace(f"{folder}/new", path)
    return path


def postgres_template(server):
    name = f"migrated_{_digest()}"
    with _alone("postgres"), psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
        if not connection.execute("SELECT 1 FROM pg_database WHERE datname = %s", [name]).fetchone():
            draft = f"draft_{os.getpid()}"
            connection.execute(f"CREATE DATABASE {draft}")
            _migrate(draft, postgres=server)
            connection.execute(f"ALTER DATABASE {draft} RENAME TO {name}")
    return name


@cache
def _digest():
    files = [ROOT / "constraints.txt", *sorted(ROOT.glob("*/migrations/*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]


@contextmanager
def _alone(name):
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _migrate(name, postgres):
    variables = {"DJANGO_SETTINGS_MODULE": "tests.settings", "TURNWELL_TEST_POSTGRES": postgres}
    command = [sys.executable, "-m", "tests.support.migrated", name]
    subprocess.run(command, cwd=ROOT, env=os.environ | variables, check=True)


def _main(name):
    import django
    from django.conf import settings
    from django.core.management import call_command
    from django.db import connection

    settings.DATABASES["default"]["NAME"] = name
    django.setup()
    call_command("migrate", verbosity=0, skip_checks=True)
    call_command("flush", verbosity=0, interactive=False, inhibit_post_migrate=True)
    connection.close()


if __name__ == "__main__":
    _main(sys.argv[1])
