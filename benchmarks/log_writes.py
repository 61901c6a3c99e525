"""Measures how much write-ahead log PostgreSQL writes for a poll of a workload's log, on a server of its own.

eval "$(NODES=0 bin/services up)"; .venv/bin/python benchmarks/log_writes.py
"""

import argparse
import os
import random
import statistics
import sys
from pathlib import Path

import django

sys.path.insert(0, str(Path(__file__).parents[1]))


def measure(polls: int, size: int) -> None:
    from django.conf import settings
    from django.core.management import call_command
    from django.db import connection
    from django.test.utils import setup_test_environment

    from portal.sitefile.apply import apply_site
    from quotas.models import Cluster
    from quotas.services.nodes import record_contact
    from tenants.auth.principal import Principal
    from tests.support.cast import SITE, Caller
    from tests.support.workers import Workers
    from turnwell.documents import read_document
    from workloads import logs
    from workloads.lifecycle.dispatch import local_backend
    from workloads.models import Attempt

    def position() -> int:
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_current_wal_insert_lsn() - '0/0'")
            return int(cursor.fetchone()[0])

    setup_test_environment()
    call_command("migrate", verbosity=0)
    apply_site(Principal.system(), read_document(SITE.encode()))
    record_contact(Cluster.objects.get())
    Workers().until(Caller.named("owner").submit(), "running")
    attempt = Attempt.objects.get()
    [output] = Path(settings.DATA_DIR).glob("running/**/log")
    text = random.Random(0)
    written = []
    try:
        for _ in range(polls):
            with output.open("a") as file:
                print(text.randbytes(size).hex()[: size - 1], file=file)
            before = position()
            logs.copy_new_output(attempt, 0, seconds=10)
            written.append(position() - before)
        assert b"".join(logs.read_excerpt(attempt, 0).chunks) == output.read_bytes()
    finally:
        local_backend().shut_down(0)
    figures = statistics.median(written), statistics.mean(written), max(written)
    print(f"{polls} polls of {size} new bytes")
    print("WAL for a poll: median {:,.0f} bytes, mean {:,.0f}, most {:,.0f}".format(*figures))


def main() -> None:
    from tests.support.own_postgres import OwnPostgres

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--polls", type=int, default=640)
    parser.add_argument("--bytes", type=int, default=819)
    options = parser.parse_args()
    with OwnPostgres() as postgres:
        os.environ["TURNWELL_TEST_POSTGRES"] = postgres.url.removesuffix("/postgres")
        os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
        django.setup()
        measure(options.polls, options.bytes)


if __name__ == "__main__":
    main()
