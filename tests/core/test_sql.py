from contextlib import suppress

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from core.db.sql import append_instances, appending_together, execute_for_each, fetch_by_ids, fetch_related, fetch_rows
from quotas.models import Cluster, Pool, PoolChange
from tenants.models import Account, Scope, Token
from tests.support.waiting import service
from workloads.execution.reconciler import ATTEMPT_RELATIONS
from workloads.models import Attempt, CodeArchive, TimelineEntry, Workload


@pytest.fixture
def attempts(cast, workers):
    """Two, of which the first has code."""
    for _ in range(2):
        cast.owner.submit()
    workers.schedule()
    first = Workload.objects.earliest("pk")
    first.code = CodeArchive.objects.create(project=first.project, sender=first.requester, size=1, files=1)
    first.save()
    return list(Attempt.objects.order_by("pk"))


def typed_values(row):
    return {name: (type(value), value) for name, value in vars(row).items() if name != "_state"}


@pytest.mark.parametrize("model", [Account, Attempt, Cluster, CodeArchive, Pool, Scope, Token, Workload])
def test_hand_written_sql_gives_the_instances_that_a_queryset_gives(attempts, model):
    expected = model.objects.in_bulk()
    fetched = fetch_by_ids(model, expected.keys())
    assert fetched
    assert {row.pk: typed_values(row) for row in fetched} == {pk: typed_values(row) for pk, row in expected.items()}
    kinds = {field.get_internal_type() for field in model._meta.concrete_fields}
    assert not kinds & {"BinaryField", "DecimalField", "DurationField", "GenericIPAddressField", "UUIDField"}


def test_related_rows_are_read_with_one_query_for_each_key(attempts, django_assert_num_queries):
    with django_assert_num_queries(6):
        fetch_related(attempts, *ATTEMPT_RELATIONS)
        first, second = attempts
        assert [attempt.workload.pk for attempt in attempts] == [first.workload_id, second.workload_id]
        assert first.workload.project is second.workload.project
        assert first.workload.code.size == 1
        assert second.workload.code is None


def test_a_statement_is_run_with_each_row_of_parameters(attempts):
    first, second = attempts
    rows = [("stopped", first.admitted_at, first.pk), ("it's 100%", None, second.pk)]
    execute_for_each("UPDATE workloads_attempt SET reason = %s, decided_at = %s WHERE id = %s", rows)
    assert list(Attempt.objects.order_by("pk").values_list("reason", "decided_at", "pk")) == rows


def test_appended_rows_are_inserted_in_their_order_when_the_block_ends(attempts):
    notes = TimelineEntry.objects.filter(kind="note").order_by("pk").values_list("message", flat=True)
    messages = ["it's 100%", "naïve 🙂", 'a "\\" b']
    with appending_together():
        for message in messages:
            append_instances([TimelineEntry(workload_id=attempts[0].workload_id, kind="note", message=message)])
        append_instances([PoolChange(pool_id=0)])
        append_instances([])
        assert not notes.exists()
    assert list(notes) == messages
    assert PoolChange.objects.filter(pool_id=0).count() == 1


def test_a_block_that_fails_appends_nothing_and_holds_back_nothing_later(cast):
    with suppress(LookupError), appending_together():
        append_instances([PoolChange(pool_id=0, workload_id=1)])
        raise LookupError
    append_instances([PoolChange(pool_id=0, workload_id=2)])
    assert [change.workload_id for change in PoolChange.objects.filter(pool_id=0)] == [2]


def prepared_statements():
    with connection.cursor() as cursor:
        cursor.execute("SELECT statement FROM pg_prepared_statements")
        return [statement for (statement,) in cursor.fetchall()]


@pytest.mark.postgres
def test_a_repeated_statement_is_prepared_and_no_queryset_is(cast):
    service("POSTGRES")
    for _ in range(3):
        assert fetch_rows("SELECT 1 + %s AS repeated", 2) == [(3,)]
        assert Scope.objects.filter(name="never prepared").count() == 0
    statements = prepared_statements()
    assert "SELECT 1 + $1 AS repeated" in statements
    assert not [statement for statement in statements if "COUNT(*)" in statement]
    assert connection.connection.prepare_threshold is None  # or the texts of querysets would be kept


@pytest.mark.postgres
def test_more_ids_than_the_server_can_bind_are_read(cast):
    service("POSTGRES")
    site = Scope.objects.site()
    assert fetch_by_ids(Scope, [site.pk, *range(-(2**16), 0)]) == [site]


def test_a_repeated_statement_is_logged_with_its_text(cast):
    with CaptureQueriesContext(connection) as captured:
        for _ in range(3):
            fetch_rows("SELECT 1 + %s AS logged", 2)
    assert [query["sql"] for query in captured] == ["SELECT 1 + 2 AS logged"] * 3
