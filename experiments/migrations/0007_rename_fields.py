"""Gives fields the names that are standard for what they hold."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("experiments", "0006_stopped_trials")]

    operations = [
        migrations.RenameField("experiment", "is_woken", "is_enqueued"),
        migrations.RenameField("trial", "heard", "points_read"),
    ]
