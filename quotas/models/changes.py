"""The journal of what has changed in a pool, from which a worker brings its snapshot of the pool up to date."""

from django.db import models


class PoolChange(models.Model):
    """Written in the transaction that makes the change. It has no foreign keys, so that writing it locks no row."""

    pool_id = models.BigIntegerField()
    # A row names a workload, or a node whose load from other people's pods has changed. If not, anything may have.
    workload_id = models.BigIntegerField(null=True)
    node_name = models.CharField(max_length=253, blank=True)
    # Ids do not commit in order, so they cannot say what a reader has seen. The next scheduling cycle, which holds the
    # pool's lock, gives all committed changes the pool's next version.
    version = models.BigIntegerField(null=True)

    class Meta:
        indexes = [models.Index(fields=["pool_id", "version"], name="changes_by_version")]
