import django.db.models.deletion
from django.db import migrations, models

import tenants.models.quantities


class Migration(migrations.Migration):
    dependencies = [
        ("tenants", "0011_rename_models"),
    ]

    operations = [
        migrations.AddField(
            model_name="customrole",
            name="scope",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="tenants.scope"
            ),
        ),
        migrations.AddField(
            model_name="scope",
            name="approval_above_time_limit",
            field=tenants.models.quantities.SecondsField(default=None, null=True),
        ),
    ]
