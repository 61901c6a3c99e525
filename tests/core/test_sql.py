import pytest

from core.db.sql import fetch_by_ids
from quotas.models import Pool
from tenants.models import Account, Scope, Token


def typed_values(row):
    return {name: (type(value), value) for name, value in vars(row).items() if name != "_state"}


@pytest.mark.parametrize("model", [Account, Pool, Scope, Token])
def test_hand_written_sql_gives_the_instances_that_a_queryset_gives(cast, model):
    expected = model.objects.in_bulk()
    fetched = fetch_by_ids(model, expected.keys())
    assert fetched
    assert {row.pk: typed_values(row) for row in fetched} == {pk: typed_values(row) for pk, row in expected.items()}
    kinds = {field.get_internal_type() for field in model._meta.concrete_fields}
    assert not kinds & {"BinaryField", "DecimalField", "DurationField", "GenericIPAddressField", "UUIDField"}
