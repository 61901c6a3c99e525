"""Only the classes are renamed. The tables keep their names, which backups and running processes know."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("events", "0006_webhook_names_per_scope")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AlterModelTable("Mark", "events_mark"),
                migrations.RenameModel("Mark", "EventDedupKey"),
                migrations.AlterModelTable("Outlet", "events_outlet"),
                migrations.RenameModel("Outlet", "NotificationChannel"),
                migrations.AlterModelTable("Letter", "events_letter"),
                migrations.RenameModel("Letter", "PendingMessage"),
            ]
        )
    ]
