import django.db.models.deletion
import django.db.models.functions.text
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import tenants.models.providers
import tenants.models.quantities


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Group",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=500)),
            ],
        ),
        migrations.CreateModel(
            name="Installation",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.CharField(max_length=8)),
                ("production", models.BooleanField()),
                ("allow", models.JSONField(default=list)),
                ("passwords", models.BooleanField(default=False)),
                ("require_totp", models.BooleanField(default=False)),
                ("session_lifetime", tenants.models.quantities.SecondsField(default=86400)),
            ],
        ),
        migrations.CreateModel(
            name="Provider",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=63)),
                ("title", models.CharField(blank=True, default="", max_length=200)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "kind",
                    models.CharField(
                        choices=[("oidc", "OpenID Connect"), ("saml", "SAML")], default="oidc", max_length=8
                    ),
                ),
                ("domains", models.JSONField(default=list)),
                ("issuer", models.CharField(default="", max_length=500)),
                ("subject_claim", models.CharField(blank=True, default="", max_length=300)),
                ("email_claim", models.CharField(blank=True, default="", max_length=300)),
                ("groups_claim", models.CharField(default="groups", max_length=300)),
                ("client_id", models.CharField(blank=True, default="", max_length=300)),
                ("scopes", models.JSONField(default=tenants.models.providers.default_scopes)),
                ("audience", models.CharField(blank=True, default="", max_length=500)),
                ("trust_email", models.BooleanField(default=False)),
                ("userinfo", models.BooleanField(default=True)),
                ("end_session", models.BooleanField(default=False)),
                ("sso_url", models.CharField(blank=True, default="", max_length=1000)),
                ("certificate", models.TextField(blank=True, default="")),
            ],
        ),
        migrations.CreateModel(
            name="Account",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("password", models.CharField(max_length=128, verbose_name="password")),
                ("last_login", models.DateTimeField(blank=True, null=True, verbose_name="last login")),
                ("kind", models.CharField(choices=[("person", "Person"), ("service", "Service")], max_length=10)),
                ("name", models.CharField(max_length=254, unique=True)),
                ("title", models.CharField(blank=True, default="", max_length=200)),
                ("is_active", models.BooleanField(default=True)),
                ("totp_sealed", models.TextField(blank=True, default="")),
                ("totp_step", models.PositiveBigIntegerField(default=0)),
                ("session_epoch", models.PositiveIntegerField(default=0)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "answers_to",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                ("groups", models.ManyToManyField(related_name="members", to="tenants.group")),
            ],
        ),
        migrations.CreateModel(
            name="CustomRole",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=63)),
                ("title", models.CharField(blank=True, default="", max_length=200)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("permissions", models.JSONField(default=list)),
            ],
            options={
                "verbose_name": "role",
                "constraints": [
                    models.UniqueConstraint(django.db.models.functions.text.Lower("name"), name="role_name_is_unique")
                ],
            },
        ),
        migrations.CreateModel(
            name="PendingLogin",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("code", models.CharField(max_length=16, unique=True)),
                ("machine", models.CharField(max_length=200)),
                ("address", models.GenericIPAddressField(null=True)),
                ("expires_at", models.DateTimeField()),
                (
                    "account",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="group",
            name="provider",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="groups", to="tenants.provider"
            ),
        ),
        migrations.CreateModel(
            name="Scope",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=63)),
                ("title", models.CharField(blank=True, default="", max_length=200)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "kind",
                    models.CharField(
                        choices=[("site", "Site"), ("department", "Department"), ("project", "Project")], max_length=10
                    ),
                ),
                ("path", models.TextField(db_index=True)),
                ("archived", models.BooleanField(default=False)),
                ("approval_above_gpus", models.PositiveIntegerField(default=None, null=True)),
                ("approval_above_gpu_hours", models.PositiveIntegerField(default=None, null=True)),
                ("approval_priorities", models.JSONField(default=list)),
                ("approval_non_preemptible", models.BooleanField(default=False)),
                ("approval_pools", models.JSONField(default=list)),
                ("approval_expires_after", tenants.models.quantities.SecondsField(default=None, null=True)),
                ("policy_default_time_limit", tenants.models.quantities.SecondsField(default=None, null=True)),
                ("policy_max_time_limit", tenants.models.quantities.SecondsField(default=None, null=True)),
                ("policy_gpus_per_person", models.PositiveIntegerField(default=None, null=True)),
                ("policy_priorities", models.JSONField(default=list)),
                ("policy_image_prefixes", models.JSONField(default=list)),
                ("budget_gpu_hours", models.PositiveIntegerField(default=None, null=True)),
                ("budget_period", models.CharField(default="month", max_length=8)),
                ("budget_warn_at", models.PositiveSmallIntegerField(default=80)),
                ("budget_when_spent", models.CharField(default="wait", max_length=8)),
                ("namespace", models.CharField(blank=True, default="", max_length=63)),
                (
                    "parent",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="children",
                        to="tenants.scope",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Grant",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("role", models.CharField(max_length=63)),
                (
                    "account",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="grants",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "group",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="grants",
                        to="tenants.group",
                    ),
                ),
                (
                    "scope",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="grants", to="tenants.scope"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="AuditEntry",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                ("actor", models.CharField(max_length=254)),
                ("via", models.CharField(blank=True, max_length=254)),
                ("address", models.GenericIPAddressField(null=True)),
                ("request_id", models.CharField(max_length=32)),
                ("action", models.CharField(max_length=63)),
                ("target", models.CharField(max_length=254)),
                ("old", models.JSONField(default=dict)),
                ("new", models.JSONField(default=dict)),
                (
                    "account",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "scope",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="tenants.scope"
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="account",
            name="made_in",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="tenants.scope"
            ),
        ),
        migrations.CreateModel(
            name="Secret",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=63)),
                ("title", models.CharField(blank=True, default="", max_length=200)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("sealed", models.TextField()),
                ("changed_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(django.db.models.functions.text.Lower("name"), name="secret_name_is_unique")
                ],
            },
        ),
        migrations.AddField(
            model_name="provider",
            name="client_secret",
            field=models.ForeignKey(
                default=None,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="providers",
                to="tenants.secret",
            ),
        ),
        migrations.CreateModel(
            name="SignInLink",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("expires_at", models.DateTimeField()),
                (
                    "account",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Tally",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.CharField(max_length=64)),
                ("ends", models.PositiveBigIntegerField()),
                ("count", models.PositiveIntegerField(default=0)),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("key", "ends"), name="tally_is_unique")],
            },
        ),
        migrations.CreateModel(
            name="Token",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=200)),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("role", models.CharField(blank=True, max_length=63)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("expires_at", models.DateTimeField(null=True)),
                ("last_used_at", models.DateTimeField(null=True)),
                ("refresh_digest", models.CharField(blank=True, db_index=True, max_length=64)),
                ("fresh_until", models.DateTimeField(null=True)),
                (
                    "account",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="tokens", to=settings.AUTH_USER_MODEL
                    ),
                ),
                (
                    "scope",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="tenants.scope"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Identity",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("issuer", models.CharField(max_length=500)),
                ("subject", models.CharField(max_length=255)),
                ("groups_at", models.DateTimeField(null=True)),
                (
                    "account",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("issuer", "subject"), name="identity_is_unique")],
            },
        ),
        migrations.AddConstraint(
            model_name="group",
            constraint=models.UniqueConstraint(fields=("provider", "name"), name="group_is_unique"),
        ),
        migrations.AddConstraint(
            model_name="scope",
            constraint=models.UniqueConstraint(
                models.F("kind"), django.db.models.functions.text.Lower("name"), name="scope_name_is_unique"
            ),
        ),
        migrations.AddConstraint(
            model_name="grant",
            constraint=models.UniqueConstraint(fields=("account", "role", "scope"), name="grant_is_unique"),
        ),
        migrations.AddConstraint(
            model_name="grant",
            constraint=models.UniqueConstraint(fields=("group", "role", "scope"), name="group_grant_is_unique"),
        ),
        migrations.AddConstraint(
            model_name="grant",
            constraint=models.CheckConstraint(
                condition=models.Q(("account", None), ("group", None), _connector="XOR"), name="grant_has_one_holder"
            ),
        ),
        migrations.AddConstraint(
            model_name="account",
            constraint=models.UniqueConstraint(
                django.db.models.functions.text.Lower("name"), name="account_name_is_unique"
            ),
        ),
        migrations.AddConstraint(
            model_name="provider",
            constraint=models.UniqueConstraint(
                django.db.models.functions.text.Lower("name"), name="provider_name_is_unique"
            ),
        ),
    ]
