"""PostgreSQL, Redis and Kubernetes. There is no setting that turns on the local backend or the demo's routes."""

import sys
from pathlib import Path
from urllib.parse import urlsplit

from portal.settings import safety
from portal.settings.base import *
from portal.settings.variables import LOOPBACK, callback_url, files_bucket, host_of, storages, variable
from workloads.backends.kubernetes.api import IN_CLUSTER

DEMO = False
LOCAL_BACKEND = False
SECRET_KEY = variable(
    "SECRET_KEY", safety.secret_key, needs="32 or more random characters, as from `openssl rand -hex 32`"
)
# The secret key comes last, so that it opens what was saved before there were keys of its own.
ENCRYPTION_KEYS = [
    *variable(
        "ENCRYPTION_KEYS",
        safety.encryption_keys,
        "",
        needs="keys of 32 or more random characters, separated by commas, the newest first",
    ),
    SECRET_KEY,
]
PUBLIC_URL = variable(
    "PUBLIC_URL", safety.public_url, needs="the portal's address, such as https://turnwell.example.com"
)
DATABASES = {
    "default": variable("DATABASE_URL", safety.postgres, needs="an address such as postgres://USER:PASSWORD@HOST/NAME")
}
CELERY_BROKER_URL = variable("REDIS_URL", safety.redis, needs="an address such as redis://HOST:6379/0")
KUBECONFIG = variable(
    "KUBECONFIG",
    safety.kubeconfig,
    needs=f"the path of a kubeconfig, or {IN_CLUSTER}. Only the demo runs local processes",
)
FILES_BUCKET = files_bucket()
# The other commands may run where the volume is not mounted.
_saves_there = {"serve", "worker"} & set(sys.argv) and not (FILES_BUCKET and CHECKPOINT_BUCKET)
DATA_DIR = variable(
    "DATA_DIR",
    safety.writable_folder if _saves_there else Path,
    needs="a folder for saved logs and code, which the web server and the workers share",
)
STORAGES = storages(DATA_DIR, FILES_BUCKET)

_host = urlsplit(PUBLIC_URL).hostname or ""
CALLBACK_URL = callback_url("" if _host in LOOPBACK else PUBLIC_URL)
WORKLOADS_ONLY_AT = ""
ALLOWED_HOSTS = [host_of(url) for url in (PUBLIC_URL, CALLBACK_URL) if url]
WORKSPACE_DOMAIN = variable(
    "WORKSPACE_DOMAIN",
    safety.domain,
    "localhost" if _host in LOOPBACK else _host.replace(":", "-"),
    needs="a domain whose every subdomain leads to the portal, such as turnwell-workspaces.example.com",
)
CSRF_TRUSTED_ORIGINS = [PUBLIC_URL]
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = PUBLIC_URL.startswith("https:")
if SESSION_COOKIE_SECURE:
    # From any proxy, trusted or not, so that links in replies start with https. A caller can mislead only themselves.
    SECURE_PROXY_SSL_HEADER = "HTTP_X_FORWARDED_PROTO", "https"
    # With this prefix, no other host under the same domain can set these cookies.
    SESSION_COOKIE_NAME, CSRF_COOKIE_NAME = "__Host-turnwell", "__Host-turnwell-csrf"
