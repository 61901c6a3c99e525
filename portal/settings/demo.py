"""Settings for one process on loopback. `turnwell demo` passes its options in as _TURNWELL_DEMO_* variables."""

import os
from pathlib import Path

from portal.settings import parsers, safety
from portal.settings.base import *
from portal.settings.storages import storages_setting
from portal.settings.variables import read_variable

DEMO = True
DATA_DIR = Path(os.environ["_TURNWELL_DEMO_DATA"])
KUBECONFIG = os.environ.get("_TURNWELL_DEMO_KUBECONFIG", "")
LOCAL_BACKEND = not KUBECONFIG
LOCAL_GPUS = read_variable("TURNWELL_LOCAL_GPUS", parsers.parse_list)
SECRET_KEY = (DATA_DIR / "secret.key").read_text()
ENCRYPTION_KEYS = [SECRET_KEY]
ROOT_URLCONF = "portal.demo.urls"
STORAGES = storages_setting(DATA_DIR, FILES_BUCKET)

_port = os.environ.get("_TURNWELL_DEMO_PORT", "8000")
PUBLIC_URL = f"http://127.0.0.1:{_port}"
WORKSPACE_DOMAIN = "localhost"
# This machine's address on the cluster's network. Only requests with a workload's own token are served there.
WORKLOADS_ONLY_AT = os.environ.get("_TURNWELL_DEMO_FACING", "")
_url_for_pods = f"http://{WORKLOADS_ONLY_AT}:{_port}" if WORKLOADS_ONLY_AT else ""
CALLBACK_URL = read_variable(
    "TURNWELL_CALLBACK_URL", parsers.parse_callback_url, default=PUBLIC_URL if LOCAL_BACKEND else _url_for_pods
)
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
if CALLBACK_URL:
    ALLOWED_HOSTS.append(parsers.host_of(CALLBACK_URL))
# Browsers share cookies between the ports of one host, so two demos need different cookie names.
SESSION_COOKIE_NAME = f"turnwell-{_port}"
CSRF_COOKIE_NAME = f"turnwell-csrf-{_port}"

_sqlite = parsers.sqlite_database(DATA_DIR / "turnwell.sqlite3")
DATABASES = {
    "default": read_variable(
        "TURNWELL_DATABASE_URL", lambda url: parsers.parse_database_url(url) if url else _sqlite, default=""
    )
}
CELERY_BROKER_URL = read_variable("TURNWELL_REDIS_URL", lambda url: url and safety.parse_redis_urls(url), default="")
if not CELERY_BROKER_URL:
    CELERY_BROKER_URL = "memory://localhost"
    CELERY_BROKER_TRANSPORT_OPTIONS = {"polling_interval": 0.05}
