from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("workloads", "0006_fill_attempts")]

    operations = [
        migrations.AlterField(
            model_name="attempt",
            name=name,
            field=models.ForeignKey(to, models.PROTECT, related_name="+", db_index=False),
        )
        for name, to in (("project", "tenants.scope"), ("requester", settings.AUTH_USER_MODEL))
    ]
