"""Redis, and whether a worker takes a message from it and carries it out."""

import secrets
import ssl
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import redis
from django.conf import settings

from portal.celery import app
from portal.doctor.findings import Finding, failure, ok, skipped, warning
from portal.tasks import ANSWER, answer_key
from turnwell.errors import is_caused_by
from turnwell.quantities import format_count
from workloads.lifecycle.dispatch import installation_key

WORKER_SECONDS = 15

_TLS_FIXES = {
    ssl.SSLCertVerificationError: (
        "its certificate is not trusted for that host name",
        "Name its authority with ?ssl_ca_certs=FILE in TURNWELL_REDIS_URL, or with SSL_CERT_FILE.",
    ),
    ssl.SSLError: ("the TLS handshake failed", "Use rediss:// only where the port has TLS."),
}
# Redis gives these no code of their own.
_FIXES = {
    "DB index": ("it has no database of that number", "Mend the number at the end of TURNWELL_REDIS_URL."),
    "cluster mode": ("it is a Redis Cluster", "Use a single Redis. It holds nothing that needs to be kept."),
}
_UNREACHED = "it does not answer", "See that Redis runs, and that this machine reaches the host of TURNWELL_REDIS_URL."


def check_broker(*, has_database: bool) -> Iterator[Finding]:
    with app.connection_for_write(settings.CELERY_BROKER_URL) as broker:
        try:
            broker.ensure_connection(max_retries=0, reraise_as_library_errors=False)
            channel: Any = broker.default_channel
            client = channel.client
            yield from _check_server(client)
            yield _check_worker(broker, client) if has_database else skipped("Workers need the database.")
        except redis.AuthenticationError:
            yield failure("Redis refuses the portal's login.", "Mend the password in TURNWELL_REDIS_URL.")
        except redis.ReadOnlyError:
            yield failure("This Redis is a replica.", "Point TURNWELL_REDIS_URL at the primary.")
        except redis.OutOfMemoryError:
            yield failure("Redis is full, and takes no message.", "Raise its maxmemory, or give the portal its own.")
        except redis.exceptions.NoPermissionError:
            yield failure(
                "Redis denies this user a command or a key.", "Allow it all keys, channels and data commands."
            )
        except (redis.RedisError, OSError) as error:
            known = [advice for kind, advice in _TLS_FIXES.items() if is_caused_by(error, kind)]
            known += [advice for words, advice in _FIXES.items() if words in str(error)]
            cause, fix = known[0] if known else _UNREACHED
            yield failure(f"Redis cannot be used: {cause}.", fix)


def _check_server(client: Any) -> Iterator[Finding]:
    facts: dict[str, Any] = {}
    with suppress(redis.ResponseError):  # some hosts allow no INFO
        facts = client.info()
    client.set(answer_key("writing"), "", ex=1)
    yield ok(f"Redis {facts.get('redis_version', 'of an unknown version')} answers, and takes writes.")
    if facts.get("cluster_enabled"):
        yield failure("It is a Redis Cluster, which Celery cannot use.", _FIXES["cluster mode"][1])
    if facts.get("maxmemory") and (policy := facts.get("maxmemory_policy", "")).startswith("allkeys"):
        yield warning(
            f"Under {policy} it drops messages when it is full, and work then waits for the sweep.",
            "Set its maxmemory-policy to noeviction.",
        )


def _check_worker(broker: Any, client: Any) -> Finding:
    queue, token, began = app.conf.task_default_queue, secrets.token_hex(8), time.monotonic()
    before = client.llen(queue)
    app.send_task(ANSWER, args=[token], connection=broker, retry=False, expires=600)
    while time.monotonic() - began < WORKER_SECONDS:
        if answer := client.get(answer_key(token)):
            if answer.decode() != installation_key():
                detail = "A worker of another installation takes this one's messages."
                return failure(detail, "Give each its own Redis, or its own number at the end of TURNWELL_REDIS_URL.")
            return ok(f"A worker has carried out a task, in {time.monotonic() - began:.2f} seconds.")
        time.sleep(0.02)
    if 0 < (waiting := client.llen(queue)) < before:
        detail = f"Workers take messages, but are over {WORKER_SECONDS} seconds behind, with {waiting:,} waiting."
        return warning(detail, "If that lasts, run more workers.")
    return failure(
        f"No worker has carried out a task in {WORKER_SECONDS} seconds, with {format_count(waiting, 'message')} waiting.",
        "Start `turnwell worker` with these settings. If one runs, its log says what holds it up.",
    )
