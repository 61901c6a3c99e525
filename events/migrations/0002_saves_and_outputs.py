from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("events", "0001_initial"),
    ]

    operations = [
        migrations.AlterField(
            model_name="letter",
            name="kind",
            field=models.CharField(
                choices=[
                    ("approval_wanted", "Approval wanted"),
                    ("approval_decided", "Approval decided"),
                    ("started", "Started"),
                    ("preempted", "Preempted"),
                    ("failed", "Failed"),
                    ("about_to_time_out", "About to time out"),
                    ("storage_problem", "Files not stored"),
                    ("budget", "Budget"),
                ],
                max_length=20,
            ),
        ),
        migrations.AlterField(
            model_name="notification",
            name="kind",
            field=models.CharField(
                choices=[
                    ("approval_wanted", "Approval wanted"),
                    ("approval_decided", "Approval decided"),
                    ("started", "Started"),
                    ("preempted", "Preempted"),
                    ("failed", "Failed"),
                    ("about_to_time_out", "About to time out"),
                    ("storage_problem", "Files not stored"),
                    ("budget", "Budget"),
                ],
                max_length=20,
            ),
        ),
    ]
