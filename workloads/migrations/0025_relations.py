"""Tables for the relations of workloads. The next migration fills them."""

import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("quotas", "0011_archived_quotas"),
        ("tenants", "0011_rename_models"),
        ("workloads", "0024_rename_models"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="WorkloadGroup",
            fields=[
                ("key", models.CharField(max_length=16, primary_key=True, serialize=False)),
                ("size", models.PositiveIntegerField()),
                ("parallelism", models.PositiveIntegerField()),
                ("watched_metrics", models.JSONField(default=list)),
            ],
        ),
        migrations.AddField(
            model_name="workload",
            name="checkpoint_source",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to="workloads.datasource",
            ),
        ),
        migrations.AddField(
            model_name="workload",
            name="has_credentials",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="workload",
            name="has_mounts",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="workload",
            name="has_pool_choices",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="workload",
            name="has_sharees",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="workload",
            name="is_checkpoint_source_pinned",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AlterField(
            model_name="workload",
            name="pool_ids",
            field=models.JSONField(default=list),
        ),
        migrations.CreateModel(
            name="CredentialBinding",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("position", models.PositiveSmallIntegerField()),
                ("reference", models.CharField(max_length=80)),
                ("is_pinned", models.BooleanField(default=False)),
                (
                    "credential",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="workloads.credential",
                    ),
                ),
                (
                    "workload",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="bindings",
                        to="workloads.workload",
                    ),
                ),
            ],
            options={
                "ordering": ["position"],
            },
        ),
        migrations.CreateModel(
            name="DataMount",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("position", models.PositiveSmallIntegerField()),
                ("name", models.CharField(max_length=63)),
                ("is_pinned", models.BooleanField(default=True)),
                ("path", models.TextField(blank=True)),
                ("read_only", models.BooleanField(default=False)),
                (
                    "source",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="workloads.datasource",
                    ),
                ),
                (
                    "workload",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="data_mounts",
                        to="workloads.workload",
                    ),
                ),
            ],
            options={
                "ordering": ["position"],
            },
        ),
        migrations.CreateModel(
            name="PoolChoice",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("position", models.PositiveSmallIntegerField()),
                (
                    "pool",
                    models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name="+", to="quotas.pool"),
                ),
                (
                    "workload",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="pool_choices",
                        to="workloads.workload",
                    ),
                ),
            ],
            options={
                "ordering": ["position"],
            },
        ),
        migrations.CreateModel(
            name="Sharee",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "account",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
                (
                    "workload",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="sharees",
                        to="workloads.workload",
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
        migrations.AddField(
            model_name="workload",
            name="group",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="workloads",
                to="workloads.workloadgroup",
            ),
        ),
        migrations.AddIndex(
            model_name="workload",
            index=models.Index(
                condition=models.Q(("group__isnull", False)), fields=["group"], name="workloads_by_group"
            ),
        ),
        migrations.AddIndex(
            model_name="workload",
            index=models.Index(
                condition=models.Q(("checkpoint_source__isnull", False)),
                fields=["checkpoint_source"],
                name="workloads_by_store",
            ),
        ),
        migrations.AddConstraint(
            model_name="credentialbinding",
            constraint=models.UniqueConstraint(fields=("workload", "position"), name="credential_binding_is_unique"),
        ),
        migrations.AddConstraint(
            model_name="datamount",
            constraint=models.UniqueConstraint(fields=("workload", "position"), name="data_mount_is_unique"),
        ),
        migrations.AddConstraint(
            model_name="poolchoice",
            constraint=models.UniqueConstraint(fields=("workload", "position"), name="pool_choice_is_unique"),
        ),
        migrations.AddConstraint(
            model_name="sharee",
            constraint=models.UniqueConstraint(fields=("workload", "account"), name="sharee_is_unique"),
        ),
    ]
