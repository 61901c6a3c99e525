"""Code that was uploaded for workloads to run."""

from django.db import models
from django.utils import timezone

from tenants.models import Account, Scope
from tenants.models.installation import random_key


class CodeArchive(models.Model):
    """A folder that was sent for a project's workloads. Its file is a gzipped tar."""

    key = models.CharField(max_length=16, unique=True, default=random_key)
    project = models.ForeignKey(Scope, models.PROTECT, related_name="+")
    sender = models.ForeignKey(Account, models.PROTECT, related_name="+")
    size = models.PositiveBigIntegerField()
    files = models.PositiveIntegerField()
    digest = models.CharField(max_length=64, default="", db_default="")  # SHA-256 of the tar. Empty on old rows
    created_at = models.DateTimeField(default=timezone.now)  # when it was last sent

    unwrapped_folder = ""  # set by an upload: the folder that held all of the archive, and was left out

    class Meta:
        indexes = [models.Index(fields=["project", "digest"], name="code_by_digest")]

    @property
    def file(self) -> str:
        return f"code/{self.key}.tgz"
