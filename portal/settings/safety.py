"""Readers for the settings that can be unsafe in production, or that a library would only stumble over later."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from portal.settings.variables import HOST_NAME, LOOPBACK, Unfit, address, database, origin
from turnwell.documents import read_document
from turnwell.errors import Refusal
from workloads.backends.kubernetes.api import IN_CLUSTER

_PLACEHOLDER = re.compile(
    r"(?i)(change|replace).?(me|this)|placeholder|example|insecure|not.?(a.?)?secret|secret.?key|your.|random|openssl"
)
_DJANGOS_OPTIONS = {"assume_role", "isolation_level", "prepare_threshold", "server_side_binding"}
_REDIS_FILES = "ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile"
_REDIS_OPTIONS = {
    *_REDIS_FILES,
    *("ssl_cert_reqs", "ssl_check_hostname", "ssl_password", "ssl_ca_data", "ssl_ciphers"),
    *("virtual_host", "userid", "password", "port", "heartbeat", "credential_provider"),
}


def long_key(key: str) -> str:
    if len(key) < 32 or len(set(key)) < 8:
        raise ValueError
    key.encode()
    return key


def secret_key(key: str) -> str:
    """Words may label a key, as long as a random stretch comes with them."""
    if _PLACEHOLDER.search(key) and not re.search(r"(?=[^\s_-]*\d)[^\s_-]{16}", _PLACEHOLDER.sub(" ", key)):
        raise Unfit("It is a placeholder, which anybody could guess.")
    return long_key(key)


def encryption_keys(text: str) -> list[str]:
    """An older key only decrypts. It may be a placeholder that the site is getting away from."""
    keys = text.replace(",", " ").split()
    return [*map(secret_key, keys[:1]), *map(long_key, keys[1:])]


def public_url(url: str) -> str:
    parts = urlsplit(address("https", "http")(url))
    url = origin(f"{parts.scheme}://{parts.netloc}{parts.path}")
    if parts.scheme == "http" and parts.hostname not in LOOPBACK:
        raise Unfit("Over http, sessions and tokens would cross the network in the clear.")
    return url


def domain(name: str) -> str:
    if len(name := name.strip().lower().removeprefix("*.")) > 240 or not HOST_NAME.fullmatch(name):
        raise ValueError
    return name


def postgres(url: str) -> dict[str, Any]:
    from psycopg.pq import Conninfo

    config = database(address("postgres", "postgresql")(url))
    options, parts = config["OPTIONS"], urlsplit(url)
    if "@" in parts.path + parts.fragment and not parts.path.startswith("//"):
        raise Unfit("Characters such as / and # in its password must be percent-encoded.")
    if not (config["NAME"] or "service" in options) or len(config["NAME"]) > 63:
        raise Unfit("It must end with the name of a database.")
    known = {each.keyword.decode() for each in Conninfo.get_defaults()} | _DJANGOS_OPTIONS
    _require_known({name for name in options if name != "pool" or not isinstance(options[name], dict)}, known)
    if config.get("CONN_MAX_AGE", 0) != 0 or config.get("ATOMIC_REQUESTS") or not config.get("AUTOCOMMIT", True):
        raise Unfit("The portal manages its connections and transactions itself, so leave out the options for those.")
    if options.get("sslmode", "prefer") not in ("disable", "allow", "prefer", "require", "verify-ca", "verify-full"):
        raise Unfit("Its sslmode is not one of PostgreSQL's, such as verify-full.")
    return config


def redis(urls: str) -> str:
    """Celery takes several, with semicolons between, and tries them in turn."""
    return ";".join(map(_redis, urls.split(";")))


def _redis(url: str) -> str:
    parts = urlsplit(url := address("redis", "rediss")(url))
    options = dict(parse_qsl(parts.query))
    if "://" not in url or parts.fragment or not re.fullmatch("(/[0-9]{1,5})?/?", parts.path):
        raise Unfit("Only the number of a database can follow the host, and a password must be percent-encoded.")
    _require_known(set(options), _REDIS_OPTIONS)
    for name in _REDIS_FILES:
        if name in options and not os.access(options[name], os.R_OK):
            raise Unfit(f"The file that its {name} names cannot be read.")
    checks = options.get("ssl_cert_reqs", "required")
    if not re.fullmatch("required|optional|none|CERT_(REQUIRED|OPTIONAL|NONE)", checks):
        raise Unfit("Its ssl_cert_reqs must be `required`.")
    if checks in ("none", "CERT_NONE") and parts.hostname not in LOOPBACK:
        raise Unfit(
            "It turns off the check of Redis's certificate. Name your authority with ?ssl_ca_certs=FILE instead."
        )
    if parts.scheme == "rediss" and "ssl_cert_reqs" not in options:  # Celery would take any certificate
        return f"{url.rstrip('?')}{'&' if parts.query else '?'}ssl_cert_reqs=required"
    return url


def _require_known(options: set[str], known: set[str]) -> None:
    if unknown := options - known:
        # What follows an unencoded ? in a password looks like an option too.
        named = f" {min(unknown)}" if re.fullmatch(r"[a-z]+(_[a-z]+)+", min(unknown)) else ""
        raise Unfit(f"It has an option{named} that is not known.")


def kubeconfig(path: str) -> str:
    if path == IN_CLUSTER:
        return path
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        raise Unfit("It names no file that can be read.")
    if fault := unguarded_server(path):
        raise Unfit(f"Its current context {fault.problem}. {fault.fix}")
    return path


@dataclass(frozen=True)
class ServerFault:
    problem: str
    fix: str


def unguarded_server(path: str, context: str = "") -> ServerFault | None:
    """How a context would give its credentials to whoever answers. A file that makes no sense is not judged here."""
    try:
        config = read_document(Path(path).read_bytes())
        contexts, clusters = (
            {each["name"]: each[kind] for each in config[f"{kind}s"]} for kind in ("context", "cluster")
        )
        cluster = clusters[contexts[context or config["current-context"]]["cluster"]]
        server = urlsplit(cluster["server"])
    except (OSError, Refusal, LookupError, TypeError, ValueError, AttributeError):
        return None
    if server.hostname in LOOPBACK:
        return None
    if server.scheme != "https":
        return ServerFault("calls the API server without TLS", "Give it an https address.")
    if str(cluster.get("insecure-skip-tls-verify")).lower() in ("true", "yes", "on"):
        return ServerFault("has insecure-skip-tls-verify", "Give it the cluster's certificate-authority instead.")
    return None


def writable_folder(path: str) -> Path:
    """One that is not there yet is made at its first use."""
    nearest = next(each for each in (Path(path).absolute(), *Path(path).absolute().parents) if os.path.lexists(each))
    if not os.path.isdir(nearest):
        raise Unfit(f"{nearest} is not a folder.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise Unfit(f"User {os.getuid()} cannot write in {nearest}.")
    return Path(path)
