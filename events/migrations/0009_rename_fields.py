"""Gives fields the names that are standard for what they hold."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("events", "0008_rename_message_endpoint")]

    operations = [
        migrations.RemoveIndex("delivery", "deliveries_due"),
        migrations.RenameField("delivery", "is_by_hand", "is_manual"),
        migrations.RenameField("webhook", "held_until", "leased_until"),
        migrations.RenameField("webhook", "rests_until", "backoff_until"),
        migrations.RenameField("notificationchannel", "held_until", "leased_until"),
        migrations.RenameField("notificationchannel", "rests_until", "backoff_until"),
        migrations.AddIndex(
            "delivery",
            models.Index(
                fields=["webhook", "-is_manual", "due_at", "id"],
                condition=models.Q(state="pending"),
                name="deliveries_due",
            ),
        ),
    ]
