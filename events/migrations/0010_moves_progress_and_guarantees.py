"""Adds the kinds of notification for moves, lack of progress, and guarantees that are not kept."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("events", "0009_rename_fields"),
    ]

    operations = [
        migrations.AlterField(
            model_name="notification",
            name="kind",
            field=models.CharField(
                choices=[
                    ("approval_wanted", "Approval wanted"),
                    ("approval_decided", "Approval decided"),
                    ("started", "Started"),
                    ("preempted", "Preempted"),
                    ("moved", "Moved to other nodes"),
                    ("no_progress", "No progress"),
                    ("failed", "Failed"),
                    ("about_to_time_out", "About to time out"),
                    ("storage_problem", "Files not stored"),
                    ("budget", "Budget"),
                    ("guarantee", "Guarantee not kept"),
                    ("access", "Keys and access"),
                    ("quota", "Temporary quota ended"),
                    ("stranded", "Moved or cancelled by a change"),
                ],
                max_length=20,
            ),
        ),
        migrations.AlterField(
            model_name="pendingmessage",
            name="kind",
            field=models.CharField(
                choices=[
                    ("approval_wanted", "Approval wanted"),
                    ("approval_decided", "Approval decided"),
                    ("started", "Started"),
                    ("preempted", "Preempted"),
                    ("moved", "Moved to other nodes"),
                    ("no_progress", "No progress"),
                    ("failed", "Failed"),
                    ("about_to_time_out", "About to time out"),
                    ("storage_problem", "Files not stored"),
                    ("budget", "Budget"),
                    ("guarantee", "Guarantee not kept"),
                    ("access", "Keys and access"),
                    ("quota", "Temporary quota ended"),
                    ("stranded", "Moved or cancelled by a change"),
                ],
                max_length=20,
            ),
        ),
    ]
