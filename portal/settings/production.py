"""Settings for PostgreSQL, Redis and Kubernetes. No variable turns on the local backend or the demo's routes."""

import sys
from pathlib import Path
from urllib.parse import urlsplit

from portal.settings import parsers, safety
from portal.settings.base import *
from portal.settings.storages import storages_setting
from portal.settings.variables import read_variable

DEMO = False
LOCAL_BACKEND = False
SECRET_KEY = read_variable("TURNWELL_SECRET_KEY", safety.parse_secret_key)
# The secret key comes last, so that it still decrypts what was stored before the site had separate encryption keys.
ENCRYPTION_KEYS = [*read_variable("TURNWELL_ENCRYPTION_KEYS", safety.parse_encryption_keys), SECRET_KEY]
PUBLIC_URL = read_variable("TURNWELL_PUBLIC_URL", safety.parse_public_url)
DATABASES = {"default": read_variable("TURNWELL_DATABASE_URL", safety.parse_postgres_url)}
CELERY_BROKER_URL = read_variable("TURNWELL_REDIS_URL", safety.parse_redis_urls)
KUBECONFIG = read_variable("TURNWELL_KUBECONFIG", safety.parse_kubeconfig_path)

# Only the web server and the workers write to the data folder. Other commands may run where it is not mounted.
_writes_to_data_dir = {"serve", "worker"} & set(sys.argv) and not (FILES_BUCKET and CHECKPOINT_BUCKET)
DATA_DIR = read_variable("TURNWELL_DATA_DIR", safety.parse_writable_folder if _writes_to_data_dir else Path)
STORAGES = storages_setting(DATA_DIR, FILES_BUCKET)

_public_host = urlsplit(PUBLIC_URL).hostname or ""
_is_on_loopback = _public_host in parsers.LOOPBACK
CALLBACK_URL = read_variable(
    "TURNWELL_CALLBACK_URL", parsers.parse_callback_url, default="" if _is_on_loopback else PUBLIC_URL
)
WORKLOADS_ONLY_AT = ""
ALLOWED_HOSTS = [parsers.host_of(url) for url in (PUBLIC_URL, CALLBACK_URL) if url]
WORKSPACE_DOMAIN = read_variable(
    "TURNWELL_WORKSPACE_DOMAIN",
    safety.parse_domain,
    default="localhost" if _is_on_loopback else _public_host.replace(":", "-"),
)

CSRF_TRUSTED_ORIGINS = [PUBLIC_URL]
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = PUBLIC_URL.startswith("https:")
if SESSION_COOKIE_SECURE:
    # This header is believed from any proxy, so that links in responses start with https. A caller who forges it
    # misleads nobody else.
    SECURE_PROXY_SSL_HEADER = "HTTP_X_FORWARDED_PROTO", "https"
    # The __Host- prefix stops other hosts under the same domain from setting these cookies.
    SESSION_COOKIE_NAME = "__Host-turnwell"
    CSRF_COOKIE_NAME = "__Host-turnwell-csrf"
