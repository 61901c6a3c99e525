import django.db.models.deletion
import django.db.models.functions.text
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("quotas", "0013_live_scheduler"),
        ("tenants", "0012_department_roles_and_approval_by_duration"),
        ("workloads", "0032_live_scheduler"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="LogPart",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.PositiveBigIntegerField()),
                ("last_line", models.PositiveBigIntegerField()),
                ("cursor_line", models.PositiveBigIntegerField()),
                ("rewritten_lines", models.PositiveBigIntegerField()),
                ("unfinished_move", models.BinaryField(default=b"")),
            ],
        ),
        migrations.RemoveConstraint(
            model_name="environment",
            name="environment_name_is_unique",
        ),
        migrations.RemoveConstraint(
            model_name="preset",
            name="preset_name_is_unique",
        ),
        migrations.RemoveConstraint(
            model_name="template",
            name="template_name_is_unique",
        ),
        migrations.AddField(
            model_name="environment",
            name="owner",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="environments",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddField(
            model_name="preset",
            name="owner",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="presets",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddField(
            model_name="template",
            name="owner",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="templates",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AlterField(
            model_name="workload",
            name="environment",
            field=models.CharField(blank=True, max_length=72),
        ),
        migrations.AlterField(
            model_name="workload",
            name="preset",
            field=models.CharField(blank=True, max_length=72),
        ),
        migrations.AddIndex(
            model_name="workload",
            index=models.Index(fields=["created_at", "id"], name="workloads_by_submission"),
        ),
        migrations.AddIndex(
            model_name="workload",
            index=models.Index(
                condition=models.Q(("ended_at__isnull", False)), fields=["ended_at", "id"], name="workloads_by_end"
            ),
        ),
        migrations.AddConstraint(
            model_name="environment",
            constraint=models.UniqueConstraint(
                models.F("scope"),
                django.db.models.functions.text.Lower("name"),
                condition=models.Q(("owner", None)),
                name="shared_environment_name_is_unique",
            ),
        ),
        migrations.AddConstraint(
            model_name="environment",
            constraint=models.UniqueConstraint(
                models.F("owner"),
                django.db.models.functions.text.Lower("name"),
                name="personal_environment_name_is_unique",
            ),
        ),
        migrations.AddConstraint(
            model_name="preset",
            constraint=models.UniqueConstraint(
                models.F("scope"),
                django.db.models.functions.text.Lower("name"),
                condition=models.Q(("owner", None)),
                name="shared_preset_name_is_unique",
            ),
        ),
        migrations.AddConstraint(
            model_name="preset",
            constraint=models.UniqueConstraint(
                models.F("owner"), django.db.models.functions.text.Lower("name"), name="personal_preset_name_is_unique"
            ),
        ),
        migrations.AddConstraint(
            model_name="template",
            constraint=models.UniqueConstraint(
                models.F("scope"),
                django.db.models.functions.text.Lower("name"),
                condition=models.Q(("owner", None)),
                name="shared_template_name_is_unique",
            ),
        ),
        migrations.AddConstraint(
            model_name="template",
            constraint=models.UniqueConstraint(
                models.F("owner"),
                django.db.models.functions.text.Lower("name"),
                name="personal_template_name_is_unique",
            ),
        ),
        migrations.AddField(
            model_name="logpart",
            name="log",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="parts", to="workloads.log"
            ),
        ),
        migrations.AddConstraint(
            model_name="logpart",
            constraint=models.UniqueConstraint(fields=("log", "number"), name="log_part_is_unique"),
        ),
        migrations.AddField(
            model_name="log",
            name="watched_until",
            field=models.DateTimeField(default=None, null=True),
        ),
    ]
