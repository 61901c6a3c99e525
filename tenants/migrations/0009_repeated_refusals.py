from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("tenants", "0008_fill_origins"),
    ]

    operations = [
        migrations.AddField(
            model_name="auditentry",
            name="repeat_key",
            field=models.CharField(default=None, max_length=64, null=True),
        ),
        migrations.AddField(
            model_name="auditentry",
            name="times",
            field=models.PositiveIntegerField(db_default=1, default=1),
        ),
        migrations.AddConstraint(
            model_name="auditentry",
            constraint=models.UniqueConstraint(
                condition=models.Q(("repeat_key__isnull", False)),
                fields=("repeat_key",),
                name="audit_repeat_key_is_unique",
            ),
        ),
    ]
