"""Reads TURNWELL_* variables. Each can also be given as NAME_FILE, the path of a file that holds the value."""

import os
import re
from collections.abc import Callable
from email.utils import parseaddr
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

import environ
from django.core.exceptions import ImproperlyConfigured

T = TypeVar("T")

LOOPBACK = ("localhost", "127.0.0.1", "::1")
HOST_NAME = re.compile(r"[\w-]+(\.[\w-]+)*\.?")

NAMES: set[str] = set()  # of all that have been read


class Unfit(ValueError):
    """Says what is wrong with a value, without repeating any secret of it."""


class BadSetting(ImproperlyConfigured):
    """A variable that is missing or refused. `needs` says what it should hold, where that is known."""

    def __init__(self, name: str, problem: str, needs: str = "") -> None:
        super().__init__(f"{problem} It needs {needs}." if needs else problem)
        self.name = name
        self.problem = problem
        self.needs = needs


def variable(name: str, parse: Callable[[str], T], default: str | None = None, *, needs: str = "") -> T:
    """Without a default it is required, and `needs` says what it should hold."""
    NAMES.add(name := f"TURNWELL_{name}")
    value = os.environ.get(name) or default
    if path := os.environ.get(f"{name}_FILE"):
        try:
            value = Path(path).read_text().strip() or default
        except (OSError, UnicodeError):
            raise BadSetting(name, f"{name}_FILE names {path}, which cannot be read as text.") from None
    if value is None:
        raise BadSetting(name, f"{name} is not set.", needs)
    try:
        return parse(value)
    except Unfit as error:
        raise BadSetting(name, f"{name} is not valid. {error}", needs) from None
    except ValueError as error:
        # The value may be a secret, so it is repeated only by parsers of values that are not.
        raise BadSetting(name, f"{name} is not valid." if needs else f"{name} is not valid. {error}", needs) from None


def address(*schemes: str) -> Callable[[str], str]:
    def parse(url: str) -> str:
        parts = urlsplit(url := url.strip())
        if parts.scheme not in schemes or parts.port == 0:
            raise ValueError
        return url.rstrip("/")

    return parse


def callback_url(default: str) -> str:
    """Empty where workloads cannot reach the portal."""
    needs = "the portal's address as pods see it, such as http://turnwell.turnwell.svc:8000, or none"
    return variable("CALLBACK_URL", lambda url: "" if url == "none" else origin(url), default or "none", needs=needs)


def origin(url: str) -> str:
    parts = urlsplit(url := address("http", "https")(url))
    if not _is_host(parts.hostname) or parts.path or parts.query or parts.fragment or "@" in parts.netloc:
        raise ValueError
    return url


def _is_host(name: str | None) -> bool:
    """Django would take `*` or a leading dot as leave to answer to other names."""
    return bool(name and (":" in name or HOST_NAME.fullmatch(name)))  # urlsplit has checked an IPv6 address


def host_of(url: str) -> str:
    host = urlsplit(url).hostname or ""
    return f"[{host}]" if ":" in host else host


def bucket(url: str) -> dict[str, str] | None:
    if not url:
        return None
    parts = urlsplit(address("https", "http")(url))
    name, _, prefix = parts.path.strip("/").partition("/")
    region = dict(parse_qsl(parts.query)).get("region", "")
    is_named = re.fullmatch(r"[\w.-]+", name) and re.fullmatch("[a-zA-Z0-9-]*", region)
    if not (is_named and _is_host(parts.hostname) and parts.username and parts.password):
        raise ValueError
    return {
        "endpoint": f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}",
        "bucket": name,
        "prefix": prefix,
        "region": region,
        "access_key_id": unquote(parts.username),
        "secret_access_key": unquote(parts.password),
    }


def files_bucket() -> dict[str, str] | None:
    def parse(url: str) -> dict[str, str] | None:
        where = bucket(url)
        if where and where["prefix"] and {"", ".", ".."} & set(where["prefix"].split("/")):
            raise ValueError
        return where

    needs = "an address such as https://KEY_ID:SECRET@HOST/BUCKET/PREFIX?region=REGION"
    return variable("FILES_BUCKET", parse, "", needs=needs)


class MailServer(NamedTuple):
    host: str = ""
    port: int = 0
    user: str = ""
    password: str = ""
    starts_tls: bool = False
    is_tls: bool = False


def mail_server(url: str) -> MailServer:
    """STARTTLS is required of smtp://, except on loopback or with ?tls=none."""
    if not url:
        return MailServer()
    parts = urlsplit(address("smtp", "smtps")(url))
    is_tls = parts.scheme == "smtps"
    host = parts.hostname or ""
    if not _is_host(host) or parts.path.strip("/") or parts.query not in ("", "" if is_tls else "tls=none"):
        raise ValueError
    is_plain = bool(parts.query) or host in LOOPBACK
    login = unquote(parts.username or ""), unquote(parts.password or "")
    return MailServer(host, parts.port or (465 if is_tls else 587), *login, not (is_tls or is_plain), is_tls)


def sender(text: str) -> str:
    if text and not (text.isprintable() and re.fullmatch(r"[^@\s]+@[\w.-]+", parseaddr(text)[1])):
        raise ValueError
    return text


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ValueError(f"{text!r} is not a whole number above 0.")
    return int(text)


def database(url: str) -> dict[str, Any]:
    config = environ.Env.db_url_config(address("postgres", "postgresql", "sqlite")(url))
    if "sqlite" in config["ENGINE"]:
        return sqlite(Path(config["NAME"]))
    pool = {"min_size": 1, "max_size": 24, "timeout": 15}
    options = {"pool": pool, "connect_timeout": 5, "options": "-c lock_timeout=30s", **config.get("OPTIONS", {})}
    return {**config, "OPTIONS": options, "CONN_HEALTH_CHECKS": True}


def sqlite(path: Path) -> dict[str, Any]:
    pragmas = "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL"
    options = {"transaction_mode": "IMMEDIATE", "timeout": 30, "init_command": pragmas}
    return {"ENGINE": "django.db.backends.sqlite3", "NAME": str(path), "OPTIONS": options}


def storages(data_dir: Path, where: dict[str, str] | None = None) -> dict[str, Any]:
    folder = {"location": data_dir / "files", "allow_overwrite": True, "file_permissions_mode": 0o600}
    in_folder = {"BACKEND": "django.core.files.storage.FileSystemStorage", "OPTIONS": folder}
    in_bucket = {
        "BACKEND": "workloads.storage.portal_bucket.BucketStorage",
        "OPTIONS": {"where": where, "folder": folder},
    }
    return {
        "default": in_bucket if where else in_folder,
        "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
    }
