"""Gives fields the names that are standard for what they hold."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("workloads", "0027_delete_submissions")]

    operations = [
        migrations.RenameField("attempt", "is_lent", "is_backfill"),
        migrations.RenameField("attempt", "troubled_since", "failing_since"),
        migrations.RenameField("log", "has_its_end", "has_last_byte"),
        migrations.RenameField("queueentry", "kept_as", "reservation_kind"),
        migrations.RenameField("queueentry", "loans", "related_ids"),
    ]
