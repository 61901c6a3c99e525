import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("events", "0010_moves_progress_and_guarantees"),
        ("tenants", "0012_department_roles_and_approval_by_duration"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="InvitationEmail",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("made_with", models.CharField(blank=True, db_default="", default="", max_length=300)),
                ("made_with_token_id", models.BigIntegerField(null=True)),
                ("leased_until", models.DateTimeField(default=django.utils.timezone.now)),
                ("backoff_until", models.DateTimeField(default=django.utils.timezone.now)),
                ("check_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("failures", models.PositiveIntegerField(default=0)),
                ("error", models.TextField(blank=True)),
                ("may_hold_link", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("is_pending", models.BooleanField(default=True)),
                ("sent_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.AddField(
            model_name="notification",
            name="request_pages",
            field=models.JSONField(default=None, null=True),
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
                    ("moved", "Moved to other nodes"),
                    ("no_progress", "No progress"),
                    ("succeeded", "Succeeded"),
                    ("failed", "Failed"),
                    ("stopped", "Stopped by somebody else"),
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
                    ("succeeded", "Succeeded"),
                    ("failed", "Failed"),
                    ("stopped", "Stopped by somebody else"),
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
        migrations.AddIndex(
            model_name="notification",
            index=models.Index(
                condition=models.Q(("kind", "approval_wanted"), ("read", False)),
                fields=["scope"],
                name="unread_approvals_by_scope",
            ),
        ),
        migrations.AddField(
            model_name="invitationemail",
            name="account",
            field=models.OneToOneField(
                on_delete=django.db.models.deletion.CASCADE, related_name="+", to=settings.AUTH_USER_MODEL
            ),
        ),
        migrations.AddField(
            model_name="invitationemail",
            name="made_by",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to=settings.AUTH_USER_MODEL
            ),
        ),
        migrations.AddIndex(
            model_name="invitationemail",
            index=models.Index(
                condition=models.Q(("is_pending", True)), fields=["check_at"], name="invitations_to_send"
            ),
        ),
    ]
