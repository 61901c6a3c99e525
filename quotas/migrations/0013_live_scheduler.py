"""Adds the journal of changes to pools."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("quotas", "0012_rename_fields"),
    ]

    operations = [
        migrations.CreateModel(
            name="PoolChange",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("pool_id", models.BigIntegerField()),
                ("workload_id", models.BigIntegerField(null=True)),
                ("node_name", models.CharField(blank=True, max_length=253)),
                ("version", models.BigIntegerField(null=True)),
            ],
            options={
                "indexes": [models.Index(fields=["pool_id", "version"], name="changes_by_version")],
            },
        ),
    ]
