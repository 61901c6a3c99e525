"""Checks Redis, and that a worker takes a message from it and runs the task."""

import secrets
import ssl
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import redis
from django.conf import settings
from kombu import Connection

from portal.celery import app
from portal.doctor.findings import Finding, failure, ok, skipped, warning
from portal.tasks import PING_TASK, answer_key
from turnwell.errors import is_caused_by
from turnwell.quantities import format_count
from workloads.lifecycle.dispatch import installation_key

WORKER_SECONDS = 15
_REDIS_CLUSTER_FIX = "Use a single Redis. It holds nothing that needs to be kept."


def check_broker(*, has_database: bool) -> Iterator[Finding]:
    with app.connection_for_write(settings.CELERY_BROKER_URL) as broker:
        try:
            broker.ensure_connection(max_retries=0, reraise_as_library_errors=False)
            channel: Any = broker.default_channel
            yield from _check_server(channel.client)
            yield _check_worker(broker, channel.client) if has_database else skipped("Workers need the database.")
        except redis.AuthenticationError:
            yield failure("Redis refuses the portal's login.", "Mend the password in TURNWELL_REDIS_URL.")
        except redis.ReadOnlyError:
            yield failure("This Redis is a replica.", "Point TURNWELL_REDIS_URL at the primary.")
        except redis.OutOfMemoryError:
            yield failure("Redis is full, and takes no message.", "Raise its maxmemory, or give the portal its own.")
        except redis.exceptions.NoPermissionError:
            fix = "Allow it all keys, channels and data commands."
            yield failure("Redis denies this user a command or a key.", fix)
        except (redis.RedisError, OSError) as error:
            yield _explain_connection_error(error)


def _explain_connection_error(error: Exception) -> Finding:
    if is_caused_by(error, ssl.SSLCertVerificationError):
        cause = "its certificate is not trusted for that host name"
        fix = "Name its authority with ?ssl_ca_certs=FILE in TURNWELL_REDIS_URL, or with SSL_CERT_FILE."
    elif is_caused_by(error, ssl.SSLError):
        cause = "the TLS handshake failed"
        fix = "Use rediss:// only where the port has TLS."
    elif "DB index" in str(error):  # Redis has no error code for this or the next
        cause = "it has no database of that number"
        fix = "Mend the number at the end of TURNWELL_REDIS_URL."
    elif "cluster mode" in str(error):
        cause = "it is a Redis Cluster"
        fix = _REDIS_CLUSTER_FIX
    else:
        cause = "it does not answer"
        fix = "See that Redis runs, and that this machine reaches the host of TURNWELL_REDIS_URL."
    return failure(f"Redis cannot be used: {cause}.", fix)


def _check_server(client: Any) -> Iterator[Finding]:
    info: dict[str, Any] = {}
    with suppress(redis.ResponseError):  # some providers do not allow INFO
        info = client.info()
    client.set(answer_key("writing"), "", ex=1)
    yield ok(f"Redis {info.get('redis_version', 'of an unknown version')} answers, and takes writes.")
    if info.get("cluster_enabled"):
        yield failure("It is a Redis Cluster, which Celery cannot use.", _REDIS_CLUSTER_FIX)
    eviction_policy = info.get("maxmemory_policy", "")
    if info.get("maxmemory") and eviction_policy.startswith("allkeys"):
        yield warning(
            f"Under {eviction_policy} it drops messages when it is full, and work then waits for the sweep.",
            "Set its maxmemory-policy to noeviction.",
        )


def _check_worker(broker: Connection, client: Any) -> Finding:
    queue = app.conf.task_default_queue
    token = secrets.token_hex(8)
    started_at = time.monotonic()
    backlog_before = client.llen(queue)
    app.send_task(PING_TASK, args=[token], connection=broker, retry=False, expires=600)
    while time.monotonic() - started_at < WORKER_SECONDS:
        answer = client.get(answer_key(token))
        if answer and answer.decode() == installation_key():
            return ok(f"A worker has carried out a task, in {time.monotonic() - started_at:.2f} seconds.")
        if answer:
            detail = "A worker of another installation takes this one's messages."
            return failure(detail, "Give each its own Redis, or its own number at the end of TURNWELL_REDIS_URL.")
        time.sleep(0.02)
    backlog = client.llen(queue)
    if 0 < backlog < backlog_before:
        detail = f"Workers take messages, but are over {WORKER_SECONDS} seconds behind, with {backlog:,} waiting."
        return warning(detail, "If that lasts, run more workers.")
    messages = format_count(backlog, "message")
    return failure(
        f"No worker has carried out a task in {WORKER_SECONDS} seconds, with {messages} waiting.",
        "Start `turnwell worker` with these settings. If one runs, its log says what holds it up.",
    )
