"""What production's settings refuse, and what they must go on taking."""

import json
import os
import re
import runpy
import sys

import pytest
from django.core.exceptions import ImproperlyConfigured
from kombu import Connection

from portal.settings.catalog import VARIABLES
from tests.support.portals import ROOT

KEY = "9f2c4e7a1b8d3605" + "c0a7e41d92b6f358"
SAFE = {
    "SECRET_KEY": KEY,
    "PUBLIC_URL": "https://turnwell.example.com",
    "DATABASE_URL": "postgres://user:hunter2@db/name",
    "REDIS_URL": "redis://:hunter2@redis:6379/0",
    "KUBECONFIG": "in-cluster",
    "DATA_DIR": "data",
}


def kubeconfig(**cluster):
    clusters = {"used": cluster, "other": {"server": "http://elsewhere.example"}}
    return {
        "current-context": "used",
        "contexts": [{"name": name, "context": {"cluster": name}} for name in clusters],
        "clusters": [{"name": name, "cluster": each} for name, each in clusters.items()],
    }


FILES = {
    "empty": "\n",
    "key": f"{KEY}\n",
    "trusting": json.dumps(kubeconfig(server="https://k8s.example", **{"insecure-skip-tls-verify": True})),
    "plain": json.dumps(kubeconfig(server="http://k8s.example")),
    "proxied": json.dumps(kubeconfig(server="http://127.0.0.1:8001")),
    "guarded": json.dumps(kubeconfig(server="https://k8s.example")),
}


@pytest.fixture
def load(monkeypatch, tmp_path):
    """Reads the settings as a command would. Nothing is connected to."""
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)

    def load(command="serve", **variables):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["turnwell", command])
            patch.setattr(sys.modules["portal.settings"], "base", sys.modules["portal.settings.base"])
            patch.delitem(sys.modules, "portal.settings.base")
            for name, value in (SAFE | variables).items():
                patch.setenv(f"TURNWELL_{name}", value)
            return runpy.run_module("portal.settings.production")

    return load


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("SECRET_KEY", "", "is not set"),
        ("SECRET_KEY", "hunter2", "32 or more"),
        ("SECRET_KEY", "ab" * 32, "32 or more"),
        ("SECRET_KEY", "please-change-me-before-going-live-hunter2", "placeholder"),
        ("SECRET_KEY", "ReplaceThisWithALongAndUnguessableValue", "placeholder"),
        ("SECRET_KEY", "<32 or more random characters go here>", "placeholder"),
        ("SECRET_KEY", "$(openssl rand -hex 32 | tr -d '\\n')", "placeholder"),
        ("SECRET_KEY", KEY + "\udcff", "32 or more"),
        ("SECRET_KEY_FILE", "no-such-file", "cannot be read"),
        ("ENCRYPTION_KEYS", f"your-secret-key-goes-here-hunter2,{KEY}", "placeholder"),
        ("ENCRYPTION_KEYS", f"{KEY},hunter2", "32 or more"),
        ("PUBLIC_URL", "http://turnwell.example.com", "in the clear"),
        ("PUBLIC_URL", "https://*", "such as"),
        ("PUBLIC_URL", "https://.example.com", "such as"),
        ("PUBLIC_URL", "https://user:hunter2@turnwell.example.com", "such as"),
        ("PUBLIC_URL", "https://example.com/turnwell", "such as"),
        ("PUBLIC_URL", "https://[::1", "such as"),
        ("CALLBACK_URL", "http://*", "as pods see it"),
        ("CALLBACK_URL", "http://user:hunter2@turnwell:8000", "as pods see it"),
        ("WORKSPACE_DOMAIN", "a..example.com", "subdomain"),
        ("DATABASE_URL", "sqlite:///hunter2", "such as"),
        ("DATABASE_URL", "postgres://user:hunter2@db", "name of a database"),
        ("DATABASE_URL", "postgres://user:hunter2@db:port/name", "such as"),
        ("DATABASE_URL", "postgres://user:12/hunter2@db/name", "percent-encoded"),
        ("DATABASE_URL", "postgres://user:hunter2@db/name?ssl_mode=require", "option ssl_mode"),
        ("DATABASE_URL", "postgres://user:hunter2@db/name?pool=5", "not known"),
        ("DATABASE_URL", "postgres://user:hunter2@db/name?sslmode=yes", "sslmode"),
        ("DATABASE_URL", "postgres://user:hunter2@db/name?conn_max_age=60", "manages its connections"),
        ("DATABASE_URL", "postgres://user:hunter2@db/name?autocommit=False", "manages its connections"),
        ("REDIS_URL", "memory://", "such as"),
        ("REDIS_URL", "redis://", "number of a database"),
        ("REDIS_URL", "redis://:hunter2@redis/turnwell", "number of a database"),
        ("REDIS_URL", "redis://:12/hunter2@redis/0", "percent-encoded"),
        ("REDIS_URL", "redis://:hunter2;x@redis/0", "such as"),
        ("REDIS_URL", "redis://:hunter2@redis/0?socket_timeout=5", "option socket_timeout"),
        ("REDIS_URL", "rediss://:hunter2@redis/0?ssl_cert_reqs=none", "turns off the check"),
        ("REDIS_URL", "rediss://:hunter2@redis/0?ssl_cert_reqs=CERT_NONE", "turns off the check"),
        ("REDIS_URL", "rediss://:hunter2@redis/0?ssl_cert_reqs=yes", "must be `required`"),
        ("REDIS_URL", "rediss://:hunter2@redis/0?ssl_ca_certs=no-such-file", "cannot be read"),
        ("KUBECONFIG", "no-such-file", "names no file"),
        ("KUBECONFIG", "trusting", "insecure-skip-tls-verify"),
        ("KUBECONFIG", "plain", "without TLS"),
        ("DATA_DIR", "key", "is not a folder"),
        ("DATA_DIR", "key/below", "is not a folder"),
        ("FILES_BUCKET", "https://s3.example.com/bucket", "KEY_ID"),
        ("FILES_BUCKET", "https://id:hunter2@/bucket", "KEY_ID"),
        ("FILES_BUCKET", "https://id:hunter2@s3.example.com/bucket/../up", "KEY_ID"),
        ("CHECKPOINT_BUCKET", "https://id:hunter2@s3.example.com/bucket?region=a b", "KEY_ID"),
        ("SMTP_URL", "smtp://user:hunter2@mail..example.com", "such as"),
        ("MAX_LOG_SIZE", "plenty", "plenty"),
        ("API_REQUESTS_PER_MINUTE", "0", "above 0"),
    ],
)
def test_what_is_unsafe_or_malformed_is_refused_by_name(load, name, value, words):
    with pytest.raises(ImproperlyConfigured, match=f"^TURNWELL_{name} ") as raised:
        load(**{name: value})
    assert words in str(raised.value)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SECRET_KEY", f"example-secret-key-{KEY}"),
        ("SECRET_KEY", "correct horse battery staple lantern"),
        ("SECRET_KEY_FILE", "key"),
        ("ENCRYPTION_KEYS", f"{KEY}, please-change-me-before-going-live"),
        ("ENCRYPTION_KEYS_FILE", "empty"),
        ("PUBLIC_URL", "http://[::1]:8000"),
        ("PUBLIC_URL", "https://10.0.0.7/\n"),
        ("PUBLIC_URL", "https://[fd00::7]"),
        ("CALLBACK_URL", "http://turnwell.turnwell.svc.:8000"),
        ("WORKSPACE_DOMAIN", "*.Work.example.com"),
        ("DATABASE_URL", "postgresql:///name?host=/run/postgresql"),
        ("DATABASE_URL", "postgres://user:p%2F%40@one,two/name?target_session_attrs=read-write&sslmode=verify-full"),
        ("DATABASE_URL", "postgres://user@//cloudsql/project:region:instance/name?conn_max_age=0"),
        ("REDIS_URL", "redis://one:6379/1;redis://two"),
        ("REDIS_URL", "rediss://localhost?ssl_cert_reqs=none"),
        ("KUBECONFIG", "guarded"),
        ("KUBECONFIG", "proxied"),
        ("DATA_DIR", "not/there/yet"),
        ("FILES_BUCKET", "http://id:a%2Fb@minio:9000/bucket/a/b/?region=eu-west-1"),
    ],
)
def test_what_is_safe_is_taken(load, name, value):
    assert load(**{name: value})["DEBUG"] is False


def test_an_empty_file_does_not_stand_for_the_current_folder(load):
    with pytest.raises(ImproperlyConfigured, match="TURNWELL_DATA_DIR is not set"):
        load(DATA_DIR_FILE="empty")


def test_only_what_saves_in_the_data_folder_needs_to_write_there(load, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # root can write anywhere
    for command in "serve", "worker":
        with pytest.raises(ImproperlyConfigured, match=r"TURNWELL_DATA_DIR .* cannot write in"):
            load(command)
    bucket = "https://id:key@s3.example.com/bucket"
    assert load("migrate")["DATA_DIR"] == load(FILES_BUCKET=bucket, CHECKPOINT_BUCKET=bucket)["DATA_DIR"]


@pytest.mark.parametrize("query", ["", "?ssl_ca_certs=key"])
def test_the_certificate_of_redis_is_checked_unasked(load, query):
    url = load(REDIS_URL=f"rediss://redis:6380/0{query}")["CELERY_BROKER_URL"]
    assert Connection(url).ssl["ssl_cert_reqs"].name == "CERT_REQUIRED"


def test_the_catalog_describes_exactly_the_variables_that_are_read():
    source = "".join(path.read_text() for path in (ROOT / "portal" / "settings").glob("*.py"))
    read = set(re.findall(r'read_variable\(\s*"(\w+)"', source))
    assert sorted(variable.name for variable in VARIABLES) == sorted(read)
    assert "TURNWELL_FILES_BUCKET" in read
    assert [variable.name for variable in VARIABLES if not (variable.default and variable.description)] == []
