import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("workloads", "0011_followed_logs"),
    ]

    operations = [
        migrations.AddField(
            model_name="datasource",
            name="home_heir",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="workloads.workload"
            ),
        ),
    ]
