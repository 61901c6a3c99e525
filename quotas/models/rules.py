"""Which values of policies and approval rules were set from above. `services/rule_bounds.py` enforces them."""

from django.db import models

from tenants.models import Scope


class RuleBound(models.Model):
    """A value of a policy or an approval rule that was set from above. The scope's own roles can only tighten it."""

    scope = models.ForeignKey(Scope, models.CASCADE, related_name="rule_bounds")
    field = models.CharField(max_length=63)  # a column of the scope
    value = models.JSONField()  # pools are held by id

    class Meta:
        constraints = [models.UniqueConstraint(fields=["scope", "field"], name="rule_bound_is_unique")]
