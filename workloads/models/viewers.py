"""The kubeconfigs that people have downloaded."""

from django.db import models

from quotas.models import Cluster
from tenants.models import Account, Scope
from tenants.models.origins import Origin


class Viewer(Origin):
    """A service account in a cluster, behind a kubeconfig that somebody has downloaded."""

    account = models.ForeignKey(Account, models.PROTECT, related_name="+")
    session_epoch = models.PositiveIntegerField()  # the account's at the time; signing out everywhere changes it
    project = models.ForeignKey(Scope, models.PROTECT, related_name="+")
    cluster = models.ForeignKey(Cluster, models.PROTECT, related_name="+")
    namespace = models.CharField(max_length=63)
    expires_at = models.DateTimeField()  # of its newest token
