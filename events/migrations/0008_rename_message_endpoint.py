"""Only the field is renamed. Its column keeps its name, which backups and running processes know."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("events", "0007_rename_models")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AlterField(
                    "PendingMessage",
                    "outlet",
                    models.ForeignKey(
                        "events.NotificationChannel",
                        models.CASCADE,
                        related_name="pending_messages",
                        db_column="outlet_id",
                    ),
                ),
                migrations.RenameField("PendingMessage", "outlet", "endpoint"),
            ]
        )
    ]
