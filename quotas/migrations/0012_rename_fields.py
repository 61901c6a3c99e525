"""Gives fields the names that are standard for what they hold."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("quotas", "0011_archived_quotas")]

    operations = [
        migrations.RenameField("pool", "pass_wanted", "needs_cycle"),
    ]
