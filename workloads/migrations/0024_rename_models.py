"""Only the classes are renamed. The tables keep their names, which backups and running processes know."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("workloads", "0023_log_chunks_and_masking")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AlterModelTable("Lineup", "workloads_lineup"),
                migrations.RenameModel("Lineup", "QueueStatus"),
                migrations.AlterModelTable("Event", "workloads_event"),
                migrations.RenameModel("Event", "TimelineEntry"),
            ]
        )
    ]
