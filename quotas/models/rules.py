from django.db import models

from tenants.models import Scope


class RuleBound(models.Model):
    """A value of a policy or an approval rule that was set from above. Those further down can only tighten it."""

    scope = models.ForeignKey(Scope, models.CASCADE, related_name="rule_bounds")
    field = models.CharField(max_length=63)  # a column of the scope
    value = models.JSONField()  # pools are held by id
    # How far down the role was that set it: 0 for the site. After a move it binds at that level of the new branch.
    level = models.PositiveSmallIntegerField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["scope", "field", "level"], name="rule_bound_is_unique")]
