"""The demo's settings on a scratch folder. With TURNWELL_TEST_POSTGRES, the database is PostgreSQL."""

import atexit
import gc
import os
import shutil
import tempfile
from pathlib import Path

gc.set_threshold(50_000)  # With the default, the tests spend much of their time walking all of Django.

_data = Path(tempfile.mkdtemp(prefix="turnwell-tests-"))
atexit.register(shutil.rmtree, _data, ignore_errors=True)
(_data / "secret.key").write_text("only for tests")
for _name in [name for name in os.environ if name.startswith("TURNWELL_") and not name.startswith("TURNWELL_TEST_")]:
    del os.environ[_name]
os.environ["_TURNWELL_DEMO_DATA"] = str(_data)

from portal.settings.demo import *
from portal.settings.parsers import parse_database_url

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]  # the real one is slow on purpose

if _postgres := os.environ.get("TURNWELL_TEST_POSTGRES"):
    DATABASES = {"default": parse_database_url(f"{_postgres}/postgres") | {"TEST": {"NAME": f"test_{os.getpid()}"}}}
else:
    DATABASES["default"]["TEST"] = {"NAME": str(_data / "test.sqlite3")}  # a file, since tests use threads
