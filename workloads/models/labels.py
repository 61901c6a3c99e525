"""Sets of labels, which workloads and attempts point to."""

import hashlib
import json
from collections.abc import Mapping

from django.db import models, transaction
from django.db.models import Q

from turnwell.labels import normalize_key, normalize_value


class LabelSetManager(models.Manager["LabelSet"]):
    def for_labels(self, labels: Mapping[str, str]) -> "LabelSet | None":
        """The row with these labels, which is made if need be. No labels give None, and cost no query.

        A label with an empty value counts as absent.
        """
        values = {key: value for key, value in sorted(labels.items()) if value}
        if not values:
            return None
        digest = hashlib.sha256(json.dumps(values).encode()).hexdigest()
        label_set = self.filter(digest=digest).first()
        if not label_set:
            with transaction.atomic(savepoint=False):
                label_set = self.create(digest=digest, values=values)
                pairs = [LabelPair(label_set=label_set, key=key, value=value) for key, value in values.items()]
                LabelPair.objects.bulk_create(pairs)
        return label_set


class LabelSet(models.Model):
    """A row never changes and is never deleted, so an attempt keeps the labels with which it was admitted."""

    # Not unique, so that two submissions never wait for each other. Equal sets do no harm: readers go by the values.
    digest = models.CharField(max_length=64, db_index=True)
    values = models.JSONField()

    objects = LabelSetManager()


class LabelPair(models.Model):
    """One of a set's `values`, for filters and grouping."""

    label_set = models.ForeignKey(LabelSet, models.CASCADE, related_name="pairs", db_index=False)
    key = models.TextField()
    value = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["label_set", "key"], name="label_key_is_unique")]
        indexes = [models.Index(fields=["key", "value"], name="labels_by_value")]


def labelled(selector: str, *, any_case: bool = False) -> Q:
    """Selects rows that have a `label_set`: `KEY=VALUE` by that label, `KEY` by any value, and `KEY=` by none.

    The key matches in any letter case, and with `any_case` so does the value.
    """
    key, equals, value = map(normalize_value, selector.partition("="))
    pairs = LabelPair.objects.filter(key=normalize_key(key))
    if value:
        pairs = pairs.filter(value__iexact=value) if any_case else pairs.filter(value=value)
    condition = Q(label_set__in=pairs.values("label_set"))
    return ~condition if equals and not value else condition
