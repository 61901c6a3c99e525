"""What the demo and production share. docs/settings.md describes the variables."""

import warnings
from collections.abc import Callable
from typing import Any

from portal.settings.api import *
from portal.settings.assets import ASSETS
from portal.settings.retention import *
from portal.settings.variables import bucket, mail_server, positive, sender, variable
from turnwell.quantities import parse_duration, parse_memory

DEBUG = False
LOCAL_GPUS: list[str] = []
MAX_LOG_SIZE = variable("MAX_LOG_SIZE", parse_memory, "2Gi")
MAX_CODE_SIZE = variable("MAX_CODE_SIZE", parse_memory, "100Mi")
MAX_UPLOAD_SIZE = variable("MAX_UPLOAD_SIZE", parse_memory, "100Gi")
HELPER_IMAGE = variable("HELPER_IMAGE", str.strip, "python:3.12-slim")
GIT_IMAGE = variable("GIT_IMAGE", str.strip, "alpine/git:2.49.1")
MAX_OUTPUT_SIZE = variable("MAX_OUTPUT_SIZE", parse_memory, "10Gi")
UPLOAD_TIMEOUT = variable("UPLOAD_TIMEOUT", parse_duration, "15m")
CHECKPOINT_BUCKET = variable(
    "CHECKPOINT_BUCKET", bucket, "", needs="an address such as https://KEY_ID:SECRET@HOST/BUCKET/PREFIX?region=REGION"
)
OUTFITTER = "experiments.controller.launch_overrides.launch_overrides_for"
API_REQUESTS_PER_MINUTE = variable("API_REQUESTS_PER_MINUTE", positive, "30000")
DATA_UPLOAD_MAX_MEMORY_SIZE = 8 * 2**20
FILE_UPLOAD_MAX_MEMORY_SIZE = LARGE_BODY = 256 * 1024  # a larger one waits for its turn on disk

# Without a host, no email is sent.
EMAIL_HOST, EMAIL_PORT, EMAIL_HOST_USER, EMAIL_HOST_PASSWORD, EMAIL_USE_TLS, EMAIL_USE_SSL = variable(
    "SMTP_URL", mail_server, "", needs="an address such as smtp://USER:PASSWORD@HOST:587 or smtps://HOST"
)
DEFAULT_FROM_EMAIL = variable(
    "EMAIL_FROM", sender, None if EMAIL_HOST else "", needs="a sender such as Turnwell <turnwell@example.com>"
)
EMAIL_TIMEOUT = 10

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django_htmx",
    "lucide",
    "allauth",
    "allauth.account",
    "allauth.socialaccount",
    "allauth.socialaccount.providers.openid_connect",
    "allauth.socialaccount.providers.saml",
    "tenants",
    "quotas",
    "workloads",
    "experiments",
    "events",
    "portal",
]
MIDDLEWARE = [
    "portal.middleware.requests.health",
    "portal.monitoring.requests.observed",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "csp.middleware.CSPMiddleware",
    "portal.middleware.requests.private_replies",
    "portal.middleware.body_limits.large_bodies",
    "portal.middleware.requests.allow_list",
    "portal.client.middleware.matching_client",
    "portal.middleware.requests.Refusals",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "portal.middleware.requests.SlashesForReads",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.auth.middleware.LoginRequiredMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "portal.middleware.resubmission.answer_resubmitted_forms",
    "core.db.remote_checks.repeat_with_answers",
    "portal.preview.pages.confirm_harmful_changes",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [ASSETS / "templates"],
        "OPTIONS": {
            "builtins": ["portal.templatetags.display"],
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.messages.context_processors.messages",
                "portal.views.navigation.navigation",
            ],
        },
    }
]
ROOT_URLCONF = "portal.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
USE_I18N = False

AUTH_USER_MODEL = "tenants.Account"
LOGIN_URL = "sign-in"
# "none" says that there is a proxy in front, but that it has not been named.
TRUSTED_PROXIES = variable("TRUSTED_PROXIES", str.strip, "", needs="address ranges or host names, or none")
SESSION_ENGINE = "tenants.auth.session_store"
SESSION_COOKIE_AGE = 86400
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 12}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
    {"NAME": "django.contrib.auth.password_validation.NumericPasswordValidator"},
]
SOCIALACCOUNT_ADAPTER = "tenants.auth.sso.adapter.Adapter"
SOCIALACCOUNT_REQUESTS_TIMEOUT = 5
ACCOUNT_USER_MODEL_USERNAME_FIELD = "name"
ACCOUNT_USER_MODEL_EMAIL_FIELD = None
CSRF_COOKIE_HTTPONLY = True
CSRF_FAILURE_VIEW = "portal.views.errors.stale_form"
MESSAGE_STORAGE = "django.contrib.messages.storage.session.SessionStorage"
CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        "default-src": ["'self'"],
        "base-uri": ["'none'"],
        "form-action": ["'self'"],
        "frame-ancestors": ["'none'"],
    }
}

# Files are served from where they are installed, so there is no collecting step.
STATIC_URL = "/static/"
STATICFILES_DIRS = [ASSETS / "static"]
WHITENOISE_USE_FINDERS = True
warnings.filterwarnings("ignore", "StreamingHttpResponse must consume synchronous iterators")  # WhiteNoise's are small

CELERY_TASK_IGNORE_RESULT = True
CELERY_TASK_DEFAULT_QUEUE = "turnwell"
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_WORKER_HIJACK_ROOT_LOGGER = False
CELERY_WORKER_REDIRECT_STDOUTS = False
CELERY_WORKER_PREFETCH_MULTIPLIER = 0  # portal.working sets the limit
CELERY_WORKER_DISABLE_RATE_LIMITS = True
CELERY_BROKER_CHANNEL_ERROR_RETRY = True  # such as from a Redis that has become a replica
CELERY_BROKER_CONNECTION_RETRY_ON_STARTUP = True
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_BROKER_TRANSPORT_OPTIONS: dict[str, Any] = {
    "socket_connect_timeout": 2,
    "socket_timeout": 5,
    "health_check_interval": 5,
    "max_retries": 0,
    # It costs two calls to Redis for each message, to bring back after an hour what the sweep does in seconds.
    "ack_emulation": False,
}


def _one_of(*words: str) -> Callable[[str], str]:
    return lambda text: words[words.index(text.strip().lower())]


LOG_FORMAT = variable("LOG_FORMAT", _one_of("text", "json"), "text", needs="text or json")
LOG_LEVEL = variable(
    "LOG_LEVEL", _one_of("debug", "info", "warning", "error"), "warning", needs="debug, info, warning or error"
).upper()
_OWN_LOGGERS = "turnwell", "portal", "events", "experiments", "workloads", "quotas", "tenants", "core"
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"text": {"()": "portal.monitoring.logs.Text"}, "json": {"()": "portal.monitoring.logs.Json"}},
    "filters": {"outages": {"()": "portal.monitoring.logs.Outages"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": LOG_FORMAT, "filters": ["outages"]}},
    # Below that, libraries log the addresses that they call and the headers that they send.
    "root": {"handlers": ["stderr"], "level": "ERROR" if LOG_LEVEL == "ERROR" else "WARNING"},
    "loggers": {
        **{name: {"level": LOG_LEVEL} for name in _OWN_LOGGERS},
        "turnwell.start": {"level": "INFO"},
        "django": {"handlers": [], "level": "ERROR"},
        "allauth": {"level": "CRITICAL"},  # a failed sign-in is told to the person, and to the audit log
        "django.security.DisallowedHost": {"level": "CRITICAL"},  # the caller is told instead
    },
}
